//! The unit in which the counts of one file are whole numbers.

use super::line::{Counted, ONE};
use crate::model::measure::{FRACTIONS, Fraction, SAMPLES};
use crate::{Error, Measure};

/// What the counts seen so far need.
#[derive(Default)]
pub(super) struct Counts<'a> {
    /// In billionths.
    sum: u128,
    /// An index into `FRACTIONS` of the finest unit that any needs.
    finest: Option<usize>,
    /// The first such as `1.234`, where some countries would read the point as grouping thousands,
    /// and its line.
    grouped: Option<(usize, &'a str)>,
    /// Some count has no point and is below 1,000, as is usual where thousands are grouped and not
    /// where decimals are fixed.
    has_small_whole: bool,
    /// Some count, such as `0.5` or `1234`, would not be written so if thousands were grouped.
    has_ungrouped: bool,
}

impl<'a> Counts<'a> {
    pub(super) fn add(
        &mut self,
        number: usize,
        Counted {
            word, billionths, ..
        }: Counted<'a>,
    ) -> Result<(), Error> {
        self.sum += billionths;
        if self.sum / ONE > u128::from(u64::MAX) {
            return Err(Error::BadLine {
                number,
                problem: "the sum of the counts is too large".into(),
            });
        }
        if !billionths.is_multiple_of(ONE) {
            let is_exact = |&Fraction { parts, .. }: &Fraction| {
                billionths.is_multiple_of(ONE / u128::from(parts))
            };
            self.finest = self.finest.max(FRACTIONS.iter().position(is_exact));
        }
        match word.split_once('.') {
            None if word.len() <= 3 => self.has_small_whole = true,
            Some((whole, rest))
                if (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3 =>
            {
                self.grouped.get_or_insert((number, word));
            }
            _ => self.has_ungrouped = true,
        }
        Ok(())
    }

    pub(super) fn measure(&self) -> Result<Measure, Error> {
        if let Some((number, word)) = self
            .grouped
            .filter(|_| self.has_small_whole && !self.has_ungrouped)
        {
            let whole = word.replace('.', "");
            let problem = format!(
                "the count `{word}` could be a fraction or {whole}; write `{word}0` or `{whole}`"
            );
            return Err(Error::BadLine { number, problem });
        }
        // A sum that is too large for the finest unit takes a coarser one, so that a double holds
        // it exactly.
        let needed = &FRACTIONS[..self.finest.map_or(0, |finest| finest + 1)];
        let fits =
            |&&Fraction { parts, .. }: &&Fraction| self.sum / (ONE / u128::from(parts)) < 1 << 53;
        Ok(match needed.iter().rfind(fits) {
            Some(fraction) => Measure::new(SAMPLES, fraction.unit),
            None => Measure::samples(),
        })
    }
}
