//! Adds samples up as they come: one total in each measure for each thread, stack and labels.

use rustc_hash::FxHashMap;
use unspool_profile::{
    self as profile, HeapHistory, LabelSetId, Moment, StackId, ThreadId, Values,
};
use unspool_sampler::Sample;

use crate::measures::Meter;
use crate::timeline::Timeline;

/// The running totals of a recording, or of a part of one.
pub(crate) struct Tally {
    meters: Vec<Meter>,
    /// By [`StackId`], the index in `samples` of the first with that stack and no waker's. Most stacks of a
    /// large program have no other, and are spared a hash table.
    first_by_stack: Vec<Option<u32>>,
    /// The index of each of the others.
    indexes: FxHashMap<Key, u32>,
    samples: Vec<profile::Sample>,
    /// For each of `samples` and each meter, what has not made a whole unit of the measure yet.
    remainders: Vec<u64>,
    timeline: Option<Timeline>,
    waker_stacks: Vec<(u32, StackId)>,
}

/// What samples must share to be added together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    thread: ThreadId,
    stack: StackId,
    labels: LabelSetId,
    waker_stack: Option<StackId>,
}

/// A finished tally. Its threads, stacks and labels are those of the sampler's recording.
pub(crate) struct Totals {
    pub(crate) samples: Vec<profile::Sample>,
    pub(crate) timeline: Vec<Moment>,
    pub(crate) heap_history: Option<HeapHistory>,
    /// The index of each sample that has a waker's stack, and that stack.
    pub(crate) waker_stacks: Vec<(u32, StackId)>,
}

impl Tally {
    pub(crate) fn new(meters: Vec<Meter>) -> Self {
        Self {
            meters,
            first_by_stack: Vec::new(),
            indexes: FxHashMap::default(),
            samples: Vec::new(),
            remainders: Vec::new(),
            timeline: None,
            waker_stacks: Vec::new(),
        }
    }

    /// Has it also keep when each sample was taken, from `start` by the samples' clock.
    pub(crate) fn keep_timeline(&mut self, start: u64) {
        self.timeline = Some(Timeline::new(start));
    }

    /// Adds one sample.
    pub(crate) fn tally(&mut self, sample: &Sample) {
        let index = self.index_of(Key {
            thread: sample.thread,
            stack: sample.stack,
            labels: sample.labels,
            waker_stack: sample.waker_stack,
        });
        for (meter, &amount) in sample.values.iter().enumerate() {
            self.add(index, meter, amount, sample.time);
        }
    }

    fn index_of(&mut self, key: Key) -> u32 {
        let next = self.samples.len() as u32;
        if self.first_by_stack.len() <= key.stack.index() {
            self.first_by_stack.resize(key.stack.index() + 1, None);
        }
        let first = &mut self.first_by_stack[key.stack.index()];
        let is_like =
            |sample: &profile::Sample| sample.thread == key.thread && sample.labels == key.labels;
        let index = match *first {
            None if key.waker_stack.is_none() => *first.insert(next),
            Some(index) if key.waker_stack.is_none() && is_like(&self.samples[index as usize]) => {
                index
            }
            _ => *self.indexes.entry(key).or_insert(next),
        };
        if index == next {
            self.start_total(key);
        }
        index
    }

    fn start_total(&mut self, key: Key) {
        if let Some(stack) = key.waker_stack {
            self.waker_stacks.push((self.samples.len() as u32, stack));
        }
        self.samples.push(profile::Sample {
            thread: key.thread,
            stack: key.stack,
            labels: key.labels,
            values: Values::zeros(self.meters.len()),
        });
        // Starting one short of a unit rounds each total up, so that no stack that was seen has 0.
        for meter in &self.meters {
            self.remainders.push(meter.divisor - 1);
        }
    }

    /// Adds `amount`, in the sampler's unit, to one value of the sample with this index.
    fn add(&mut self, index: u32, meter: usize, amount: u64, time: u64) {
        let divisor = self.meters[meter].divisor;
        let remainder = &mut self.remainders[index as usize * self.meters.len() + meter];
        let count = (*remainder + amount) / divisor;
        *remainder = (*remainder + amount) % divisor;
        self.samples[index as usize].values[meter] += count;

        let is_default_measure = meter == 0;
        if let Some(timeline) = &mut self.timeline
            && is_default_measure
            && count > 0
        {
            timeline.add(time, index, count);
        }
    }

    pub(crate) fn finish(self) -> Totals {
        Totals {
            samples: self.samples,
            timeline: self.timeline.map(Timeline::finish).unwrap_or_default(),
            heap_history: None,
            waker_stacks: self.waker_stacks,
        }
    }
}

#[cfg(test)]
mod tests {
    use unspool_profile::{LabelSets, Measure};

    use super::*;

    #[test]
    fn each_measure_is_added_up_in_its_own_unit_and_only_the_first_has_a_timeline() {
        let meter = |measure, divisor| Meter { measure, divisor };
        let mut tally = Tally::new(vec![
            meter(Measure::time("wall"), 1000),
            meter(Measure::new("written", "bytes"), 1),
        ]);
        tally.keep_timeline(0);
        let running = LabelSetId::EMPTY;
        let waiting = LabelSets::default().intern_waiting();
        for (labels, nanoseconds, bytes) in [(running, 700, 5), (waiting, 1, 0), (running, 1400, 6)]
        {
            let mut values = Values::zeros(2);
            values.copy_from_slice(&[nanoseconds, bytes]);
            tally.tally(&Sample {
                time: 0,
                thread: ThreadId(0),
                stack: StackId(0),
                labels,
                values,
                waker_stack: None,
            });
        }

        let totals = tally.finish();
        assert_eq!(*totals.samples[0].values, [3, 11]);
        assert_eq!(*totals.samples[1].values, [1, 0]);
        assert_eq!(totals.samples[1].labels, waiting);
        let on_timeline: u64 = totals.timeline.iter().map(|moment| moment.count).sum();
        assert_eq!(on_timeline, 4);
    }
}
