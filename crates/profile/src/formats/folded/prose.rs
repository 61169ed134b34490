//! Telling stacks from what people and tools write around them: titles, banners, comments and
//! totals.
//!
//! A line with a `;` and a count is a stack. The trouble is one without a `;`, since
//! `Profile 29 Dec 2026` has the same form as `Web Content 12`, a thread that was sampled with no
//! frames.

use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use super::line::{self, Counted, ONE};
use crate::Error;
use crate::formats::input::Budget;

const MONTHS: &str =
    "january february march april may june july august september october november december";
const TITLE_WORDS: &str = "profile report flamegraph flame samples stacks captured generated \
    exported recorded created date version page pid run build";

/// What a first pass over a file shows, by which its lines that have no `;` are judged.
///
/// Its body runs from the first stack that has a `;` to the last. A break is a line that is blank
/// or has no count.
#[derive(Default)]
pub(super) struct Outline<'a> {
    /// The first fields of the stacks that have several.
    roots: FxHashSet<&'a str>,
    /// The numbers of the body's lines.
    body: Option<RangeInclusive<usize>>,
    /// The number of the last break above the body, or 0.
    last_break_above: usize,
    /// The number of the first break after the body's first line.
    first_break_below: Option<usize>,
    /// The sum of the counts, without titles and totals.
    sum: u128,
    /// Whether a stack with several fields has a count that is not whole.
    has_fractions: bool,
}

impl<'a> Outline<'a> {
    pub(super) fn of(text: &'a str) -> Result<Self, Error> {
        let mut outline = Self::default();
        let mut budget = Budget::default();
        for (number, text) in line::lines(text) {
            let Ok(counted) = line::split(text) else {
                outline.add_break(number);
                continue;
            };
            if is_plain_comment(text) {
                continue;
            }
            if let Some((root, _)) = counted.stack.split_once(';') {
                if outline.roots.insert(root.trim()) {
                    budget.spend(Budget::ENTRY)?;
                }
                outline.has_fractions |= !counted.billionths.is_multiple_of(ONE);
                let first = outline.body.map_or(number, |body| *body.start());
                outline.body = Some(first..=number);
            } else if is_heading(counted.stack) || is_called_total(counted.stack) {
                continue;
            }
            outline.sum += counted.billionths;
        }
        Ok(outline)
    }

    fn add_break(&mut self, number: usize) {
        if self.body.is_none() {
            self.last_break_above = number;
        } else if self.first_break_below.is_none() {
            self.first_break_below = Some(number);
        }
    }

    /// Passes each stack to `take`, with the number of its line.
    pub(super) fn for_each_stack(
        &self,
        text: &'a str,
        mut take: impl FnMut(usize, Counted<'a>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut since_last_total = 0;
        for (number, text) in line::lines(text) {
            let bad = |problem| Error::BadLine { number, problem };
            if text.is_empty() || is_plain_comment(text) {
                continue;
            }
            let counted = match line::split(text) {
                Ok(counted) => counted,
                Err(_) if self.is_text(number, text) => continue,
                Err(problem) => return Err(bad(problem)),
            };
            match self.role(number, counted, since_last_total) {
                Role::Stack => {
                    since_last_total += counted.billionths;
                    take(number, counted)?;
                }
                Role::Title => {}
                Role::Total => since_last_total = 0,
                Role::Unclear(other) => {
                    return Err(bad(unclear_line(counted, other)));
                }
            }
        }
        Ok(())
    }

    /// Whether a line with no count is mere text, and not a stack that has lost its count.
    fn is_text(&self, number: usize, text: &str) -> bool {
        // bpftrace prints this on standard output, so joined files have it in their midst.
        let is_banner = (text.starts_with("Attaching ") || text.starts_with("Attached "))
            && text.contains(" probe");
        if text.starts_with('#') || is_banner {
            return true;
        }
        // A title can have a `;` too, but only as in a sentence, or where a spreadsheet has padded
        // it.
        let has_fields = text.trim_end_matches(';').replace("; ", "").contains(';');
        let first_field = text.split(';').next().unwrap_or_default();
        let before_count = text
            .rsplit_once(char::is_whitespace)
            .map_or(text, |(name, _)| name.trim_end());
        self.is_outside_body(number)
            && !has_fields
            && !self.roots.contains(first_field)
            && !self.roots.contains(before_count)
    }

    /// `since_last_total` is the sum of the stacks since the last line that gave a total.
    fn role(&self, number: usize, counted: Counted<'_>, since_last_total: u128) -> Role {
        let name = counted.stack;
        let count = counted.billionths;
        if name.contains(';') || self.roots.contains(name) {
            return Role::Stack;
        }
        if is_called_total(name) && (count == self.sum || count == since_last_total) {
            return Role::Total;
        }
        if is_heading(name) {
            return Role::Title;
        }
        if is_called_total(name) {
            return Role::Unclear("a total that does not add up");
        }
        if !self.is_outside_body(number) {
            return Role::Stack;
        }
        if could_be_total(name, count, self.sum) {
            return Role::Unclear("a total");
        }
        // A fraction hints at a title, as in `nginx 1.24`, but not if stacks have fractions too.
        let count = if self.has_fractions {
            count - count % ONE
        } else {
            count
        };
        if !could_be_title(name, count) {
            Role::Stack
        } else if self.is_set_apart(number) {
            Role::Title
        } else {
            Role::Unclear("a title")
        }
    }

    fn is_outside_body(&self, number: usize) -> bool {
        self.body
            .as_ref()
            .is_some_and(|body| !body.contains(&number))
    }

    /// Whether a break lies between a line and the body. That means nothing if the body has breaks
    /// of its own.
    fn is_set_apart(&self, number: usize) -> bool {
        let last = self.body.as_ref().map_or(0, |body| *body.end());
        match self.first_break_below {
            Some(first_break) if first_break < last => false,
            Some(first_break) if first_break < number => true,
            _ => number < self.last_break_above,
        }
    }
}

/// The message for a line that could be a stack or `other`.
fn unclear_line(counted: Counted<'_>, other: &str) -> String {
    let name = line::excerpt(counted.stack);
    let count = line::excerpt(counted.word);
    format!(
        "`{name} {count}` could be {other} or a stack; \
         delete it, or write `{name}; {count}` for a stack"
    )
}

/// What a line that ends in a number is.
enum Role {
    Stack,
    Title,
    Total,
    /// It could be a stack, or this other thing.
    Unclear(&'static str),
}

/// Whether a thread with no frames, and no other stacks, could be read as anything else. `sum`
/// includes `count`.
pub(super) fn could_be_misread(name: &str, count: u128, sum: u128) -> bool {
    is_heading(name)
        || is_called_total(name)
        || could_be_total(name, count, sum)
        || could_be_title(name, count)
}

/// A comment has a space after its `#`. Without one, the line could be of a thread called `#1`.
fn is_plain_comment(text: &str) -> bool {
    text.strip_prefix('#')
        .is_some_and(|rest| rest.starts_with(char::is_whitespace))
}

/// `#captured`, `Samples:`, `Profile 29 Dec` or `CPU profile of run`, each without its last number.
fn is_heading(name: &str) -> bool {
    // A thread called `#` is written as `#_`.
    let is_comment = name.starts_with('#') && !name.starts_with("#_");
    if is_comment || name.ends_with(':') || name.ends_with(" =") {
        return true;
    }
    let words = || {
        name.split_whitespace()
            .map(|word| word.trim_matches([',', '.', ':', '(', ')']))
    };
    if words().nth(1).is_none() || is_code(name) {
        return false;
    }
    words().any(is_part_of_date) || words().any(is_title_word)
}

fn is_title_word(word: &str) -> bool {
    TITLE_WORDS
        .split(' ')
        .any(|known| word.eq_ignore_ascii_case(known))
}

/// `Dec`, `December`, `2026-12-29`, `29/12/2026` or `14:05`.
fn is_part_of_date(word: &str) -> bool {
    MONTHS.split(' ').any(|month| is_name_of_month(word, month))
        || is_numbers(word, '-', 3)
        || is_numbers(word, '/', 3)
        || is_numbers(word, ':', 2)
}

/// In full, or by its first three letters.
fn is_name_of_month(word: &str, month: &str) -> bool {
    word.eq_ignore_ascii_case(month) || word.eq_ignore_ascii_case(&month[..3])
}

/// Whether a word is at least `least` numbers with `separator` between them.
fn is_numbers(word: &str, separator: char, least: usize) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    word.split(separator).count() >= least && word.split(separator).all(is_number)
}

fn is_called_total(name: &str) -> bool {
    let first = name.split([' ', '\t', ':']).next().unwrap_or_default();
    // A function may well be called `sum`.
    first.eq_ignore_ascii_case("total")
        || ["Totals", "Subtotal", "Sum", "SUM"].contains(&first)
        || name.eq_ignore_ascii_case("grand total")
}

/// A total under another name, such as `Gesamt`. A small count equals the sum of the others too
/// often by chance.
fn could_be_total(name: &str, count: u128, sum: u128) -> bool {
    2 * count == sum && count >= 20 * ONE && is_capitalised(name) && !is_code(name)
}

/// A title can be several words. It can also be one: a capitalised word that titles use or that a
/// year follows, or any word before a fraction, as in `nginx 1.24` and `Elapsed 30.5`.
fn could_be_title(name: &str, count: u128) -> bool {
    let is_year = count.is_multiple_of(ONE) && (2000..2100).contains(&(count / ONE));
    let is_title_of_one_word =
        is_capitalised(name) && (is_year || is_title_word(name) || is_part_of_date(name));
    !is_code(name)
        && (name.contains(char::is_whitespace)
            || is_title_of_one_word
            || !count.is_multiple_of(ONE))
}

/// A letter of a writing system that has no capitals counts as a capital.
fn is_capitalised(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() && !first.is_lowercase())
}

/// `f(int, char)`, `run (app.py:3)`, `operator new`, `<T as U>::f` or `[unknown]`.
fn is_code(name: &str) -> bool {
    let has_parentheses_of_code = match name.split_once('(') {
        Some((before, inside)) => {
            let has_parameters = !before.ends_with(' ');
            let has_file = inside.contains('.') && !inside.contains(' ');
            has_parameters || has_file
        }
        None => false,
    };
    has_parentheses_of_code
        || name.contains(['<', '`', '['])
        || name.contains("::")
        || name.starts_with("operator ")
}
