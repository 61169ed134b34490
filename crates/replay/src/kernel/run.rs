//! What one run of the kernel walker gives.

use unspool_linux::bpf::{Extras, HandOff, KernelSample, Outcome, Record, Ring, layout};
use unspool_unwind::{Architecture, Cut, End, Frame};

use crate::snapshot::Stack;

/// The records that a run wrote to the ring, as the profiler decodes them, and what the run cost.
pub struct Run<A: Architecture> {
    /// `None` if the task was not wanted, or the ring was full.
    pub sample: Option<Sample<A>>,
    /// The bytes of each message from the reader of a runtime.
    pub messages: Vec<Vec<u8>>,
    /// How often the walker looked for a slab of the arena. The fast path never does.
    pub arena_lookups: u64,
    /// How often it read the process's memory.
    pub user_reads: u64,
    /// How many of its records woke user space.
    pub wakeups: u64,
    /// How many samples its CPU has lost so far.
    pub lost: u64,
}

/// A [`KernelSample`] that does not borrow from the ring.
pub struct Sample<A: Architecture> {
    /// Its time, task, weight and generation.
    pub header: layout::Sample,
    /// Leaf first.
    pub user_frames: Vec<Frame>,
    /// Leaf first.
    pub kernel_frames: Vec<u64>,
    /// How far the walk came.
    pub outcome: Outcome,
    /// The registers and the stack, if they were sent.
    pub hand_off: Option<Box<HandOff<A>>>,
    /// What was read for generated code and runtimes.
    pub extras: Option<Box<Extras>>,
}

impl<A: Architecture> Run<A> {
    /// `counts` is the walker's answer to the command `run`.
    pub(super) fn read(counts: &str, ring: &mut Ring<A>) -> Self {
        let mut run = Self::of_counts(counts);
        ring.drain(u64::MAX, |record| run.add(record));
        run
    }

    /// The same without its records.
    pub(super) fn of_counts(counts: &str) -> Self {
        let mut counts = counts.split(' ');
        let mut next_count = || counts.next().unwrap().parse().unwrap();
        Self {
            sample: None,
            messages: Vec::new(),
            arena_lookups: next_count(),
            user_reads: next_count(),
            wakeups: next_count(),
            lost: next_count(),
        }
    }

    fn add(&mut self, record: Record<'_, A>) {
        match record {
            Record::Sample(sample) => {
                assert!(self.sample.is_none(), "one run gave two samples");
                self.sample = Some(Sample::new(sample));
            }
            Record::Release(_) | Record::Wake(_) => panic!("no free and no wake-up is replayed"),
            Record::Message(message) => self.messages.push(message.bytes.to_vec()),
        }
    }
}

impl<A: Architecture> Sample<A> {
    /// As far as the kernel walker came on its own. It hands off at code for which it has no table,
    /// so a hand-off counts as the end that the user walker comes to at such code.
    pub fn stack(&self) -> Stack {
        let end = match self.outcome {
            Outcome::Ended(end) => end,
            Outcome::HandedOff => End::Cut(Cut::UnknownMapping),
            Outcome::NoUserStack => panic!("the sample has no user stack"),
        };
        Stack {
            frames: self.user_frames.clone(),
            end,
        }
    }

    /// A copy of `sample`.
    pub fn new(sample: KernelSample<'_, A>) -> Self {
        Self {
            header: *sample.header,
            user_frames: sample.user_frames.iter().copied().map(Frame).collect(),
            kernel_frames: sample.kernel_frames.to_vec(),
            outcome: sample.outcome,
            hand_off: sample.hand_off,
            extras: sample.extras,
        }
    }
}
