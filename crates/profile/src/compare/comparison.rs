//! The comparison as a whole, and the questions that a gate in CI asks of it.

use super::changes::{Change, add_hottest_lines, changes};
use super::cost::Cost;
use super::merge::Merger;
use super::noise::{Side, coarser_resolution};
use super::scale::{Normalization, Scale};
use crate::{Baseline, Error, Profile};

/// How a later profile differs from an earlier one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The later profile, with the earlier one as its baseline. It has one measure and one thread,
    /// and no timeline or line numbers. Its samples have `state`, and each label of which both sides
    /// have some value.
    pub profile: Profile,
    /// What was asked for, or [`Normalization::Total`] if a side lacks a duration or a period that
    /// that needs.
    pub normalization: Normalization,
    /// The earlier profile's total, scaled like the counts in `changes`.
    pub earlier_total: f64,
    /// The growth of the total, negative for a fall.
    pub growth: f64,
    /// The largest growth or fall of the total that could be noise.
    pub noise: f64,
    /// Every function, by falling growth of its self count.
    pub changes: Vec<Change>,
}

impl Comparison {
    /// Compares the two default measures. Fails if they are of unlike things, or if either profile
    /// has no samples.
    pub fn new(
        before: &Profile,
        after: &Profile,
        normalization: Normalization,
    ) -> Result<Self, Error> {
        let scale = Scale::between(before, after, normalization)?;
        let mut merger = Merger::new(before, after);
        let later = merger.add(after);
        let earlier = merger.add(before);

        let resolution = coarser_resolution(before, after, scale.factor);
        let earlier_side = Side {
            profile: before,
            scale: scale.factor,
            resolution,
        };
        let later_side = Side {
            profile: after,
            scale: 1.0,
            resolution,
        };
        let variances = [
            later_side.variances(later.samples.len(), |index| later.new_indices[index]),
            earlier_side.variances(earlier.samples.len(), |index| earlier.new_indices[index]),
        ];
        let total = Cost {
            before: before.total() as f64 * scale.factor,
            after: after.total() as f64,
            variance: earlier_side.total_variance() + later_side.total_variance(),
        };

        let profile = Profile {
            title: after.title.clone(),
            title_is_safe: before.title_is_safe && after.title_is_safe,
            start: after.start,
            duration: after.duration,
            measures: vec![after.measure().clone()],
            period: after.cpu_period().unwrap_or_default(),
            lost: after.lost,
            samples: later.samples,
            baseline: Some(Baseline {
                title: before.title.clone(),
                samples: earlier.samples,
                scale: scale.factor,
                variances: variances.concat(),
                total_variance: total.variance,
            }),
            ..merger.profile
        };
        let mut changes = changes(&profile, &total, &merger.nameless);
        add_hottest_lines(&mut changes, after);
        Ok(Self {
            profile,
            normalization: scale.normalization,
            earlier_total: total.before,
            growth: total.growth(),
            noise: total.margin(&total),
            changes,
        })
    }

    /// A count as a percentage of the earlier total, or of the later one if nothing was in use before.
    pub fn percent(&self, count: f64) -> f64 {
        if self.earlier_total == 0.0 {
            return 100.0 * count / self.profile.total().max(1) as f64;
        }
        100.0 * count / self.earlier_total
    }

    /// Whether the total has grown beyond noise, and by more than this percentage.
    pub fn is_total_over(&self, threshold: f64) -> bool {
        self.growth > self.noise && self.percent(self.growth) > threshold
    }

    /// Costly code without symbols that only one side has. It may be the other side's, renamed or
    /// stripped.
    pub fn unmatched_code(&self) -> Option<&Change> {
        let is_one_sided = |change: &Change| change.before == 0.0 || change.after == 0.0;
        self.changes
            .iter()
            .find(|change| change.is_nameless && change.is_beyond_noise && is_one_sided(change))
    }

    /// The functions whose self cost has grown beyond noise, and by more than this percentage of
    /// the earlier total.
    ///
    /// If there is [unmatched code](Self::unmatched_code), a function that seems new may only have
    /// gained a name. It is then left out, and counts only towards the total.
    pub fn functions_over(&self, threshold: f64) -> Vec<&Change> {
        let has_unmatched_code = self.unmatched_code().is_some();
        let mut over = Vec::new();
        for change in &self.changes {
            let is_over = change.is_beyond_noise && self.percent(change.growth()) > threshold;
            let may_be_renamed = has_unmatched_code && change.before == 0.0;
            if is_over && !may_be_renamed {
                over.push(change);
            }
        }
        over
    }
}
