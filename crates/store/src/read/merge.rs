//! Merges the intervals of a query into one profile.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use unspool_profile::{
    FrameId, Intervals, LabelSetId, Labels, Measure, Moment, Profile, Sample, StackId, Thread,
    ThreadId,
};

use super::scaler::Scaler;
use super::scan::{Detail, Group, Interval, Scan};
use super::survey::Survey;
use crate::clock::from_microseconds;
use crate::error::{Error, Result};
use crate::load;
use crate::query::THREAD;

/// A profile with more moments than this, or with more CPU samples, has no timeline.
const MAX_MOMENTS: usize = 2_000_000;
/// Labels that each have few enough values can still combine in too many ways. Once a profile has
/// this many sets, the samples that would add another have no labels.
const MAX_LABEL_SETS: usize = 100_000;

/// The pid or tid of a [`Thread`] that is not known.
const UNKNOWN_ID: u32 = 0;

/// The answer to [`Reader::profile`](crate::Reader::profile).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Merged {
    /// It has the query's measure alone. Its duration is the time that was sampled. Its period is
    /// the shortest in that time, and the counts of intervals with a longer one are scaled up.
    ///
    /// The store keeps no tids, so no thread has one. With very many processes, neither do threads
    /// have pids.
    pub profile: Profile,
    /// The frames whose names have not been looked up.
    pub unnamed: Vec<FrameId>,
    /// The labels that had too many values, and were left out of some samples or all. A query can
    /// still select by them.
    pub omitted_labels: BTreeSet<String>,
}

pub(super) fn run(scan: Scan<'_>) -> Result<Merged> {
    let mut scan = scan.for_sum();
    let survey = Survey::of(&mut scan)?;
    let mut merger = Merger::new(&survey, scan.query.measure.clone());
    scan.run(Detail::Stacks, |interval| merger.add_interval(interval))?;
    let stack_ids = merger.make_samples();

    let snapshot = scan.snapshot;
    let stacks = load::stacks(&snapshot.transaction, &stack_ids)?;
    let frames = load::frames(&snapshot.transaction, snapshot.version, &stacks.frame_ids)?;
    let mut omitted_labels = merger.too_varied;
    omitted_labels.extend(merger.past_the_limit);
    Ok(Merged {
        profile: Profile {
            intervals: Intervals::of(&merger.intervals),
            stacks: stacks.stacks,
            frames: frames.table.frames,
            mappings: frames.table.mappings,
            ..merger.profile
        },
        unnamed: frames.unnamed,
        omitted_labels,
    })
}

/// What makes a thread of the profile.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ThreadKey {
    /// An id in the store.
    label_set: u64,
    /// `None` if processes are merged.
    pid: Option<u32>,
}

/// The values of one thread under one set of labels, by the ids in the store of its stacks.
struct Sums {
    thread: ThreadId,
    labels: LabelSetId,
    by_stack: FxHashMap<u64, u64>,
    /// Pairs of stack and value that are not yet in `by_stack`. The maps of all threads together do
    /// not fit the processor's caches, so each is updated seldom, and with many values at once.
    pending: Vec<(u64, u64)>,
}

impl Sums {
    fn add(&mut self, stack: u64, value: u64) {
        self.pending.push((stack, value));
        if self.pending.len() > 4 * self.by_stack.len() {
            self.add_pending();
        }
    }

    fn add_pending(&mut self) {
        for (stack, value) in self.pending.drain(..) {
            let sum = self.by_stack.entry(stack).or_default();
            *sum = sum.saturating_add(value);
        }
    }
}

/// A [`Moment`] from before its sample has an index.
struct EarlyMoment {
    time: u64,
    /// An index into [`Merger::sums`].
    sums: u32,
    stack: u64,
    value: u64,
}

struct Merger {
    profile: Profile,
    /// In microseconds.
    start: i64,
    /// The times of each so far, from `start`.
    intervals: Vec<Range<u64>>,
    merges_processes: bool,
    /// The labels that the survey has found to have too many values.
    too_varied: BTreeSet<String>,
    /// The hashes of the sets of labels that the profile has.
    label_sets: FxHashSet<u64>,
    /// The labels of the samples that came after [`MAX_LABEL_SETS`] was reached.
    past_the_limit: BTreeSet<String>,
    threads: FxHashMap<ThreadKey, ThreadId>,
    sums: Vec<Sums>,
    index_of_sums: FxHashMap<(ThreadKey, LabelSetId), u32>,
    /// `None` if there is to be no timeline.
    moments: Option<Vec<EarlyMoment>>,
    /// The sum of all values so far.
    total: u128,
}

impl Merger {
    fn new(survey: &Survey, measure: Measure) -> Self {
        let start = survey.times.as_ref().map(|times| times.start);
        let mut moments = Some(Vec::new());
        if measure.is_samples() && survey.total > MAX_MOMENTS as u64 {
            moments = None;
        }
        Self {
            profile: Profile {
                start: start.map(from_microseconds),
                duration: Duration::from_micros(survey.covered.max(0) as u64),
                measures: vec![measure],
                period: Duration::from_nanos(survey.shortest_period.unwrap_or(0)),
                lost: survey.lost,
                ..Profile::default()
            },
            start: start.unwrap_or(0),
            intervals: Vec::new(),
            merges_processes: survey.has_too_many_threads(),
            too_varied: survey.labels_with_too_many_values(),
            label_sets: FxHashSet::default(),
            past_the_limit: BTreeSet::new(),
            threads: FxHashMap::default(),
            sums: Vec::new(),
            index_of_sums: FxHashMap::default(),
            moments,
            total: 0,
        }
    }

    fn add_interval(&mut self, interval: &Interval<'_>) -> Result<()> {
        let Range { start, end } = interval.times;
        self.intervals
            .push((start - self.start) as u64..(end - self.start) as u64);
        for group in &interval.groups {
            self.add_group(interval, group)?;
        }
        if let Some(moments) = &self.moments
            && moments.len() > MAX_MOMENTS
        {
            self.moments = None;
        }
        // Callers add up a profile's values without checking for overflow. Only a damaged store
        // could have a total this large.
        if self.total > u64::MAX.into() {
            return Err(Error::Damaged("its values overflow".into()));
        }
        Ok(())
    }

    fn add_group(&mut self, interval: &Interval<'_>, group: &Group<'_>) -> Result<()> {
        let time = (interval.times.start - self.start) as u64;
        let index = self.sums_for(group);
        let sums = &mut self.sums[index as usize];
        let mut scaler = Scaler::new(interval.period, self.profile.period.as_nanos() as u64);
        group.stacks.each_stack(|stack, value| {
            let value = scaler.scale(value);
            self.total += u128::from(value);
            sums.add(stack, value);
            if let Some(moments) = &mut self.moments {
                moments.push(EarlyMoment {
                    time,
                    sums: index,
                    stack,
                    value,
                });
            }
        })
    }

    /// The index in `self.sums` that a group's values go to.
    fn sums_for(&mut self, group: &Group<'_>) -> u32 {
        let key = ThreadKey {
            label_set: group.total.label_set,
            pid: if self.merges_processes {
                None
            } else {
                Some(group.total.pid)
            },
        };
        let labels = self.sample_labels(group);
        if let Some(&index) = self.index_of_sums.get(&(key, labels)) {
            return index;
        }
        let thread = self.thread(key, &group.thread_labels);
        let index = self.sums.len() as u32;
        self.sums.push(Sums {
            thread,
            labels,
            by_stack: FxHashMap::default(),
            pending: Vec::new(),
        });
        self.index_of_sums.insert((key, labels), index);
        index
    }

    fn thread(&mut self, key: ThreadKey, stored_labels: &Labels) -> ThreadId {
        if let Some(&id) = self.threads.get(&key) {
            return id;
        }
        let id = ThreadId(self.profile.threads.len() as u32);
        let mut labels = stored_labels.clone();
        self.profile.threads.push(Thread {
            pid: key.pid.unwrap_or(UNKNOWN_ID),
            tid: UNKNOWN_ID,
            name: labels.remove(THREAD).unwrap_or_default(),
        });
        self.profile.thread_labels.push(labels);
        self.threads.insert(key, id);
        id
    }

    fn sample_labels(&mut self, group: &Group<'_>) -> LabelSetId {
        if group.sample_labels.is_empty() {
            return LabelSetId::EMPTY;
        }
        let mut labels = Labels::new();
        for label in &group.sample_labels {
            if !self.too_varied.contains(label.name) {
                labels.insert(label.name.into(), label.value.into());
            }
        }
        let hash = FxBuildHasher.hash_one(&labels);
        if self.label_sets.len() >= MAX_LABEL_SETS && !self.label_sets.contains(&hash) {
            self.past_the_limit.extend(labels.into_keys());
            return LabelSetId::EMPTY;
        }
        self.label_sets.insert(hash);
        self.profile.label_sets.intern(labels)
    }

    /// Gives the profile its samples and its timeline, and returns the id in the store of each of
    /// its stacks.
    fn make_samples(&mut self) -> Vec<u64> {
        struct Entry {
            stack: u64,
            sums: u32,
            value: u64,
        }

        let mut entries = Vec::new();
        for (index, sums) in (0..).zip(&mut self.sums) {
            sums.add_pending();
            sums.pending = Vec::new();
            for (stack, value) in std::mem::take(&mut sums.by_stack) {
                entries.push(Entry {
                    stack,
                    sums: index,
                    value,
                });
            }
        }
        entries.sort_unstable_by_key(|entry| (entry.stack, entry.sums));

        let mut stack_ids = Vec::new();
        for entry in &entries {
            if stack_ids.last() != Some(&entry.stack) {
                stack_ids.push(entry.stack);
            }
            let stack = StackId(stack_ids.len() as u32 - 1);
            let Sums { thread, labels, .. } = self.sums[entry.sums as usize];
            self.profile.samples.push(Sample {
                labels,
                ..Sample::new(thread, stack, entry.value)
            });
        }

        if let Some(moments) = self.moments.take() {
            let mut samples = FxHashMap::default();
            for (index, entry) in (0..).zip(&entries) {
                samples.insert((entry.stack, entry.sums), index);
            }
            for early in moments {
                self.profile.timeline.push(Moment {
                    time: early.time,
                    sample: samples[&(early.stack, early.sums)],
                    count: early.value,
                });
            }
            self.profile.timeline.sort_by_key(|moment| moment.time);
        }
        stack_ids
    }
}
