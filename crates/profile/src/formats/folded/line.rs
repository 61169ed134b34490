//! Splits folded text into lines, and a line into its stack and its count.

use crate::printable;

/// A count is read in billionths, so that fractions add up exactly.
pub(super) const ONE: u128 = 1_000_000_000;

/// The billionths in a unit of which so many `parts` make one.
pub(super) fn billionths_in(parts: u64) -> u128 {
    ONE / u128::from(parts)
}

/// The lines, with their numbers and without the space around them.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    crate::formats::input::lines(text).map(|(number, line)| (number, line.trim()))
}

/// A line that has the form of a stack and its count.
#[derive(Clone, Copy)]
pub(super) struct Counted<'a> {
    pub(super) stack: &'a str,
    /// The count as it was written.
    pub(super) word: &'a str,
    pub(super) billionths: u128,
}

/// The error is for the user, and says what is wrong.
pub(super) fn split(line: &str) -> Result<Counted<'_>, String> {
    let last_word = line.rsplit_once(char::is_whitespace);
    let Some((stack, word)) = last_word.filter(|&(_, word)| is_meant_as_count(word)) else {
        return Err(format!(
            "expected `root;...;leaf COUNT`, found `{}`",
            excerpt(line)
        ));
    };
    if let Some(count) = grouped_by_spaces(line, stack, word) {
        return Err(format!(
            "the count `{}` has a space; write it in plain digits",
            excerpt(count)
        ));
    }
    match billionths(word) {
        Ok(billionths) => Ok(Counted {
            stack: stack.trim_end(),
            word,
            billionths,
        }),
        Err(problem) => Err(format!("the count `{}` {problem}", excerpt(word))),
    }
}

/// Whether a word starts like a number, even one that will be refused, such as `-1` or `1,5`.
fn is_meant_as_count(word: &str) -> bool {
    let unsigned = word.trim_start_matches(['-', '+', '.']);
    unsigned.starts_with(|first: char| first.is_ascii_digit()) && !word.contains(';')
}

/// The whole count of a line such as `f 1 034`, whose last `word` can only be the last three digits
/// of one. In `pool 2 345` it can be a count by itself, so that gives `None`.
fn grouped_by_spaces<'a>(line: &'a str, stack: &str, word: &str) -> Option<&'a str> {
    if word.len() != 3 || !stack.ends_with(|last: char| last.is_ascii_digit()) {
        return None;
    }
    let name = stack.trim_end_matches(|last: char| last.is_ascii_digit() || last.is_whitespace());
    let rest = &line[name.len()..];
    let separator = &line[stack.len()..line.len() - word.len()];
    let is_one_number = match separator {
        " " => rest.starts_with('\t') || word.starts_with('0'),
        // These spaces are made for use within numbers.
        "\u{a0}" | "\u{202f}" | "\u{2009}" => true,
        _ => false,
    };
    if is_one_number && rest.starts_with(char::is_whitespace) {
        Some(rest.trim_start())
    } else {
        None
    }
}

/// Parses a count. The error completes the sentence "the count ...".
fn billionths(word: &str) -> Result<u128, &'static str> {
    if word.starts_with('-') {
        return Err("is negative");
    }
    if let Ok(whole) = word.parse::<u64>() {
        return Ok(u128::from(whole) * ONE);
    }
    // Scripts that count in floating point print `12.5`, and awk prints `1.2e+06`.
    match word.parse::<f64>() {
        Ok(count) if count >= u64::MAX as f64 => Err("is too large"),
        Ok(count) => {
            // Past its 15th digit, a double holds only the error of its rounding.
            let places = (14.0 - count.log10().floor()).clamp(0.0, 9.0) as u32;
            let digits = (count * 10f64.powi(places as i32)).round() as u128;
            Ok(digits * 10u128.pow(9 - places))
        }
        Err(_) if word.contains(',') => {
            Err("has a comma; write it in plain digits, with a point before any fraction")
        }
        Err(_) => Err("is not a number"),
    }
}

/// The end of a long text, which is where a count belongs.
pub(super) fn excerpt(text: &str) -> String {
    match text.char_indices().nth_back(60) {
        Some((start, _)) => format!("…{}", printable(&text[start..])),
        None => printable(text).into(),
    }
}
