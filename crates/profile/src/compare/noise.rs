//! Estimates how much the values of a profile would vary if the same program were recorded again.
//!
//! The estimate is a variance for each group of samples. `cost.rs` tests a change against it.

use rustc_hash::FxHashMap;

use crate::{Measure, MeasureId, Profile, ThreadId};

/// The variance, in s² for each second, that brief changes of the machine's speed add to a time. A
/// higher sampling rate does not lessen it.
const JITTER: f64 = 0.25e-3;
/// The variance of a number of samples grows by this when a thread pauses in an unbroken stretch of
/// them. The pause's two ends each fall anywhere in a period, which gives 1/6. This is twice that,
/// to allow for pauses that were too short to see.
const PAUSE: f64 = 1.0 / 3.0;
/// Waits are measured, not sampled, but are taken to vary as much as time that is sampled this many
/// seconds apart.
const WAIT_RESOLUTION: f64 = 1e-3;
/// If even a profile's lightest stacks have this many "samples", it really counts nanoseconds or
/// cycles, as folded text from perf often does.
const IMPLAUSIBLE_SAMPLES: u64 = 100_000;

/// One of the two profiles of a comparison.
pub(super) struct Side<'a> {
    pub(super) profile: &'a Profile,
    /// What its values are multiplied by.
    pub(super) scale: f64,
    /// From [`coarser_resolution`].
    pub(super) resolution: f64,
}

/// The weight of one observation on the side that has the heavier ones, in the later side's units.
///
/// Both sides use it, since a function that the coarser side has missed is as uncertain as one that
/// it has seen.
pub(super) fn coarser_resolution(before: &Profile, after: &Profile, scale: f64) -> f64 {
    f64::max(resolution(before) * scale, resolution(after))
}

impl Side<'_> {
    /// The variance of the sum of all samples.
    pub(super) fn total_variance(&self) -> f64 {
        self.variances(1, |_| 0).iter().sum()
    }

    /// The variance of the sum of each of so many `groups` of samples. `group_of` takes the index
    /// of a sample whose value is not zero.
    pub(super) fn variances(&self, groups: usize, group_of: impl Fn(usize) -> usize) -> Vec<f64> {
        let profile = self.profile;
        if let Some(space) = sampled_bytes(profile) {
            return self.variances_of_heap(space, groups, group_of);
        }
        let mut sums = vec![0; groups];
        for (index, sample) in profile.samples.iter().enumerate() {
            let value = profile.value(sample);
            if value > 0 {
                sums[group_of(index)] += value;
            }
        }
        let stretches = stretches(profile, groups, group_of);
        let jitter = profile
            .seconds_per_count()
            .map_or(0.0, |seconds| JITTER / seconds);

        let mut variances = Vec::with_capacity(groups);
        for (group, &sum) in sums.iter().enumerate() {
            // Without a timeline, every sample is taken to be independent: a Poisson count.
            let independent = stretches.as_ref().map_or(sum as f64, |all| all[group]);
            let from_sampling = independent * self.scale * self.resolution;
            let from_jitter = sum as f64 * jitter * self.scale.powi(2);
            variances.push(from_sampling.max(from_jitter));
        }
        variances
    }

    /// A block of `size` bytes is sampled with the chance `p = 1 − exp(−size / interval)`, so each of
    /// its bytes adds `size × (1 − p) / p` to the variance. That is the interval for a small block, and
    /// nothing for a large one. A stack's blocks are taken to be of their mean size.
    fn variances_of_heap(
        &self,
        space: MeasureId,
        groups: usize,
        group_of: impl Fn(usize) -> usize,
    ) -> Vec<f64> {
        let interval = self.profile.heap_interval as f64;
        let allocated = [Measure::ALLOC_SPACE, Measure::ALLOC_OBJECTS];
        let allocated = allocated.map(|name| self.profile.measure_named(name));
        let mut variances = vec![0.0; groups];
        for (index, sample) in self.profile.samples.iter().enumerate() {
            let value = self.profile.value(sample) as f64 * self.scale;
            let [bytes, blocks] = allocated.map(|id| id.map_or(0, |id| sample.values[id.index()]));
            let size = bytes.checked_div(blocks).unwrap_or(0).max(1) as f64;
            let per_byte = size / (size / interval).exp_m1();
            if value > 0.0 {
                let share = per_byte / sample.values[space.index()] as f64;
                variances[group_of(index)] += value * value * share.min(1.0);
            }
        }
        variances
    }
}

/// For a heap whose interval is known, the measure of the bytes that its default measure is about.
fn sampled_bytes(profile: &Profile) -> Option<MeasureId> {
    let measure = profile.measure();
    if profile.heap_interval == 0 || !measure.is_of_heap() {
        return None;
    }
    profile.measure_named(&measure.name.replace("_objects", "_space"))
}

/// A thread's latest moment.
struct LastMoment {
    group: usize,
    time: u64,
    /// It was not the first of its stretch.
    continued: bool,
}

/// For each group, the number of unbroken stretches that its samples form, or `None` if that cannot
/// be known.
///
/// A timer errs only at the ends of a stretch: a function that runs for 100 periods on end gets 99
/// to 101 samples, whereas one that runs for moments gets a Poisson count. So the number of
/// stretches estimates the variance.
fn stretches(
    profile: &Profile,
    groups: usize,
    group_of: impl Fn(usize) -> usize,
) -> Option<Vec<f64>> {
    let period = profile.cpu_period()?;
    if profile.timeline.is_empty() {
        return None;
    }
    let longest_gap = period.as_micros() as u64 * 3 / 2;
    let mut stretches = vec![0.0; groups];
    let mut last_by_thread = FxHashMap::<ThreadId, LastMoment>::default();
    for moment in &profile.timeline {
        let thread = profile.samples[moment.sample as usize].thread;
        let group = group_of(moment.sample as usize);
        let mut continued = false;
        let mut variance = moment.count as f64;
        // A moment that holds several samples has lost their order, so each of them counts.
        if let Some(last) = last_by_thread.get(&thread)
            && last.group == group
            && moment.count == 1
        {
            continued = moment.time.abs_diff(last.time) <= longest_gap;
            if continued {
                variance = 0.0;
            } else if last.continued {
                variance = PAUSE;
            }
        }
        stretches[group] += variance;
        let last = LastMoment {
            group,
            time: moment.time,
            continued,
        };
        last_by_thread.insert(thread, last);
    }
    Some(stretches)
}

/// The value that one observation adds to a profile, as far as the profile shows it.
fn resolution(profile: &Profile) -> f64 {
    let values = profile.samples.iter().map(|sample| profile.value(sample));
    let values: Vec<_> = values.filter(|&value| value > 0).collect();
    let lightest_stack = values.iter().copied().min().unwrap_or(1);
    if profile.measure().is_samples() {
        let is_weighted =
            profile.period.is_zero() && are_multiples_of_weight(&values, lightest_stack);
        return if is_weighted {
            lightest_stack as f64
        } else {
            1.0
        };
    }

    let of_running = if profile.timeline.is_empty() {
        // Where stacks are few, even the lightest holds many observations.
        lightest_stack.min(profile.total() / 100).max(1)
    } else {
        usual_running_moment(profile).unwrap_or(1)
    };
    let of_waits = match profile.measure().seconds() {
        Some(seconds) => WAIT_RESOLUTION / seconds,
        None => 0.0,
    };
    f64::max(of_running as f64, of_waits)
}

/// Whether values that are called samples look as if each true sample had added `weight`.
fn are_multiples_of_weight(values: &[u64], weight: u64) -> bool {
    let with_one_sample = values.iter().filter(|&&value| value == weight).count();
    weight >= IMPLAUSIBLE_SAMPLES
        && with_one_sample >= 3
        && with_one_sample < values.len()
        && values.iter().all(|value| value % weight == 0)
}

/// The median, since perf starts a counter at a period of 1 and raises that to meet its rate. A wait's value is
/// its length, which says nothing of how often the profile was sampled.
fn usual_running_moment(profile: &Profile) -> Option<u64> {
    let moments = profile.timeline.iter();
    let running = moments.filter(|it| !profile.is_waiting(&profile.samples[it.sample as usize]));
    let mut counts = Vec::from_iter(running.map(|moment| moment.count));
    counts.sort_unstable();
    counts.get(counts.len() / 2).copied()
}
