//! The samples that wait for a worker, within a limit of memory.

use rustc_hash::FxHashMap;

use super::cross_check::CrossCheck;
use super::sample::MixedSample;
use super::walk::UserWalk;
use crate::files::Awaited;

/// A sample that waits, by the stage that it has come to.
pub(super) enum Stalled {
    Walk(Box<UserWalk>),
    Intern(Box<MixedSample<'static>>),
    CrossCheck(CrossCheck),
}

impl Stalled {
    fn time(&self) -> u64 {
        match self {
            Self::Walk(walk) | Self::CrossCheck(CrossCheck { walk, .. }) => walk.header.time,
            Self::Intern(sample) => sample.header.time,
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Walk(walk) | Self::CrossCheck(CrossCheck { walk, .. }) => walk.bytes(),
            Self::Intern(sample) => sample.bytes(),
        }
    }
}

#[derive(Default)]
struct Queue {
    /// Oldest first.
    samples: Vec<Stalled>,
    bytes: usize,
}

pub(super) struct Waiting {
    /// No queue is empty.
    queues: FxHashMap<Awaited, Queue>,
    bytes: usize,
    limit: usize,
    /// The most that `bytes` has been since [`Waiting::has_ebbed`] was last true.
    peak_bytes: usize,
}

impl Waiting {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            queues: FxHashMap::default(),
            bytes: 0,
            limit,
            peak_bytes: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub(super) fn is_half_full(&self) -> bool {
        self.bytes > self.limit / 2
    }

    pub(super) fn add(&mut self, awaited: Awaited, sample: Stalled) {
        let bytes = sample.bytes();
        let queue = self.queues.entry(awaited).or_default();
        queue.samples.push(sample);
        queue.bytes += bytes;
        self.bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.bytes);
    }

    /// Whether samples that took much memory have all gone on. It is true once for each such flood.
    pub(super) fn has_ebbed(&mut self) -> bool {
        const FLOOD_BYTES: usize = 4 << 20;
        let has_ebbed = self.is_empty() && self.peak_bytes >= FLOOD_BYTES;
        if has_ebbed {
            self.peak_bytes = 0;
        }
        has_ebbed
    }

    /// Takes the samples that wait for one thing.
    pub(super) fn take(&mut self, awaited: Awaited) -> Vec<Stalled> {
        let queue = self.queues.remove(&awaited).unwrap_or_default();
        self.bytes -= queue.bytes;
        queue.samples
    }

    /// Takes all the samples.
    pub(super) fn take_all(&mut self) -> Vec<Stalled> {
        self.bytes = 0;
        self.queues
            .drain()
            .flat_map(|(_, queue)| queue.samples)
            .collect()
    }

    /// Takes the samples at the front of each queue that are from before `time`.
    pub(super) fn take_older_than(&mut self, time: u64) -> Vec<Stalled> {
        let mut taken = Vec::new();
        for queue in self.queues.values_mut() {
            let count = queue
                .samples
                .iter()
                .take_while(|sample| sample.time() < time)
                .count();
            for sample in queue.samples.drain(..count) {
                queue.bytes -= sample.bytes();
                self.bytes -= sample.bytes();
                taken.push(sample);
            }
        }
        self.queues.retain(|_, queue| !queue.samples.is_empty());
        taken
    }

    /// While the samples are over the limit, takes one that must give up. It is the last of the
    /// longest queue, so a file that never answers costs only the samples that wait for it.
    pub(super) fn take_excess(&mut self) -> Option<Stalled> {
        if self.bytes <= self.limit {
            return None;
        }
        let (&awaited, queue) = self
            .queues
            .iter_mut()
            .max_by_key(|(_, queue)| queue.bytes)?;
        let sample = queue.samples.pop()?;
        queue.bytes -= sample.bytes();
        self.bytes -= sample.bytes();
        if queue.samples.is_empty() {
            self.queues.remove(&awaited);
        }
        Some(sample)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stalled> {
        self.queues
            .values_mut()
            .flat_map(|queue| &mut queue.samples)
    }
}
