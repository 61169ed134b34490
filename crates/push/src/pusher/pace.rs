//! How large requests are, and how many go at once. Both follow what the backend turns out to take.

use std::time::Duration;

use crate::pyroscope;

/// Pyroscope may take a second to answer, as it writes to its bucket first, and a host may have
/// hundreds of series.
const MAX_WIDTH: usize = 32;
/// A backend that answers sooner is sent one request at a time, over one connection.
const SLOW: Duration = Duration::from_millis(100);
const MAX_PATIENCE: u32 = 16;

pub(super) struct Pace {
    /// How many requests go side by side.
    pub(super) width: usize,
    /// The most stacks in one.
    pub(super) most_stacks: usize,
    /// How many full requests must be taken before a larger one is tried. It rises while such tries
    /// fail, so that a backend with a fixed limit is seldom sent too much.
    patience: u32,
    full_taken: u32,
    /// `most_stacks` has just grown, and no request has been that large yet.
    is_trying: bool,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self {
            width: 1,
            most_stacks: pyroscope::MAX_STACKS,
            patience: 1,
            full_taken: 0,
            is_trying: false,
        }
    }

    /// After requests that were all taken, the largest with so many `stacks`.
    pub(super) fn on_taken(&mut self, stacks: usize, elapsed: Duration) {
        if elapsed > SLOW {
            self.width = (self.width * 2).min(MAX_WIDTH);
        }
        if stacks < self.most_stacks {
            return;
        }
        if self.is_trying {
            self.patience = 1;
        }
        self.full_taken += 1;
        self.is_trying = self.full_taken >= self.patience;
        if self.is_trying {
            self.most_stacks = (self.most_stacks * 2).min(pyroscope::MAX_STACKS);
            self.full_taken = 0;
        }
    }

    /// After a request of so many `stacks` was too large.
    pub(super) fn on_too_large(&mut self, stacks: usize) {
        if self.is_trying {
            self.patience = (self.patience * 4).min(MAX_PATIENCE);
        }
        self.shrink(stacks);
    }

    /// After a request of so many `stacks` has failed, perhaps for its size and perhaps not.
    pub(super) fn shrink(&mut self, stacks: usize) {
        self.most_stacks = self.most_stacks.min(stacks.div_ceil(2));
        self.full_taken = 0;
        self.is_trying = false;
    }
}
