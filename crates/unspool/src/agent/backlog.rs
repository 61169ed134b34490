//! What waits in memory for the store, in order, while that is locked, full or slow. Adding to it
//! never waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};

use unspool_profile::{Line, Profile};

/// What the allocator adds to each allocation, roughly.
const ALLOCATION_OVERHEAD: usize = 24;
/// A thread's labels fill about one node of a B-tree.
const LABEL_NODE_BYTES: usize = 11 * 2 * size_of::<String>();

/// One transaction of the store. It holds no file open.
pub(super) enum Change {
    Interval(Arc<Profile>),
    /// The names of frames that earlier intervals have.
    Names(Box<Profile>),
}

/// How much has been queued and not yet written.
#[derive(Default)]
pub(super) struct Held {
    bytes: AtomicU64,
    samples: AtomicU64,
}

impl Held {
    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub(super) fn samples(&self) -> u64 {
        self.samples.load(Relaxed)
    }
}

pub(super) struct Entry {
    pub(super) change: Change,
    bytes: u64,
    samples: u64,
}

impl Entry {
    /// The store has taken it.
    pub(super) fn release(self, held: &Held) {
        held.bytes.fetch_sub(self.bytes, Relaxed);
        held.samples.fetch_sub(self.samples, Relaxed);
    }
}

pub(super) struct Backlog {
    entries: Sender<Entry>,
    held: Arc<Held>,
    limit: u64,
    is_full: bool,
}

impl Backlog {
    /// Also gives the other end, for the thread that writes.
    pub(super) fn new(limit: u64, held: Arc<Held>) -> (Self, Receiver<Entry>) {
        let (entries, queue) = channel();
        (
            Self {
                entries,
                held,
                limit,
                is_full: false,
            },
            queue,
        )
    }

    /// Once it has filled, it stays so until half has been written. Otherwise it would let small
    /// intervals in between large ones, and the store would show only the quiet times. An interval
    /// that is alone always has room.
    pub(super) fn has_room_for(&mut self, interval: &Profile) -> bool {
        let held = self.held.bytes();
        let limit = if self.is_full {
            self.limit / 2
        } else {
            self.limit
        };
        self.is_full = held > 0 && held + memory_of(interval) > limit;
        !self.is_full
    }

    pub(super) fn push(&self, change: Change) {
        let (bytes, samples) = match &change {
            Change::Interval(profile) => (memory_of(profile), profile.total()),
            Change::Names(profile) => (memory_of(profile), 0),
        };
        self.held.bytes.fetch_add(bytes, Relaxed);
        self.held.samples.fetch_add(samples, Relaxed);
        // If the writing thread has died, this stays counted as held, and is reported at the end.
        let _ = self.entries.send(Entry {
            change,
            bytes,
            samples,
        });
    }
}

/// About the bytes that a profile of the agent's takes.
fn memory_of(profile: &Profile) -> u64 {
    let text = |text: &String| text.len() + ALLOCATION_OVERHEAD;
    let line =
        |line: &Line| size_of::<Line>() + text(&line.function) + line.file.as_ref().map_or(0, text);
    let mut bytes = size_of::<Profile>() + size_of_val(&profile.samples[..]);
    for mapping in &profile.mappings {
        bytes +=
            size_of_val(mapping) + text(&mapping.path) + mapping.build_id.as_ref().map_or(0, text);
    }
    for frame in &profile.frames {
        bytes += size_of_val(frame) + frame.lines.iter().map(line).sum::<usize>();
    }
    for stack in &profile.stacks {
        bytes += size_of_val(stack) + size_of_val(&stack.frames[..]) + ALLOCATION_OVERHEAD;
    }
    for thread in &profile.threads {
        bytes += size_of_val(thread) + text(&thread.name);
    }
    for labels in &profile.thread_labels {
        bytes += LABEL_NODE_BYTES
            + labels
                .iter()
                .map(|(name, value)| text(name) + text(value))
                .sum::<usize>();
    }
    bytes as u64
}
