//! One line of folded text.

use crate::printable;

/// Lines that end in LF, CRLF or CR.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'))
}

/// The stack and its count, or `None` for a blank line or a comment. The error says what is wrong.
pub(super) fn parse(line: &str) -> Result<Option<(&str, u64)>, String> {
    // Joined files have a byte order mark where each began.
    let line = line.trim_start_matches('\u{feff}').trim();
    match (line.strip_prefix('#'), split(line)) {
        _ if line.is_empty() => Ok(None),
        // A thread can be called `#1`.
        (Some(rest), parsed) if rest.starts_with(char::is_whitespace) || parsed.is_err() => Ok(None),
        (_, parsed) => parsed.map(Some),
    }
}

pub(super) fn split(line: &str) -> Result<(&str, u64), String> {
    let is_numeric = |word: &str| {
        word.trim_start_matches(['-', '+', '.']).starts_with(|first: char| first.is_ascii_digit())
            && !word.contains(';')
    };
    let Some((stack, word)) = line.rsplit_once(char::is_whitespace).filter(|&(_, word)| is_numeric(word)) else {
        return Err(format!("expected `root;...;leaf COUNT`, found `{}`", excerpt(line)));
    };
    // Scripts that count in floating point print `12.0`. Three zeros could be a group of digits.
    let whole = match word.split_once('.') {
        Some((whole, zeros)) if zeros.len() != 3 && zeros.bytes().all(|digit| digit == b'0') => whole,
        _ => word,
    };
    let problem = match whole.parse() {
        Ok(count) => return Ok((stack.trim_end(), count)),
        Err(_) if word.starts_with('-') => "is negative",
        Err(_) if whole.bytes().all(|digit| digit.is_ascii_digit()) => "is too large",
        Err(_) => "is not a whole number in plain digits",
    };
    Err(format!("the count `{}` {problem}", excerpt(word)))
}

/// The end of a long text, which is where a count belongs.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth_back(60) {
        Some((start, _)) => format!("…{}", printable(&text[start..])),
        None => printable(text).into(),
    }
}
