//! Two profiles side by side, matched by the names of their functions.

mod merge;
mod names;
pub(crate) mod noise;

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::display::labels_of;
use crate::nearness::{self, Nearness};
use crate::{Baseline, Error, Frame, FrameId, FrameKind, Measure, Profile, Sample};
use merge::{Merger, shared_name};
use noise::{Cost, Side};

/// What is made equal before two profiles are compared. Their sampling periods and units always
/// are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Normalization {
    /// Their durations, so that costs per second are compared.
    Duration,
    /// Their totals, so that shares are compared.
    Total,
    /// Nothing else: for two runs of the same work.
    None,
}

impl Normalization {
    /// The way to compare two profiles when the user names none.
    pub fn suited_to(before: &Profile, after: &Profile) -> Self {
        if worth(before, after).is_none() {
            Self::Total
        } else if before.ended_by_itself() && after.ended_by_itself() {
            Self::None
        } else if before.duration.is_zero() || after.duration.is_zero() {
            // Shares would hide a program that has become slower all over.
            Self::None
        } else {
            Self::Duration
        }
    }
}

/// How a later profile differs from an earlier one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The later profile, with the earlier one as its baseline. It has one thread, and no timeline
    /// or line numbers.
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

/// One function on both sides, in the later profile's counts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change {
    /// Its name, already [`printable`](crate::printable).
    pub name: String,
    /// Whether it is the kernel's.
    pub kernel: bool,
    /// Its earlier self count, scaled.
    pub before: f64,
    /// Its later self count.
    pub after: f64,
    /// The growth of its total count.
    pub total_growth: f64,
    /// Whether its self cost has changed by more than noise.
    pub is_beyond_noise: bool,
    /// It has no symbol, and is named by its file.
    pub is_nameless: bool,
    /// Its hottest line in the later profile.
    pub line: Option<(String, u32)>,
}

impl Change {
    /// The growth of its self count, negative for a fall.
    pub fn growth(&self) -> f64 {
        Cost {
            before: self.before,
            after: self.after,
            variance: 0.0,
        }
        .growth()
    }
}

impl Comparison {
    /// Fails if the two measure unlike things, or if either has no samples.
    pub fn new(
        before: &Profile,
        after: &Profile,
        normalization: Normalization,
    ) -> Result<Self, Error> {
        let (scale, normalization) = scale(before, after, normalization)?;
        let mut merger = Merger::new(before, after);
        let later = merger.add(after);
        let earlier = merger.add(before);

        let (earlier_side, later_side) = Side::pair(before, after, scale);
        let mut variances = later_side.variances(later.samples.len(), |index| later.places[index]);
        variances
            .extend(earlier_side.variances(earlier.samples.len(), |index| earlier.places[index]));
        let total = Cost {
            before: before.total() as f64 * scale,
            after: after.total() as f64,
            variance: earlier_side.variances(1, |_| 0)[0] + later_side.variances(1, |_| 0)[0],
        };

        let baseline = Baseline {
            title: before.title.clone(),
            samples: earlier.samples,
            scale,
            variances,
            total_variance: total.variance,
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
            baseline: Some(baseline),
            ..merger.profile
        };
        let mut changes = changes(&profile, &total, &merger.nameless);
        add_hottest_lines(&mut changes, after);
        let (growth, noise) = (total.growth(), total.margin(&total));
        Ok(Self {
            profile,
            normalization,
            earlier_total: total.before,
            growth,
            noise,
            changes,
        })
    }

    /// A count as a percentage of the earlier total.
    pub fn percent(&self, count: f64) -> f64 {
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
    /// the earlier total. With [unmatched code](Self::unmatched_code), one that is new may only
    /// have moved, and is left to the total.
    pub fn functions_over(&self, threshold: f64) -> Vec<&Change> {
        let may_have_moved = self.unmatched_code().is_some();
        let is_over =
            |change: &&Change| change.is_beyond_noise && self.percent(change.growth()) > threshold;
        self.changes
            .iter()
            .filter(is_over)
            .filter(|change| change.before > 0.0 || !may_have_moved)
            .collect()
    }
}

impl Profile {
    /// Each sample with its cost: this profile's, and then its baseline's if it has one.
    pub(crate) fn costs(&self) -> impl Iterator<Item = (&Sample, Cost)> {
        let (earlier, scale, variances) = match &self.baseline {
            Some(baseline) => (
                &baseline.samples[..],
                baseline.scale,
                &baseline.variances[..],
            ),
            None => (&[][..], 0.0, &[][..]),
        };
        self.samples
            .iter()
            .chain(earlier)
            .enumerate()
            .map(move |(index, sample)| {
                let (count, variance) = (
                    self.value(sample) as f64,
                    variances.get(index).copied().unwrap_or(0.0),
                );
                if index < self.samples.len() {
                    (
                        sample,
                        Cost {
                            before: 0.0,
                            after: count,
                            variance,
                        },
                    )
                } else {
                    (
                        sample,
                        Cost {
                            before: count * scale,
                            after: 0.0,
                            variance,
                        },
                    )
                }
            })
    }

    /// The totals of a comparison.
    pub(crate) fn total_cost(&self) -> Option<Cost> {
        let baseline = self.baseline.as_ref()?;
        let earlier: u64 = baseline
            .samples
            .iter()
            .map(|sample| self.value(sample))
            .sum();
        let before = earlier as f64 * baseline.scale;
        Some(Cost {
            before,
            after: self.total() as f64,
            variance: baseline.total_variance,
        })
    }
}

/// What an earlier count is worth in later ones. It is unknown if only one side has a period.
fn worth(before: &Profile, after: &Profile) -> Option<f64> {
    match (before.seconds_per_count(), after.seconds_per_count()) {
        (Some(earlier), Some(later)) => Some(earlier / later),
        (None, None) => Some(after.measure().parts() as f64 / before.measure().parts() as f64),
        _ => None,
    }
}

fn scale(
    before: &Profile,
    after: &Profile,
    wanted: Normalization,
) -> Result<(f64, Normalization), Error> {
    let in_words = |measure: &Measure| {
        if measure.is_samples() {
            "samples".into()
        } else {
            crate::printable(&format!("{:.40} ({:.40})", measure.name, measure.unit)).into_owned()
        }
    };
    let is_cpu = |measure: &Measure| {
        measure.is_samples()
            || measure.name == "samples" && measure.parts() > 1
            || measure.name == "cpu" && measure.seconds().is_some()
    };
    let seconds = before.seconds_per_count().zip(after.seconds_per_count());
    let (earlier, later) = (before.measure(), after.measure());
    if !(earlier == later
        || is_cpu(earlier) && is_cpu(later)
        || earlier.name == later.name && seconds.is_some())
    {
        let [earlier, later] = [earlier, later].map(in_words);
        return Err(Error::Incomparable(format!(
            "the first measures {earlier} and the second {later}"
        )));
    }
    if let Some((_, side)) = [(before, "first"), (after, "second")]
        .iter()
        .find(|(profile, _)| profile.total() == 0)
    {
        return Err(Error::Incomparable(format!("the {side} has no samples")));
    }

    let has_durations = before.duration.min(after.duration) > Duration::ZERO;
    Ok(match (wanted, worth(before, after)) {
        (Normalization::Duration, Some(worth)) if has_durations => (
            worth * after.duration.div_duration_f64(before.duration),
            wanted,
        ),
        (Normalization::None, worth) => (worth.unwrap_or(1.0), wanted),
        _ => (
            after.total() as f64 / before.total() as f64,
            Normalization::Total,
        ),
    })
}

/// `merged` has one frame for each function.
fn changes(merged: &Profile, whole: &Cost, nameless: &FxHashSet<FrameId>) -> Vec<Change> {
    let nearness_of = |frame: &Frame| Nearness::of(merged, frame, frame.lines.first());
    let nearness: Vec<_> = merged.frames.iter().map(nearness_of).collect();
    let mut own = vec![Cost::default(); merged.frames.len()];
    let mut total = own.clone();
    // A recursive function counts once for each sample.
    let mut last_sample = vec![None; merged.frames.len()];
    for (index, (sample, cost)) in merged.costs().enumerate() {
        let frames = merged.stacks[sample.stack.0 as usize]
            .frames
            .iter()
            .map(|&FrameId(id)| id as usize);
        if let Some(frame) =
            nearness::charged(merged, sample, frames.clone(), |&frame| nearness[frame])
        {
            own[frame] += cost;
        }
        for frame in frames {
            if last_sample[frame].replace(index) != Some(index) {
                total[frame] += cost;
            }
        }
    }

    let mut changes = Vec::new();
    for (index, frame) in merged
        .frames
        .iter()
        .enumerate()
        .filter(|&(index, _)| last_sample[index].is_some())
    {
        changes.extend(labels_of(merged, frame).map(|label| Change {
            name: label.name,
            kernel: label.kind == Some(FrameKind::Kernel),
            before: own[index].before,
            after: own[index].after,
            total_growth: total[index].growth(),
            is_beyond_noise: own[index].is_beyond_noise(whole),
            is_nameless: nameless.contains(&FrameId(index as u32)),
            line: None,
        }));
    }
    changes.sort_by(|a, b| {
        b.growth()
            .total_cmp(&a.growth())
            .then_with(|| (&a.name, a.kernel).cmp(&(&b.name, b.kernel)))
    });
    changes
}

fn add_hottest_lines(changes: &mut [Change], after: &Profile) {
    // Of the copies that a compiler has made of a function, the hottest comes first.
    let mut lines = FxHashMap::default();
    for hot in after.hottest(usize::MAX) {
        let name = shared_name(&hot.name, hot.file.as_deref()).to_owned();
        lines.entry((name, hot.kernel)).or_insert(hot.line);
    }
    for change in changes {
        change.line = lines
            .remove(&(change.name.clone(), change.kernel))
            .flatten();
    }
}
