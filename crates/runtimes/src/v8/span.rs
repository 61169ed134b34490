//! The time for which something that was read from V8 is believed.

use std::cell::Cell;

use unspool_linux::perf;

/// What was read holds for samples this many nanoseconds before and after. To reuse the memory of
/// code, V8 must first collect its whole heap while no thread runs that code.
pub(super) const GRACE: u64 = 10_000_000;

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

    pub(super) fn starts_by(&self, time: u64) -> bool {
        self.first.get() <= time + GRACE
    }

    /// Notes that a sample from `time` has borne it out.
    pub(super) fn extend_back_to(&self, time: u64) {
        self.first.set(self.first.get().min(time));
    }

    /// Notes that it was there at `time`.
    pub(super) fn extend_to(&self, time: u64) {
        self.last.set(time);
    }

    /// Whether it lasts until `time`. `is_there` looks whether it does until now.
    pub(super) fn lasts_until(&self, time: u64, is_there: impl FnOnce() -> bool) -> bool {
        if time <= self.last.get() + GRACE {
            return true;
        }
        let now = perf::now();
        let is_there = is_there();
        if is_there {
            self.last.set(now);
        }
        is_there
    }
}
