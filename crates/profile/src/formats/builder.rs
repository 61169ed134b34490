//! Puts a profile together from samples that come one by one, within the limits of every reader.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::input::{Budget, MOST_FRAMES};
use crate::numbering::Numbering;
use crate::{
    Code, Error, Frame, FrameId, LabelSetId, Labels, Line, Mapping, MappingId, Measure, MeasureId,
    Moment, Profile, Sample, Stack, StackId, Thread, ThreadId,
};

/// Keeps each mapping, frame, stack and thread once, and adds up the samples that are alike.
#[derive(Default)]
pub struct Builder {
    /// What describes the profile as a whole. Its tables are replaced at the end, but for its sets of
    /// labels.
    pub profile: Profile,
    measures: Numbering<Measure>,
    mappings: Numbering<Mapping>,
    frames: Numbering<Frame>,
    /// The frames that have nothing but their names.
    named: FxHashMap<(MappingId, Code, Vec<Line>), FrameId>,
    stacks: Numbering<Stack>,
    threads: Numbering<(Thread, Labels)>,
    samples: Numbering<Subject>,
    /// For each measure, the values of the first samples.
    values: Vec<Vec<u64>>,
    /// For each measure. Their times are by any clock.
    moments: Vec<Vec<Moment>>,
    budget: Budget,
}

/// What a value is of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are those of a `Sample`")]
pub struct Subject {
    pub thread: ThreadId,
    pub stack: StackId,
    pub labels: LabelSetId,
}

/// More than any tool records at once.
const MOST_MEASURES: usize = 64;

impl Builder {
    /// The first is the default, unless [`Builder::profile`] names another.
    pub fn measure(&mut self, measure: Measure) -> Result<MeasureId, Error> {
        let id = self.measures.number(measure);
        if self.measures.len() > MOST_MEASURES {
            return Err(Error::Unreadable(format!(
                "it has more than {MOST_MEASURES} events"
            )));
        }
        self.values.resize(self.measures.len(), Vec::new());
        self.moments.resize(self.measures.len(), Vec::new());
        Ok(MeasureId(id))
    }

    /// The id of a mapping.
    pub fn mapping(&mut self, mapping: Mapping) -> Result<MappingId, Error> {
        let bytes = mapping.path.len();
        number(&mut self.mappings, mapping, bytes, &mut self.budget).map(MappingId)
    }

    /// The id of a frame.
    pub fn frame(&mut self, frame: Frame) -> Result<FrameId, Error> {
        let size_of_line = |line: &Line| {
            size_of::<Line>() + line.function.len() + line.file.as_ref().map_or(0, String::len)
        };
        let bytes = 2 * frame.lines.iter().map(size_of_line).sum::<usize>();
        number(&mut self.frames, frame, bytes, &mut self.budget).map(FrameId)
    }

    /// The id of a frame whose address is not known. `path` is that of its file, if it is native.
    pub fn named_frame(
        &mut self,
        path: &str,
        code: Code,
        lines: Vec<Line>,
    ) -> Result<FrameId, Error> {
        let mapping = self.mapping(Mapping::unbounded(code.mapping_name().unwrap_or(path)))?;
        let key = (mapping, code, lines);
        if let Some(&id) = self.named.get(&key) {
            return Ok(id);
        }
        let address = self.frames.len() as u64;
        let id = self.frame(Frame::new(mapping, address, key.2.clone()).with_code(code))?;
        self.named.insert(key, id);
        Ok(id)
    }

    /// The id of a stack.
    pub fn stack(&mut self, stack: Stack) -> Result<StackId, Error> {
        let functions = stack
            .frames
            .iter()
            .map(|id| self.frames[id.0].lines.len().max(1));
        let depth: usize = functions.sum();
        if depth > MOST_FRAMES {
            return Err(Error::TooDeep(MOST_FRAMES));
        }
        number(&mut self.stacks, stack, 4 * depth, &mut self.budget).map(StackId)
    }

    /// Counts the work of putting together a stack of so many `frames`. A small file can stand for many
    /// that are vast and all alike.
    pub(super) fn spend_on_walk(&mut self, frames: usize) -> Result<(), Error> {
        self.budget.spend(4 * frames)
    }

    /// The id of a thread.
    pub fn thread(&mut self, thread: Thread, labels: Labels) -> Result<ThreadId, Error> {
        let bytes = thread.name.len();
        number(&mut self.threads, (thread, labels), bytes, &mut self.budget).map(ThreadId)
    }

    /// Adds to a sample. `time` is in microseconds. If any value of the default measure lacks one,
    /// the profile has no timeline.
    pub fn add(
        &mut self,
        subject: Subject,
        measure: MeasureId,
        count: u64,
        time: Option<u64>,
    ) -> Result<(), Error> {
        if count == 0 {
            return Ok(());
        }
        let bytes = 8 * self.values.len();
        let sample = number(&mut self.samples, subject, bytes, &mut self.budget)?;
        let values = &mut self.values[measure.index()];
        values.resize(values.len().max(sample as usize + 1), 0);
        values[sample as usize] = values[sample as usize].saturating_add(count);
        if let Some(time) = time {
            self.budget.spend(size_of::<Moment>())?;
            self.moments[measure.index()].push(Moment {
                time,
                sample,
                count,
            });
        }
        Ok(())
    }

    /// Samples of CPU time that all have one period are counted, as in a recording of our own.
    pub fn finish(self) -> Result<Profile, Error> {
        for values in &self.values {
            let total = values
                .iter()
                .try_fold(0i64, |sum, &value| sum.checked_add_unsigned(value));
            total.ok_or(Error::Damaged(
                "its values add up to more than 63 bits hold".into(),
            ))?;
        }
        let mut profile = self.profile;
        if self.measures.len() > 0 {
            profile.measures = self.measures.into_vec();
        }
        profile.mappings = self.mappings.into_vec();
        profile.frames = self.frames.into_vec();
        profile.stacks = self.stacks.into_vec();
        (profile.threads, profile.thread_labels) = self.threads.into_vec().into_iter().unzip();
        for (index, subject) in self.samples.iter().enumerate() {
            let values = self
                .values
                .iter()
                .map(|all| all.get(index).copied().unwrap_or(0));
            profile.samples.push(Sample {
                thread: subject.thread,
                stack: subject.stack,
                labels: subject.labels,
                values: values.collect(),
            });
        }
        let mut by_measure = self.moments.into_iter();
        let moments = by_measure.nth(profile.default_measure.index());
        let moments = moments.unwrap_or_default();
        let timed = moments
            .iter()
            .fold(0u64, |sum, moment| sum.saturating_add(moment.count));
        if timed == profile.total() {
            set_timeline(&mut profile, moments);
            count_equal_samples(&mut profile);
        }
        Ok(profile)
    }
}

pub(super) fn cpu_time() -> Measure {
    Measure::new("cpu", "nanoseconds")
}

/// Numbers `entry`, and if it is new spends on it and on its `bytes`.
fn number<T: std::hash::Hash + Eq>(
    table: &mut Numbering<T>,
    entry: T,
    bytes: usize,
    budget: &mut Budget,
) -> Result<u32, Error> {
    let known = table.len();
    let id = table.number(entry);
    if table.len() > known {
        budget.spend(Budget::ENTRY + bytes)?;
    }
    Ok(id)
}

fn set_timeline(profile: &mut Profile, mut moments: Vec<Moment>) {
    moments.sort_by_key(|moment| moment.time);
    let start = moments.first().map_or(0, |first| first.time);
    for moment in &mut moments {
        moment.time -= start;
    }
    if let Some(last) = moments.last()
        && profile.duration.is_zero()
    {
        let seconds = profile.seconds_per_count().unwrap_or(0.0) * last.count as f64;
        let length = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        profile.duration = Duration::from_micros(last.time).saturating_add(length);
    }
    profile.timeline = moments;
}

fn count_equal_samples(profile: &mut Profile) {
    let Some(period) = profile.timeline.first().map(|first| first.count) else {
        return;
    };
    if profile.measures != [cpu_time()] || profile.timeline.iter().any(|each| each.count != period)
    {
        return;
    }
    profile.measures = vec![Measure::samples()];
    profile.period = Duration::from_nanos(period);
    for sample in &mut profile.samples {
        sample.values[0] /= period;
    }
    for moment in &mut profile.timeline {
        moment.count = 1;
    }
}
