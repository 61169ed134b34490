//! Finds the unit in which all counts of one file are whole numbers.

use super::line::{Counted, ONE, billionths_in};
use crate::model::measure::{FRACTIONS, SAMPLES};
use crate::{Error, Measure};

/// What the counts of a file have shown so far.
#[derive(Default)]
pub(super) struct Counts<'a> {
    /// In billionths.
    sum: u128,
    /// How many parts of one are needed to hold every count exactly.
    parts_needed: u64,
    /// The first count such as `1.234`, whose point some countries would read as grouping
    /// thousands.
    ambiguous: Option<Ambiguous<'a>>,
    /// Some count has no point and is below 1,000. That is usual where thousands are grouped, and
    /// not where every count has three decimal places.
    has_small_whole: bool,
    /// Some count, such as `0.5` or `1234`, would not be written so if thousands were grouped.
    has_ungrouped: bool,
}

#[derive(Clone, Copy)]
struct Ambiguous<'a> {
    line_number: usize,
    word: &'a str,
}

impl<'a> Counts<'a> {
    pub(super) fn add(&mut self, line_number: usize, line: Counted<'a>) -> Result<(), Error> {
        self.sum += line.billionths;
        if self.sum / ONE > u128::from(u64::MAX) {
            return Err(Error::BadLine {
                number: line_number,
                problem: "the sum of the counts is too large".into(),
            });
        }
        self.parts_needed = self.parts_needed.max(parts_needed(line.billionths));

        let word = line.word;
        if could_have_grouped_thousands(word) {
            self.ambiguous
                .get_or_insert(Ambiguous { line_number, word });
        } else if word.len() <= 3 && !word.contains('.') {
            self.has_small_whole = true;
        } else {
            self.has_ungrouped = true;
        }
        Ok(())
    }

    /// Samples, or a fraction of them.
    pub(super) fn measure(&self) -> Result<Measure, Error> {
        if let Some(Ambiguous { line_number, word }) = self.ambiguous
            && self.has_small_whole
            && !self.has_ungrouped
        {
            let whole = word.replace('.', "");
            let problem = format!(
                "the count `{word}` could be a fraction or {whole}; write `{word}0` or `{whole}`"
            );
            return Err(Error::BadLine {
                number: line_number,
                problem,
            });
        }
        // The viewer adds counts up in doubles, so a large sum takes a coarser unit than it needs.
        for fraction in FRACTIONS.iter().rev() {
            let is_exact_as_double = self.sum / billionths_in(fraction.parts) < 1 << 53;
            if fraction.parts <= self.parts_needed && is_exact_as_double {
                return Ok(Measure::new(SAMPLES, fraction.unit));
            }
        }
        Ok(Measure::samples())
    }
}

/// The fewest parts of one, among [`FRACTIONS`], that hold a count exactly. It is 1 if it is whole.
fn parts_needed(billionths: u128) -> u64 {
    let mut parts = 1;
    for fraction in FRACTIONS {
        if billionths.is_multiple_of(billionths_in(parts)) {
            break;
        }
        parts = fraction.parts;
    }
    parts
}

/// `1.234` or `123.456`, but not `0.125`, `1.5` or `1234.567`.
fn could_have_grouped_thousands(word: &str) -> bool {
    let Some((whole, rest)) = word.split_once('.') else {
        return false;
    };
    (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
}
