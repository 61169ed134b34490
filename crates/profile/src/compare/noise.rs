//! Whether a difference between two profiles is more than two runs of one program would show.
//!
//! Each sample of either side adds a variance, which sums like its count. `Noise` in
//! `viewer/noise.js` makes the same test for the parts of a profile that the page adds up.

use rustc_hash::FxHashMap;

use crate::Profile;

/// The chance that some function seems to have grown when none has. The total has the same chance
/// of its own.
pub(crate) const FALSE_ALARMS: f64 = 0.01;
/// The standard deviation of a whole run's speed, from clock rates, memory layout and neighbours.
/// No length of recording averages it out.
pub(crate) const RUN_TO_RUN: f64 = 0.015;
/// The variance, in s² for each second, that briefer changes of speed add to a time. A higher rate
/// does not lessen it.
const JITTER: f64 = 0.25e-3;
/// What a pause adds to the variance of a count, where samples follow each other closely before it.
/// Its two ends each fall anywhere in a period, which gives 1/6; this leaves room for pauses that
/// were too short to see.
const PAUSE: f64 = 1.0 / 3.0;
/// Waits are measured, not sampled, but are taken to vary as much as time that is sampled this many
/// seconds apart.
const WAIT_GRAIN: f64 = 1e-3;
/// A profile whose lightest stacks all have this many samples counts nanoseconds or cycles, as
/// perf's often do.
const IMPLAUSIBLE_SAMPLES: u64 = 100_000;

/// The cost of some part of two profiles, in the later one's counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cost {
    /// On the earlier side, scaled.
    pub(crate) before: f64,
    /// On the later side.
    pub(crate) after: f64,
    /// That of `after - before`, from sampling and from jitter.
    pub(crate) variance: f64,
}

impl Cost {
    /// Negative for a fall.
    pub(crate) fn growth(&self) -> f64 {
        // Scaling rounds, and must not make equal counts differ.
        let growth = self.after - self.before;
        if growth.abs() <= self.after * 1e-12 {
            0.0
        } else {
            growth
        }
    }

    /// The largest growth or fall that could be noise, for this part of `whole`.
    pub(crate) fn margin(&self, whole: &Self) -> f64 {
        // Thousands of functions are tested at once, so they divide the chance of a false alarm
        // among them, each by its share of the samples (the weighted Bonferroni correction).
        let share = (self.before + self.after) / (whole.before + whole.after);
        if share == 0.0 {
            return 0.0;
        }
        let variance =
            self.variance + RUN_TO_RUN.powi(2) * (self.before.powi(2) + self.after.powi(2));
        standard_deviations(FALSE_ALARMS * share) * variance.sqrt()
    }

    /// Whether it has grown or fallen by more than [`Cost::margin`].
    pub(crate) fn is_beyond_noise(&self, whole: &Self) -> bool {
        self.growth().abs() > self.margin(whole)
    }
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.before += other.before;
        self.after += other.after;
        self.variance += other.variance;
    }
}

/// The z that a normal variable exceeds with at most this chance. It solves Mills's bound, chance =
/// φ(z) / z.
fn standard_deviations(chance: f64) -> f64 {
    let mut z = 3.0;
    for _ in 0..4 {
        z = (-2.0 * (chance * z * std::f64::consts::TAU.sqrt()).ln()).sqrt();
    }
    z
}

/// One profile, as it counts in a comparison.
pub(super) struct Side<'a> {
    profile: &'a Profile,
    /// What its counts are multiplied by.
    scale: f64,
    /// The weight of one observation on the coarser side, in the later one's counts. A function
    /// that the coarser side has missed is as uncertain as one that it has seen, so both sides use
    /// it.
    grain: f64,
}

impl<'a> Side<'a> {
    /// The earlier side and the later one.
    pub(super) fn pair(before: &'a Profile, after: &'a Profile, scale: f64) -> (Self, Self) {
        let grain = f64::max(grain(before) * scale, grain(after));
        (
            Self {
                profile: before,
                scale,
                grain,
            },
            Self {
                profile: after,
                scale: 1.0,
                grain,
            },
        )
    }

    /// The variance of each of `groups` sums of samples. `group_of` takes an index into the
    /// profile's samples.
    pub(super) fn variances(&self, groups: usize, group_of: impl Fn(usize) -> usize) -> Vec<f64> {
        let mut counts = vec![0; groups];
        for (index, sample) in self
            .profile
            .samples
            .iter()
            .enumerate()
            .filter(|(_, sample)| self.profile.value(sample) > 0)
        {
            counts[group_of(index)] += self.profile.value(sample);
        }
        let independent = self
            .stretches(groups, group_of)
            .unwrap_or_else(|| counts.iter().map(|&count| count as f64).collect());
        let jitter = self
            .profile
            .seconds_per_count()
            .map_or(0.0, |seconds| JITTER / seconds);
        let variance = |(count, independent): (u64, f64)| {
            let sampling = independent * self.scale * self.grain;
            sampling.max(count as f64 * jitter * self.scale.powi(2))
        };
        counts.into_iter().zip(independent).map(variance).collect()
    }

    /// For each group, the number of unbroken stretches that its samples form, or `None` if that
    /// cannot be known.
    ///
    /// A timer errs only at the ends of a stretch: a function that runs for 100 periods on end gets
    /// 99 to 101 samples, whereas one that runs for moments gets a Poisson count. So the number of
    /// stretches estimates the variance.
    fn stretches(&self, groups: usize, group_of: impl Fn(usize) -> usize) -> Option<Vec<f64>> {
        let profile = self.profile;
        if !profile.measure().is_samples()
            || profile.period.is_zero()
            || profile.timeline.is_empty()
        {
            return None;
        }
        let longest_gap = profile.period.as_micros() as u64 * 3 / 2;
        let mut stretches = vec![0.0; groups];
        let mut last_of_thread = FxHashMap::<_, LastSample>::default();
        for moment in &profile.timeline {
            let (thread, group) = (
                profile.samples[moment.sample as usize].thread,
                group_of(moment.sample as usize),
            );
            // A moment of several samples has lost their order.
            let last = last_of_thread
                .get(&thread)
                .filter(|last| last.group == group && moment.count == 1);
            let goes_on = last.is_some_and(|last| moment.time.abs_diff(last.time) <= longest_gap);
            stretches[group] += match last {
                Some(_) if goes_on => 0.0,
                Some(last) if last.went_on => PAUSE,
                _ => moment.count as f64,
            };
            last_of_thread.insert(
                thread,
                LastSample {
                    group,
                    time: moment.time,
                    went_on: goes_on,
                },
            );
        }
        Some(stretches)
    }
}

/// A thread's latest sample.
struct LastSample {
    group: usize,
    time: u64,
    /// It was not the first of its stretch.
    went_on: bool,
}

/// The count that one observation adds to a profile, as far as the profile shows it.
fn grain(profile: &Profile) -> f64 {
    let counts = || {
        profile
            .samples
            .iter()
            .map(|sample| profile.value(sample))
            .filter(|&count| count > 0)
    };
    let lightest_stack = counts().min().unwrap_or(1);
    if profile.measure().is_samples() {
        let as_light = counts().filter(|&count| count == lightest_stack).count();
        let is_weighted = profile.period.is_zero()
            && lightest_stack >= IMPLAUSIBLE_SAMPLES
            && as_light >= 3
            && counts().any(|count| count > lightest_stack)
            && counts().all(|count| count % lightest_stack == 0);
        return if is_weighted {
            lightest_stack as f64
        } else {
            1.0
        };
    }
    let running = profile
        .timeline
        .iter()
        .filter(|moment| !profile.is_waiting(&profile.samples[moment.sample as usize]));
    let lightest = match running.map(|moment| moment.count).min() {
        Some(lightest_moment) => lightest_moment,
        None if profile.timeline.is_empty() => {
            // Where stacks are few, even the lightest holds many observations.
            lightest_stack.min(profile.total() / 100).max(1)
        }
        None => 1,
    };
    f64::max(
        lightest as f64,
        profile
            .measure()
            .seconds()
            .map_or(0.0, |seconds| WAIT_GRAIN / seconds),
    )
}
