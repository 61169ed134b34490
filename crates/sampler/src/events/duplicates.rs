//! Drops what comes twice from a thread that has both inherited events and its own;
//! [`crate::events::attach`] says how it can.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use unspool_linux::perf::{Change, Task};

/// The samples of a thread that one event should give.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stream {
    pub(crate) cpu: u32,
    pub(crate) is_of_switches: bool,
}

#[derive(Default)]
pub(crate) struct Duplicates {
    /// By thread, the id of the event that was heard first. An inherited event has the id of its
    /// original.
    chosen_events: FxHashMap<u32, FxHashMap<Stream, u64>>,
    /// By CPU, the task of the last context switch, and whether it left.
    last_switches: FxHashMap<u32, (Task, bool)>,
    /// The samples that were dropped, other than those of context switches.
    pub(crate) dropped: u64,
}

impl Duplicates {
    pub(crate) fn is_second_sample(&mut self, task: Task, stream: Stream, event_id: u64) -> bool {
        let is_second = match self
            .chosen_events
            .entry(task.tid)
            .or_default()
            .entry(stream)
        {
            Entry::Occupied(chosen) => *chosen.get() != event_id,
            Entry::Vacant(place) => {
                place.insert(event_id);
                false
            }
        };
        if is_second && !stream.is_of_switches {
            self.dropped += 1;
        }
        is_second
    }

    /// The two records of one switch follow each other in their CPU's ring.
    pub(crate) fn is_second_switch(&mut self, cpu: u32, switch: (Task, bool)) -> bool {
        self.last_switches.insert(cpu, switch) == Some(switch)
    }

    /// A thread's id can pass to another, which has other events.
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
