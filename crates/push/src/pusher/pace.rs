//! How large requests are, and how many go at once. Both follow what the backend turns out to take.

use std::time::Duration;

use crate::limits::MAX_STACKS;

/// Pyroscope may take a second to answer, as it writes to its bucket first, and a host may have
/// hundreds of series.
const MAX_CONCURRENCY: usize = 32;
/// A backend that answers sooner is sent one request at a time, over one connection.
const SLOW: Duration = Duration::from_millis(100);
const MAX_FULL_BEFORE_GROWING: u32 = 16;

pub(super) struct Pace {
    /// How many requests go side by side.
    pub(super) concurrency: usize,
    /// The most stacks in one.
    pub(super) most_stacks: usize,
    /// How many full requests must be taken before a larger one is tried. It rises while such tries
    /// fail, so that a backend with a fixed limit is seldom sent too much.
    full_before_growing: u32,
    /// How many have been taken since `most_stacks` last changed.
    full_taken: u32,
    /// `most_stacks` has just grown, and no request has been that large yet.
    has_just_grown: bool,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self {
            concurrency: 1,
            most_stacks: MAX_STACKS,
            full_before_growing: 1,
            full_taken: 0,
            has_just_grown: false,
        }
    }

    /// Is called when a round of requests has all been taken. The largest had so many `stacks`.
    pub(super) fn on_taken(&mut self, stacks: usize, elapsed: Duration) {
        if elapsed > SLOW {
            self.concurrency = (self.concurrency * 2).min(MAX_CONCURRENCY);
        }
        if stacks < self.most_stacks {
            return;
        }
        if self.has_just_grown {
            self.full_before_growing = 1;
        }
        self.full_taken += 1;
        self.has_just_grown = self.full_taken >= self.full_before_growing;
        if self.has_just_grown {
            self.most_stacks = (self.most_stacks * 2).min(MAX_STACKS);
            self.full_taken = 0;
        }
    }

    /// Is called when a request of so many `stacks` was too large.
    pub(super) fn on_too_large(&mut self, stacks: usize) {
        if self.has_just_grown {
            self.full_before_growing = (self.full_before_growing * 4).min(MAX_FULL_BEFORE_GROWING);
        }
        self.shrink(stacks);
    }

    /// Is called when a request of so many `stacks` has failed, perhaps for its size.
    pub(super) fn shrink(&mut self, stacks: usize) {
        self.most_stacks = self.most_stacks.min(stacks.div_ceil(2));
        self.full_taken = 0;
        self.has_just_grown = false;
    }
}
