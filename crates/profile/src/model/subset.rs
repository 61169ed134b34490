//! Smaller profiles made from a larger one: of some of its samples, or of one of its measures.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::frame::{Frame, Stack};
use super::ids::{FrameId, LabelSetId, MappingId, MeasureId, StackId, ThreadId, push};
use super::profile::Profile;
use super::sample::{Sample, Values};

impl Profile {
    /// The profile of these samples alone, in their order, with only the threads, labels, stacks,
    /// frames and mappings that they use.
    ///
    /// It has the same measures, start, duration and period. It has nothing that describes the
    /// whole recording: no title, count of lost samples, timeline, sources or baseline.
    pub fn subset<'a>(&self, samples: impl IntoIterator<Item = &'a Sample>) -> Self {
        let mut copier = Copier {
            whole: self,
            part: Self {
                start: self.start,
                duration: self.duration,
                measures: self.measures.clone(),
                default_measure: self.default_measure,
                period: self.period,
                heap_interval: self.heap_interval,
                label_sets: self.label_sets.without_sets(),
                ..Self::default()
            },
            new_ids: NewIds::default(),
        };
        for sample in samples {
            copier.add_sample(sample);
        }
        copier.part
    }

    /// The profile with one of its measures and no other. Every sample keeps its index, even if its
    /// value is now zero.
    ///
    /// A timeline and a baseline are of the default measure, so they are lost with it.
    pub fn into_measure(mut self, id: MeasureId) -> Self {
        if id != self.default_measure {
            self.timeline = Vec::new();
            self.baseline = None;
        }
        self.heap_history = None;
        keep_one_value(&mut self.samples, id);
        if let Some(baseline) = &mut self.baseline {
            keep_one_value(&mut baseline.samples, id);
        }
        self.measures = vec![self.measures.swap_remove(id.index())];
        self.default_measure = MeasureId(0);
        if !self.measure().is_samples() {
            self.period = Duration::ZERO;
        }
        self
    }
}

fn keep_one_value(samples: &mut [Sample], id: MeasureId) {
    for sample in samples {
        sample.values = Values::one(sample.values[id.index()]);
    }
}

/// Copies each entry of the tables of `whole` into `part` when it is first used.
struct Copier<'a> {
    whole: &'a Profile,
    part: Profile,
    new_ids: NewIds,
}

/// The id in the part of each entry that has been copied, by its id in the whole.
#[derive(Default)]
struct NewIds {
    threads: FxHashMap<ThreadId, ThreadId>,
    label_sets: FxHashMap<LabelSetId, LabelSetId>,
    stacks: FxHashMap<StackId, StackId>,
    frames: FxHashMap<FrameId, FrameId>,
    mappings: FxHashMap<MappingId, MappingId>,
}

impl Copier<'_> {
    fn add_sample(&mut self, sample: &Sample) {
        let copy = Sample {
            thread: self.thread(sample.thread),
            stack: self.stack(sample.stack),
            labels: self.label_set(sample.labels),
            values: sample.values.clone(),
        };
        self.part.samples.push(copy);
    }

    fn thread(&mut self, old: ThreadId) -> ThreadId {
        if let Some(&new) = self.new_ids.threads.get(&old) {
            return new;
        }
        let new = ThreadId(push(&mut self.part.threads, self.whole.thread(old).clone()));
        if !self.whole.thread_labels.is_empty() {
            let labels = self.whole.labels_of_thread(old).clone();
            self.part.thread_labels.push(labels);
        }
        self.new_ids.threads.insert(old, new);
        new
    }

    fn label_set(&mut self, old: LabelSetId) -> LabelSetId {
        let copy = || {
            let labels = self.whole.label_sets[old].clone();
            self.part.label_sets.intern(labels)
        };
        *self.new_ids.label_sets.entry(old).or_insert_with(copy)
    }

    fn stack(&mut self, old: StackId) -> StackId {
        if let Some(&new) = self.new_ids.stacks.get(&old) {
            return new;
        }
        let stack = self.whole.stack(old);
        let copy = Stack {
            frames: stack.frames.iter().map(|&id| self.frame(id)).collect(),
            truncated: stack.truncated.clone(),
        };
        let new = StackId(push(&mut self.part.stacks, copy));
        self.new_ids.stacks.insert(old, new);
        new
    }

    fn frame(&mut self, old: FrameId) -> FrameId {
        if let Some(&new) = self.new_ids.frames.get(&old) {
            return new;
        }
        let frame = self.whole.frame(old);
        let copy = Frame {
            mapping: self.mapping(frame.mapping),
            ..frame.clone()
        };
        let new = FrameId(push(&mut self.part.frames, copy));
        self.new_ids.frames.insert(old, new);
        new
    }

    fn mapping(&mut self, old: MappingId) -> MappingId {
        let copy = || {
            let mapping = self.whole.mapping(old).clone();
            MappingId(push(&mut self.part.mappings, mapping))
        };
        *self.new_ids.mappings.entry(old).or_insert_with(copy)
    }
}
