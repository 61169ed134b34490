//! The cost of something on both sides of a comparison, and whether the two differ by more than two
//! runs of one program would.
//!
//! `Noise` in `viewer/noise.js` makes the same test for the parts of a profile that the page adds
//! up.

use crate::{Profile, Sample};

/// The chance that some function seems to have grown when none has. The total is tested apart, with
/// the same chance again.
pub(crate) const FALSE_ALARMS: f64 = 0.01;
/// The standard deviation of a whole run's speed, which varies with clock rates, memory layout and
/// other load on the machine. No length of recording averages it out.
pub(crate) const RUN_TO_RUN: f64 = 0.015;

/// The cost of some part of two profiles, in the later one's units.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cost {
    /// On the earlier side, scaled.
    pub(crate) before: f64,
    /// On the later side.
    pub(crate) after: f64,
    /// The variance of `after - before`, as `noise.rs` estimates it. It adds up like the costs.
    pub(crate) variance: f64,
}

impl Cost {
    /// Negative for a fall.
    pub(crate) fn growth(&self) -> f64 {
        // Scaling rounds, and must not make equal values differ.
        let growth = self.after - self.before;
        if growth.abs() <= self.after * 1e-12 {
            0.0
        } else {
            growth
        }
    }

    /// The largest growth or fall that could be noise, for this part of `whole`.
    pub(super) fn margin(&self, whole: &Self) -> f64 {
        // Thousands of functions are tested at once, so they divide the chance of a false alarm
        // among them, each by its share of the samples (the weighted Bonferroni correction).
        if self.before + self.after == 0.0 {
            return 0.0;
        }
        let share = (self.before + self.after) / (whole.before + whole.after);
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

/// The z that a standard normal variable exceeds with at most this chance. It solves Mills's bound,
/// chance = φ(z) / z, by iteration.
fn standard_deviations(chance: f64) -> f64 {
    let mut z = 3.0;
    for _ in 0..4 {
        z = (-2.0 * (chance * z * std::f64::consts::TAU.sqrt()).ln()).sqrt();
    }
    z
}

/// Each sample with its cost: first the profile's own, and then its baseline's if it has one.
pub(crate) fn samples_with_costs(profile: &Profile) -> impl Iterator<Item = (&Sample, Cost)> {
    let earlier = profile.baseline.iter().flat_map(|it| &it.samples);
    let all = profile.samples.iter().chain(earlier).enumerate();
    all.map(|(index, sample)| (sample, cost_of(profile, index, sample)))
}

/// `index` counts through the profile's samples and on through its baseline's.
fn cost_of(profile: &Profile, index: usize, sample: &Sample) -> Cost {
    let value = profile.value(sample) as f64;
    let mut cost = Cost::default();
    if index < profile.samples.len() {
        cost.after = value;
    }
    if let Some(baseline) = &profile.baseline {
        cost.variance = baseline.variances.get(index).copied().unwrap_or(0.0);
        if index >= profile.samples.len() {
            cost.before = value * baseline.scale;
        }
    }
    cost
}

/// The totals of a profile that has a baseline.
pub(crate) fn total_cost(profile: &Profile) -> Option<Cost> {
    let baseline = profile.baseline.as_ref()?;
    let earlier: u64 = baseline.samples.iter().map(|it| profile.value(it)).sum();
    Some(Cost {
        before: earlier as f64 * baseline.scale,
        after: profile.total() as f64,
        variance: baseline.total_variance,
    })
}
