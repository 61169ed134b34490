//! The time for which something that was read from V8 is known to have been in its place.

use std::cell::Cell;

use unspool_linux::perf;

/// In so many nanoseconds, V8 may move or free something and put another in its place, but not do
/// that twice: each time takes a collection of its whole heap.
pub(super) const ONE_COLLECTION: u64 = 10_000_000;

/// When something was first and last seen in its place.
pub(super) struct Span {
    first: Cell<u64>,
    last: Cell<u64>,
}

impl Span {
    pub(super) fn now() -> Self {
        let now = perf::now();
        Self {
            first: now.into(),
            last: now.into(),
        }
    }

    /// For something that the collector never moves. Its place is reused only once its whole module
    /// has been collected, and another has been compiled.
    pub(super) fn of_unmoving() -> Self {
        let span = Self::now();
        span.first
            .set(span.first.get().saturating_sub(ONE_COLLECTION));
        span
    }

    pub(super) fn starts_by(&self, time: u64) -> bool {
        self.first.get() <= time
    }

    /// Notes that a sample from `time` has borne it out. After an older sample, it may have left
    /// and come back.
    pub(super) fn extend_back_to(&self, time: u64) {
        if (time..time.saturating_add(ONE_COLLECTION)).contains(&self.first.get()) {
            self.first.set(time);
        }
    }

    /// Whether it lasts until `time`. `is_there` looks whether it does until now.
    pub(super) fn lasts_until(&self, time: u64, is_there: impl FnOnce() -> bool) -> bool {
        time <= self.last.get() || self.look_again(is_there)
    }

    /// Whether it lasts until now, as `is_there` finds.
    pub(super) fn look_again(&self, is_there: impl FnOnce() -> bool) -> bool {
        let now = perf::now();
        let is_there = is_there();
        if is_there {
            self.last.set(now);
        }
        is_there
    }
}
