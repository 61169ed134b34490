//! What waits in memory for the store, in order, while that is locked, full or slow. Adding to it
//! never waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};

use unspool_profile::{Frame, Labels, Mapping, Profile};
use unspool_store::FrameTable;

/// What the allocator adds to each allocation, roughly.
const ALLOCATION_OVERHEAD: usize = 24;
/// A set of labels takes about one node of a `BTreeMap`, which has room for 11 keys and values.
const LABEL_NODE_BYTES: usize = 11 * 2 * size_of::<String>();

/// One transaction of the store. It holds no file open.
pub(super) enum Change {
    Interval(Arc<Profile>),
    /// The names of frames that earlier intervals have.
    Names(FrameTable),
}

/// How much has been queued and not yet written.
#[derive(Default)]
pub(crate) struct BacklogSize {
    bytes: AtomicU64,
    samples: AtomicU64,
}

impl BacklogSize {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub(crate) fn samples(&self) -> u64 {
        self.samples.load(Relaxed)
    }
}

/// A change, with what it adds to the [`BacklogSize`].
pub(super) struct Entry {
    pub(super) change: Change,
    bytes: u64,
    samples: u64,
}

impl Entry {
    /// Takes it out of the size, once the store has it.
    pub(super) fn release(self, size: &BacklogSize) {
        size.bytes.fetch_sub(self.bytes, Relaxed);
        size.samples.fetch_sub(self.samples, Relaxed);
    }
}

pub(super) struct Backlog {
    entries: Sender<Entry>,
    size: Arc<BacklogSize>,
    /// In bytes.
    limit: u64,
    is_full: bool,
}

impl Backlog {
    /// Also gives the other end, for the thread that writes.
    pub(super) fn new(limit: u64, size: Arc<BacklogSize>) -> (Self, Receiver<Entry>) {
        let (entries, receiver) = channel();
        let backlog = Self {
            entries,
            size,
            limit,
            is_full: false,
        };
        (backlog, receiver)
    }

    /// Once it has filled, it stays so until half has been written. Otherwise it would let small
    /// intervals in between large ones, and the store would show only the quiet times. An interval
    /// that is alone always has room.
    pub(super) fn has_room_for(&mut self, interval: &Profile) -> bool {
        let held = self.size.bytes();
        let limit = if self.is_full {
            self.limit / 2
        } else {
            self.limit
        };
        self.is_full = held > 0 && held + memory_of_profile(interval) as u64 > limit;
        !self.is_full
    }

    pub(super) fn push_interval(&self, interval: Arc<Profile>) {
        self.push(Entry {
            bytes: memory_of_profile(&interval) as u64,
            samples: interval.total(),
            change: Change::Interval(interval),
        });
    }

    pub(super) fn push_names(&self, names: FrameTable) {
        self.push(Entry {
            bytes: (size_of::<Entry>() + memory_of_frames(&names.mappings, &names.frames)) as u64,
            samples: 0,
            change: Change::Names(names),
        });
    }

    fn push(&self, entry: Entry) {
        self.size.bytes.fetch_add(entry.bytes, Relaxed);
        self.size.samples.fetch_add(entry.samples, Relaxed);
        // If the writing thread has died, this stays in the size, and is reported at the end.
        let _ = self.entries.send(entry);
    }
}

/// About the bytes that a profile of the agent's takes.
fn memory_of_profile(profile: &Profile) -> usize {
    let mut bytes = size_of::<Profile>() + size_of_val(&profile.samples[..]);
    bytes += memory_of_frames(&profile.mappings, &profile.frames);
    for stack in &profile.stacks {
        bytes += size_of_val(stack) + size_of_val(&stack.frames[..]) + ALLOCATION_OVERHEAD;
    }
    for thread in &profile.threads {
        bytes += size_of_val(thread) + memory_of_text(&thread.name);
    }
    for labels in &profile.thread_labels {
        bytes += memory_of_labels(labels);
    }
    for labels in profile.label_sets.iter() {
        bytes += memory_of_labels(labels);
    }
    bytes
}

fn memory_of_frames(mappings: &[Mapping], frames: &[Frame]) -> usize {
    let mut bytes = size_of_val(mappings) + size_of_val(frames);
    for mapping in mappings {
        bytes += memory_of_text(&mapping.path);
        bytes += mapping.build_id.as_deref().map_or(0, memory_of_text);
    }
    for line in frames.iter().flat_map(|frame| &frame.lines) {
        bytes += size_of_val(line) + memory_of_text(&line.function);
        bytes += line.file.as_deref().map_or(0, memory_of_text);
    }
    bytes
}

fn memory_of_labels(labels: &Labels) -> usize {
    if labels.is_empty() {
        return 0;
    }
    let mut bytes = LABEL_NODE_BYTES;
    for (name, value) in labels {
        bytes += memory_of_text(name) + memory_of_text(value);
    }
    bytes
}

fn memory_of_text(text: &str) -> usize {
    text.len() + ALLOCATION_OVERHEAD
}
