//! The profile: samples, and the tables that they point into.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::frame::{Frame, Mapping, Stack};
use super::history::HeapHistory;
use super::ids::{FrameId, LabelSetId, MappingId, MeasureId, StackId, ThreadId};
use super::intervals::Intervals;
use super::labels::{LabelSets, Labels, STATE_LABEL, WAITING};
use super::measure::Measure;
use super::sample::{Baseline, Moment, Sample, Thread};

/// The result of one recording. Every id in it is in range, and every sample has one value for each
/// measure.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    /// What was profiled, in the user's words: a command line, `pid 4211`.
    pub title: String,
    /// The title, and any baseline's, is known to hold no argument of a command other than names of
    /// files.
    pub title_is_safe: bool,
    /// When sampling began.
    pub start: Option<SystemTime>,
    /// How long it went on.
    pub duration: Duration,
    /// It is of a command that ran to its end, so its total is the cost of a whole piece of work.
    /// Otherwise it covers a stretch of time that the user chose, or it is not known which.
    pub ran_to_end: bool,
    /// How the command crashed or failed, if it ended so by itself:
    /// `the command failed with status 1`.
    pub failure: Option<String>,
    /// What the values of each sample are of. There is at least one.
    pub measures: Vec<Measure>,
    /// The measure that is shown wherever there is room for only one.
    pub default_measure: MeasureId,
    /// The CPU time that one of [`Measure::samples`] stands for, or zero if that is not known. It
    /// says nothing of any other measure.
    pub period: Duration,
    /// The mean number of bytes between the samples of a heap, or zero if that is not known.
    pub heap_interval: u64,
    /// What it is known to lack, each as a sentence.
    pub caveats: Vec<String>,
    /// Samples that were due but are not here.
    pub lost: u64,
    /// The code that frames point into.
    pub mappings: Vec<Mapping>,
    /// Each distinct frame.
    pub frames: Vec<Frame>,
    /// Each distinct stack.
    pub stacks: Vec<Stack>,
    /// Each distinct thread and name.
    pub threads: Vec<Thread>,
    /// For each of `threads`, the labels of the thread and its process, such as its host and
    /// cgroup. Threads past the end of this list have none.
    pub thread_labels: Vec<Labels>,
    /// The labels of samples.
    pub label_sets: LabelSets,
    /// The samples.
    pub samples: Vec<Sample>,
    /// When the samples' values in the default measure arose, in time order. It is empty, or the
    /// moments of each sample add up to its value.
    pub timeline: Vec<Moment>,
    /// Of a query. Each moment then stands for the whole interval that begins at its time.
    pub intervals: Option<Intervals>,
    /// Of a whole recording of the heap.
    pub heap_history: Option<HeapHistory>,
    /// The text of some source lines, by file and line. No file format keeps it, but the HTML page
    /// shows it.
    pub sources: BTreeMap<(String, u32), String>,
    /// In a comparison, what `samples` are compared with.
    pub baseline: Option<Baseline>,
}

impl Default for Profile {
    /// An empty profile, whose one measure is [`Measure::samples`].
    fn default() -> Self {
        Self {
            title: String::new(),
            title_is_safe: false,
            start: None,
            duration: Duration::ZERO,
            ran_to_end: false,
            failure: None,
            measures: vec![Measure::samples()],
            default_measure: MeasureId(0),
            period: Duration::ZERO,
            heap_interval: 0,
            caveats: Vec::new(),
            lost: 0,
            mappings: Vec::new(),
            frames: Vec::new(),
            stacks: Vec::new(),
            threads: Vec::new(),
            thread_labels: Vec::new(),
            label_sets: LabelSets::default(),
            samples: Vec::new(),
            timeline: Vec::new(),
            intervals: None,
            heap_history: None,
            sources: BTreeMap::new(),
            baseline: None,
        }
    }
}

impl Profile {
    /// The mapping with this id.
    pub fn mapping(&self, id: MappingId) -> &Mapping {
        &self.mappings[id.index()]
    }

    /// The frame with this id.
    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }

    /// The stack with this id.
    pub fn stack(&self, id: StackId) -> &Stack {
        &self.stacks[id.index()]
    }

    /// The thread with this id.
    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.index()]
    }

    /// The labels of a thread and its process.
    pub fn labels_of_thread(&self, id: ThreadId) -> &Labels {
        let none = &self.label_sets[LabelSetId::EMPTY];
        self.thread_labels.get(id.index()).unwrap_or(none)
    }

    /// The default measure.
    pub fn measure(&self) -> &Measure {
        &self.measures[self.default_measure.index()]
    }

    /// The first measure that has this name.
    pub fn measure_named(&self, name: &str) -> Option<MeasureId> {
        let index = self.measures.iter().position(|each| each.name == name)?;
        Some(MeasureId(index as u32))
    }

    /// A sample's value in the default measure.
    pub fn value(&self, sample: &Sample) -> u64 {
        sample.values[self.default_measure.index()]
    }

    /// The sum of the samples' values in the default measure.
    pub fn total(&self) -> u64 {
        self.total_of(self.default_measure)
    }

    /// The sum of their values in any measure.
    pub fn total_of(&self, measure: MeasureId) -> u64 {
        let values = self
            .samples
            .iter()
            .map(|sample| sample.values[measure.index()]);
        values.fold(0, u64::saturating_add)
    }

    /// Whether a sample's labels say that its thread was off the CPU.
    pub fn is_waiting(&self, sample: &Sample) -> bool {
        let state = self.label_sets[sample.labels].get(STATE_LABEL);
        state.is_some_and(|state| state == WAITING)
    }

    /// The period, if the default measure is samples of CPU time.
    pub fn cpu_period(&self) -> Option<Duration> {
        if self.measure().is_samples() && !self.period.is_zero() {
            Some(self.period)
        } else {
            None
        }
    }

    /// The seconds that a value of 1 in the default measure stands for, if it stands for a time.
    pub fn seconds_per_count(&self) -> Option<f64> {
        match self.cpu_period() {
            Some(period) => Some(period.as_secs_f64()),
            None => self.measure().seconds(),
        }
    }

    /// Whether it is of a command that nothing stopped, even if the command crashed.
    pub fn ended_by_itself(&self) -> bool {
        self.ran_to_end || self.failure.is_some()
    }

    /// Whether the profile has files to be named later, and none of them has been. The kernel's
    /// frames do not count: they can only be named while recording.
    pub fn awaits_names(&self) -> bool {
        let is_hashed = |mapping: &Mapping| mapping.code_hash.is_some();
        let is_named_in_hashed_file =
            |frame: &Frame| !frame.lines.is_empty() && is_hashed(self.mapping(frame.mapping));
        self.mappings.iter().any(is_hashed) && !self.frames.iter().any(is_named_in_hashed_file)
    }
}
