//! Drops what comes twice from a thread that has both inherited events and its own.
//! [`crate::events::attach`] says how a thread can come to have both.

use rustc_hash::FxHashMap;
use unspool_linux::perf::{Change, Task};

/// The samples of a thread that one event should give.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stream {
    pub(crate) cpu: u32,
    pub(crate) is_of_switches: bool,
    /// Tells the kinds of event apart, in a recording that counts events.
    pub(crate) sampler: usize,
}

/// A task leaving a CPU, or coming onto it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Switch {
    pub(crate) task: Task,
    pub(crate) is_out: bool,
}

#[derive(Default)]
pub(crate) struct Duplicates {
    /// By thread, the id of the event that gave the first sample of each stream. An inherited event
    /// has the id of its original.
    chosen_events: FxHashMap<u32, FxHashMap<Stream, u64>>,
    /// By CPU.
    last_switches: FxHashMap<u32, Switch>,
    /// The samples that were dropped, other than those of context switches.
    pub(crate) dropped: u64,
}

impl Duplicates {
    /// Whether another event already samples this stream of the thread.
    pub(crate) fn is_second_sample(&mut self, task: Task, stream: Stream, event_id: u64) -> bool {
        let streams = self.chosen_events.entry(task.tid).or_default();
        let chosen = *streams.entry(stream).or_insert(event_id);
        if chosen == event_id {
            return false;
        }
        if !stream.is_of_switches {
            self.dropped += 1;
        }
        true
    }

    /// Whether this switch has been reported already. The two records of one switch follow each
    /// other in their CPU's ring.
    pub(crate) fn is_repeated_switch(&mut self, cpu: u32, switch: Switch) -> bool {
        self.last_switches.insert(cpu, switch) == Some(switch)
    }

    /// Forgets threads that have ended, or may have. Their ids can pass to new threads, which have
    /// other events.
    pub(crate) fn note(&mut self, change: &Change) {
        match change {
            Change::Exited(task) => {
                self.chosen_events.remove(&task.tid);
            }
            Change::Lost => self.chosen_events.clear(),
            _ => {}
        }
    }
}
