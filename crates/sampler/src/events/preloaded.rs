//! Paces the preloaded library, and reads its messages.

use std::time::Duration;

use unspool_linux::heap::{Channel, Reports};

use super::order::Merger;
use super::raw::Notice;
use crate::pipeline::Pipeline;

/// The library is held up for at most this many nanoseconds at a time. A file system may never answer.
const LONGEST_HOLD: u64 = 1_000_000_000;
/// While it may be held up, nothing else need wake us.
const SLEEP_WHILE_BEHIND: Duration = Duration::from_millis(20);

pub(crate) struct Preloaded {
    channel: Channel,
    /// Once this round has been drained, all reports up to this ticket have been taken.
    drained: u64,
    /// When the library was last let go on.
    released_at: u64,
}

impl Preloaded {
    pub(crate) fn new(channel: Channel) -> Self {
        Self {
            channel,
            drained: 0,
            released_at: 0,
        }
    }

    /// This comes before the horizon of a round is read.
    pub(crate) fn begin_round(&mut self) {
        if self.channel.reports() == Reports::ByProbe {
            self.drained = self.channel.issued();
        }
    }

    pub(super) fn read_messages(&mut self, horizon: u64, merger: &mut Merger) {
        if self.channel.reports() == Reports::ByMessage {
            self.drained = self.channel.read_messages(horizon, |message| {
                merger.add_notice(message.time, Notice::Heap(message.into()));
            });
        }
    }

    /// Lets the library go on, unless the pipeline has enough to do. All that happened by `horizon` has
    /// been passed on.
    pub(crate) fn end_round(&mut self, horizon: u64, pipeline: &mut Pipeline) {
        if let Some(heap) = &mut pipeline.heap {
            if heap.has_probed() {
                self.channel.hold_forks();
            }
            if self.channel.is_abandoned() && !heap.is_stopped {
                // Frees go unreported too, so the heap must stay as it was last known.
                heap.is_stopped = true;
                heap.caveat("unspool was held up for ten seconds, so the command ran on without it, and the heap is as of then");
            }
        }
        if !pipeline.is_behind() || horizon > self.released_at + LONGEST_HOLD {
            self.released_at = horizon;
            self.channel.release(self.drained);
        }
    }

    pub(crate) fn longest_sleep(&self) -> Duration {
        if self.channel.is_behind() {
            SLEEP_WHILE_BEHIND
        } else {
            Duration::MAX
        }
    }
}
