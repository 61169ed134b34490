//! Reads the CPUs' own queues of samples, which `bpf/queue.h` writes, and merges them by time.
//!
//! A sample there leaves out the outer frames that it shares with the last whole stack in the same
//! queue, so that stack is kept here.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Release;

use unspool_unwind::{Architecture, MAX_FRAMES};

use super::layout::{self, END_ROOT, QUEUE_BYTES, Queue};
use super::records::{KernelSample, Record, outcome_of};
use crate::shared_memory::{ReadOnlyMemory, SharedMemory};

const HEADER_WORDS: usize = size_of::<layout::Sample>() / 8;

pub(super) struct Queues {
    memory: SharedMemory,
    readers: Vec<Reader>,
    /// For each queue with unread samples, the time of the first and the queue's index.
    oldest: BinaryHeap<Reverse<(u64, usize)>>,
    /// The frames that the current sample has brought.
    frames: Vec<u64>,
}

/// Our place in one queue.
struct Reader {
    /// Where the queue starts in the memory.
    start: usize,
    /// How far we have read, how far the walker had written when we last looked, and how far it
    /// knows that we have read.
    position: u64,
    head: u64,
    released: u64,
    /// It ends with the user frames of the last sample that reached its root. Until there has been
    /// one, it is empty.
    last_stack: Vec<u64>,
}

impl Queues {
    /// `memory` is an array of [`Queue`] that nothing has been read from.
    pub(super) fn new(memory: SharedMemory) -> Self {
        let count = memory.length() / size_of::<Queue>();
        let readers = (0..count).map(|index| Reader {
            start: index * size_of::<Queue>(),
            position: 0,
            head: 0,
            released: 0,
            last_stack: Vec::new(),
        });
        Self {
            readers: readers.collect(),
            memory,
            oldest: BinaryHeap::new(),
            frames: Vec::new(),
        }
    }

    /// Finds out what has been written. Nothing later is read until the next call.
    pub(super) fn look(&mut self) {
        let memory = self.memory.as_read_only();
        self.oldest.clear();
        for (index, reader) in self.readers.iter_mut().enumerate() {
            reader.head = memory.load_acquire(reader.start + offset_of!(Queue, head));
            if let Some(time) = reader.next_time(memory) {
                self.oldest.push(Reverse((time, index)));
            }
        }
    }

    /// Passes `visit` the samples up to `time`, oldest first.
    pub(super) fn read_until<A: Architecture>(
        &mut self,
        time: u64,
        visit: &mut impl FnMut(Record<'_, A>),
    ) {
        let memory = self.memory.as_read_only();
        while let Some(mut oldest) = self.oldest.peek_mut() {
            let Reverse((first_time, index)) = *oldest;
            if first_time > time {
                return;
            }
            let reader = &mut self.readers[index];
            reader.read(memory, &mut self.frames, visit);
            match reader.next_time(memory) {
                Some(next_time) => *oldest = Reverse((next_time, index)),
                None => drop(PeekMut::pop(oldest)),
            }
        }
    }

    /// Gives the room of what has been read back to the walker.
    pub(super) fn release(&mut self) {
        for reader in &mut self.readers {
            if reader.released != reader.position {
                reader.released = reader.position;
                let tail = self.memory.word(reader.start + offset_of!(Queue, tail));
                tail.store(reader.position, Release);
            }
        }
    }
}

impl Reader {
    /// Where the next sample is in the memory.
    fn offset(&self) -> usize {
        self.start + offset_of!(Queue, bytes) + self.position as usize % QUEUE_BYTES
    }

    fn next_time(&self, memory: &ReadOnlyMemory) -> Option<u64> {
        if self.position >= self.head {
            return None;
        }
        Some(memory.load(self.offset() + offset_of!(layout::Sample, time)))
    }

    /// Passes the next sample to `visit`. `frames` is only a buffer.
    fn read<A: Architecture>(
        &mut self,
        memory: &ReadOnlyMemory,
        frames: &mut Vec<u64>,
        visit: &mut impl FnMut(Record<'_, A>),
    ) {
        let mut words = [0; HEADER_WORDS];
        memory.load_words(self.offset(), &mut words);
        let mut header: layout::Sample = bytemuck::cast(words);
        let sent = usize::from(header.user_frames);
        frames.resize(sent + usize::from(header.kernel_frames), 0);
        memory.load_words(self.offset() + size_of_val(&header), frames);
        self.position += (size_of_val(&header) + size_of_val(&frames[..])) as u64;

        let (mut user_frames, kernel_frames) = frames.split_at(sent);
        if header.end == END_ROOT {
            self.last_stack.resize(MAX_FRAMES, 0);
            let first = MAX_FRAMES - header.kept_frames as usize - sent;
            self.last_stack[first..first + sent].copy_from_slice(user_frames);
            user_frames = &self.last_stack[first..];
            header.user_frames = user_frames.len() as u16;
        }
        visit(Record::Sample(KernelSample {
            header: &header,
            user_frames,
            kernel_frames,
            outcome: outcome_of(header.end),
            hand_off: None,
            extras: None,
            occasion: None,
        }));
    }
}
