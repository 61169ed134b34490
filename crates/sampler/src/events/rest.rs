//! Decides when the recorder rests: it then reads changes every few milliseconds, and is not woken
//! by each.
//!
//! A short process makes a dozen records, and being woken for one costs far more than handling it.
//! We are woken all the same while changes are rare, since a file is best opened at once.
//! `bpf/wakeup.h` says which hand-offs wake us even during a rest.

use std::time::Duration;

/// How long changes wait during a rest. A ring holds those of far longer.
const REST: Duration = Duration::from_millis(10);

/// Changes may wake us this many times in a row, and then once in so many nanoseconds.
const BURST: u64 = 64;
const BETWEEN_WAKEUPS: u64 = 50_000_000;

/// After a pressing change, there is no rest for this many nanoseconds, since more are likely.
const AFTER_PRESSING_CHANGE: u64 = 10_000_000_000;

#[derive(Default)]
pub(crate) struct Rest {
    /// When the wake-ups so far would have ended, had they come evenly.
    paid_until: u64,
    no_rest_before: u64,
    is_resting: bool,
}

impl Rest {
    /// For a recording that needs every change at once.
    pub(super) fn never() -> Self {
        Self {
            no_rest_before: u64::MAX,
            ..Self::default()
        }
    }

    pub(super) fn is_resting(&self) -> bool {
        self.is_resting
    }

    pub(crate) fn longest_sleep(&self) -> Duration {
        if self.is_resting { REST } else { Duration::MAX }
    }

    /// The round at `now` has found changes.
    pub(super) fn note_changes(&mut self, now: u64) {
        let limit = now + BURST * BETWEEN_WAKEUPS;
        let paid_until = self.paid_until.max(now) + BETWEEN_WAKEUPS;
        self.is_resting = paid_until > limit && now >= self.no_rest_before;
        self.paid_until = paid_until.min(limit);
    }

    /// A round has found none.
    pub(super) fn note_calm(&mut self) {
        self.is_resting = false;
    }

    /// One of the changes that are about to be noted should not have waited.
    pub(super) fn note_pressing_change(&mut self, now: u64) {
        self.no_rest_before = self.no_rest_before.max(now + AFTER_PRESSING_CHANGE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    /// How many rounds with changes, `gap` apart, come before the first rest.
    fn rounds_before_rest(rest: &mut Rest, start: u64, gap: u64) -> Option<u64> {
        (0..1000).find(|round| {
            rest.note_changes(start + round * gap);
            rest.is_resting()
        })
    }

    #[test]
    fn only_a_storm_brings_a_rest_and_calm_ends_it() {
        let mut rest = Rest::default();
        assert_eq!(rounds_before_rest(&mut rest, 0, 50 * MILLISECOND), None);
        let later = 60_000 * MILLISECOND;
        assert_eq!(rounds_before_rest(&mut rest, later, 0), Some(64));
        assert_eq!(rest.longest_sleep(), Duration::from_millis(10));
        rest.note_calm();
        assert!(!rest.is_resting());
        assert_eq!(rounds_before_rest(&mut rest, 2 * later, 0), Some(64));
    }

    #[test]
    fn there_is_no_rest_for_ten_seconds_after_a_pressing_change() {
        let mut rest = Rest::default();
        rest.note_pressing_change(0);
        assert_eq!(
            rounds_before_rest(&mut rest, 0, 20 * MILLISECOND),
            Some(500)
        );
    }

    #[test]
    fn a_recording_that_needs_every_change_at_once_never_rests() {
        let mut rest = Rest::never();
        rest.note_pressing_change(0);
        assert_eq!(rounds_before_rest(&mut rest, 0, 20 * MILLISECOND), None);
    }
}
