//! Limits how often context switches have their stacks copied.
//!
//! Without the kernel walker, each sampled switch copies 64 KiB. A storm of switches would fill any
//! ring, so their event is stopped whenever it has used up its ration. No time is lost by that: the
//! records of the switches go on, and [`crate::waits`] shares their time among the stacks it has.

/// A ration is this many copies, for this many nanoseconds.
const COPIES: u32 = 128;
const INTERVAL: u64 = 50_000_000;

#[derive(Default)]
pub(super) struct Ration {
    used: u32,
    since: u64,
}

impl Ration {
    pub(super) fn is_used_up(&self) -> bool {
        self.used >= COPIES
    }

    /// Counts the `copies` of a round that ended at `now`, or starts a new ration if that is due.
    pub(super) fn spend(&mut self, copies: u32, now: u64) {
        if now > self.since + INTERVAL {
            self.used = 0;
            self.since = now;
        } else {
            self.used += copies;
        }
    }
}
