//! Telling stacks from what people and tools write around them: titles, banners, comments and
//! totals.
//!
//! A line with a `;` and a count is a stack. The trouble is one without a `;`, since
//! `Profile 29 Dec 2026` has the same form as `Web Content 12`, a thread that was sampled with no
//! frames.

use rustc_hash::FxHashSet;

use super::line::{self, Counted, ONE};
use crate::Error;
use crate::input::Budget;

const MONTHS: &str =
    "january february march april may june july august september october november december";
const TITLE_WORDS: &str = "profile report flamegraph flame samples stacks captured generated exported recorded created \
    date version page pid run build";

/// What a whole file shows about its lines that have no `;`.
#[derive(Default)]
pub(super) struct Survey<'a> {
    /// The first fields of the stacks that have several.
    roots: FxHashSet<&'a str>,
    /// The numbers of the first and last lines with such a stack.
    body: Option<(usize, usize)>,
    /// The last line above the body that is blank or has no count.
    last_break_above: usize,
    /// The first one below the body's start.
    first_break_below: Option<usize>,
    /// The sum of the counts, without titles and totals.
    sum: u128,
    /// Whether a stack with several fields has a count that is not whole.
    has_fractions: bool,
}

impl<'a> Survey<'a> {
    pub(super) fn of(text: &'a str) -> Result<Self, Error> {
        let mut survey = Self::default();
        let mut budget = Budget::default();
        for (number, text) in line::lines(text) {
            let Ok(counted) = line::split(text) else {
                match survey.body {
                    None => survey.last_break_above = number,
                    Some(_) => survey.first_break_below = survey.first_break_below.or(Some(number)),
                }
                continue;
            };
            if is_plain_comment(text) {
                continue;
            }
            if let Some((root, _)) = counted.stack.split_once(';') {
                if survey.roots.insert(root.trim()) {
                    budget.spend(Budget::ENTRY)?;
                }
                survey.has_fractions |= !counted.billionths.is_multiple_of(ONE);
                survey.body = Some((survey.body.map_or(number, |(first, _)| first), number));
            } else if is_heading(counted.stack) || is_called_total(counted.stack) {
                continue;
            }
            survey.sum += counted.billionths;
        }
        Ok(survey)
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
                    let (name, count) = (line::excerpt(counted.stack), line::excerpt(counted.word));
                    return Err(bad(format!(
                        "`{name} {count}` could be {other} or a stack; delete it, or write `{name}; {count}` for a stack"
                    )));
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

    fn role(&self, number: usize, counted: Counted<'_>, since_last_total: u128) -> Role {
        let (name, count) = (counted.stack, counted.billionths);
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
        // Among counts that are fractions, one more says nothing.
        let telling_count = if self.has_fractions {
            count - count % ONE
        } else {
            count
        };
        if !could_be_title(name, telling_count) {
            Role::Stack
        } else if self.is_set_apart(number) {
            Role::Title
        } else {
            Role::Unclear("a title")
        }
    }

    fn is_outside_body(&self, number: usize) -> bool {
        self.body
            .is_some_and(|(first, last)| number < first || number > last)
    }

    /// Whether a break lies between a line and the stacks, which have none among themselves.
    fn is_set_apart(&self, number: usize) -> bool {
        let last = self.body.map_or(0, |(_, last)| last);
        match self.first_break_below {
            Some(first_break) if first_break < last => false,
            Some(first_break) if first_break < number => true,
            _ => number < self.last_break_above,
        }
    }
}

enum Role {
    Stack,
    Title,
    Total,
    /// With what else than a stack it could be.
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

/// Any other line that starts with `#` could be of a thread called `#1`.
fn is_plain_comment(text: &str) -> bool {
    text.strip_prefix('#')
        .is_some_and(|rest| rest.starts_with(char::is_whitespace))
}

/// `#captured`, `Samples:`, `Profile 29 Dec` or `CPU profile of run`, each without its last number.
fn is_heading(name: &str) -> bool {
    // `#_` is how we write a thread called `#`.
    if name.starts_with('#') && !name.starts_with("#_")
        || name.ends_with(':')
        || name.ends_with(" =")
    {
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
    let is_month =
        |month: &str| word.eq_ignore_ascii_case(month) || word.eq_ignore_ascii_case(&month[..3]);
    let has_numbers = |separator: char, least: usize| {
        let is_number =
            |part: &str| !part.is_empty() && part.bytes().all(|digit| digit.is_ascii_digit());
        word.split(separator).count() >= least && word.split(separator).all(is_number)
    };
    MONTHS.split(' ').any(is_month)
        || has_numbers('-', 3)
        || has_numbers('/', 3)
        || has_numbers(':', 2)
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

/// Several words; or one with a capital that titles use, or that a year follows; or one that a
/// release or a time could follow, as in `nginx 1.24` and `Elapsed 30.5`.
fn could_be_title(name: &str, count: u128) -> bool {
    let is_year = count.is_multiple_of(ONE) && (2000..2100).contains(&(count / ONE));
    let is_one_such_word =
        is_capitalised(name) && (is_year || is_title_word(name) || is_part_of_date(name));
    !is_code(name)
        && (name.contains(char::is_whitespace) || is_one_such_word || !count.is_multiple_of(ONE))
}

/// A script that has no capitals counts as having one.
fn is_capitalised(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() && !first.is_lowercase())
}

/// `f(int, char)`, `run (app.py:3)`, `operator new`, `<T as U>::f` or `[unknown]`.
fn is_code(name: &str) -> bool {
    let has_parameters = name.split_once('(').is_some_and(|(before, inside)| {
        !before.ends_with(' ') || !inside.contains(' ') && inside.contains('.')
    });
    has_parameters
        || name.contains(['<', '`', '['])
        || name.contains("::")
        || name.starts_with("operator ")
}
