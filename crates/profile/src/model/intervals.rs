//! The agent's intervals, by which a query's profile knows its times.

use std::ops::Range;

/// How the intervals of a query lie, whether or not they have a sample that it wants. All are microseconds, and
/// times count from [`Profile::start`](crate::Profile::start).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intervals {
    /// The length that most have, which is not zero.
    pub length: u64,
    /// Where one of that length starts or ends.
    pub edge: u64,
    /// Where the last ends.
    pub end: u64,
}

impl Intervals {
    /// `all` are in time order. It is `None` if there are none.
    pub fn of(all: &[Range<u64>]) -> Option<Self> {
        let end = all.last()?.end;
        // The agent's first and last intervals are short, and in a new store they would be the majority.
        let mut usual = match all {
            [_, inner @ .., _] if !inner.is_empty() => inner.to_vec(),
            _ => all.to_vec(),
        };
        let length_of = |times: &Range<u64>| times.end.saturating_sub(times.start);
        usual.sort_unstable_by_key(length_of);
        let median = &usual[usual.len() / 2];
        // The first begins whenever the agent does, and the last ends so.
        let edge = if *median == all[0] {
            median.end
        } else {
            median.start
        };
        // Anything finer is the jitter of the agent's timer.
        let milliseconds = length_of(median).saturating_add(500) / 1000;
        Some(Self {
            length: 1000 * milliseconds.max(1),
            edge,
            end,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_first_and_last_interval_do_not_set_the_length() {
        let all = [0..8_900, 8_900..18_903, 18_903..22_000];
        let expected = Intervals {
            length: 10_000,
            edge: 8_900,
            end: 22_000,
        };
        assert_eq!(Intervals::of(&all), Some(expected));
        assert_eq!(
            Intervals::of(&[0..8_900, 8_900..9_000]).unwrap().edge,
            8_900
        );
        assert_eq!(Intervals::of(&[]), None);
    }
}
