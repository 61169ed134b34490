//! Two profiles side by side, matched by the names of their functions.

mod merge;
mod names;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Baseline, Error, Measure, Profile};
use merge::{Merger, shared_name};

/// What is made equal before two profiles are compared. Their sampling periods and units always are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Normalization {
    /// Their durations, so that costs per second are compared.
    #[default]
    Duration,
    /// Their totals, so that shares are compared.
    Total,
    /// Nothing else: for two runs of the same work.
    None,
}

/// How a later profile differs from an earlier one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The later profile, with the earlier one as its baseline. It has one thread, and no timeline or line numbers.
    pub profile: Profile,
    /// What was asked for, or [`Normalization::Total`] if a side lacks a duration or a period that that needs.
    pub normalization: Normalization,
    /// The earlier profile's total, scaled like the counts in `changes`.
    pub earlier_total: f64,
    /// Every function, by falling growth of its self count.
    pub changes: Vec<Change>,
}

/// One function on both sides, in the later profile's counts.
#[derive(Clone, Debug, Default, PartialEq)]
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
    /// Its hottest line in the later profile.
    pub line: Option<(String, u32)>,
}

impl Change {
    /// The growth of its self count, negative for a fall.
    pub fn growth(&self) -> f64 {
        difference(self.after, self.before)
    }
}

/// Scaling rounds, and must not make equal counts differ.
fn difference(after: f64, before: f64) -> f64 {
    if (after - before).abs() <= after * 1e-12 { 0.0 } else { after - before }
}

impl Comparison {
    /// Fails if the two measure unlike things, or if either has no samples.
    pub fn new(before: &Profile, after: &Profile, normalization: Normalization) -> Result<Self, Error> {
        let (scale, normalization) = scale(before, after, normalization)?;
        let mut merger = Merger::new(before, after);
        let (samples, earlier) = (merger.add(after), merger.add(before));
        let mut profile = Profile {
            title: after.title.clone(),
            start: after.start,
            duration: after.duration,
            measure: after.measure.clone(),
            period: after.period,
            lost: after.lost,
            samples,
            ..merger.profile
        };
        let baseline = Baseline { title: before.title.clone(), samples: earlier, scale };
        let changes = changes(&profile, &baseline, after);
        profile.baseline = Some(baseline);
        Ok(Self { profile, normalization, earlier_total: before.total() as f64 * scale, changes })
    }

    /// A count as a percentage of the earlier total.
    pub fn percent(&self, count: f64) -> f64 {
        100.0 * count / self.earlier_total
    }
}

fn scale(before: &Profile, after: &Profile, wanted: Normalization) -> Result<(f64, Normalization), Error> {
    let in_words = |measure: &Measure| match measure {
        Measure::Samples => "samples".into(),
        Measure::Other { name, unit } => crate::printable(&format!("{name:.40} ({unit:.40})")).into_owned(),
    };
    let is_cpu =
        |measure: &Measure| *measure == Measure::Samples || measure.name() == "cpu" && measure.seconds().is_some();
    let seconds = before.seconds_per_count().zip(after.seconds_per_count());
    let (earlier, later) = (&before.measure, &after.measure);
    if !(earlier == later || is_cpu(earlier) && is_cpu(later) || earlier.name() == later.name() && seconds.is_some()) {
        let [earlier, later] = [earlier, later].map(in_words);
        return Err(Error::Incomparable(format!("the first measures {earlier} and the second {later}")));
    }
    if let Some((_, side)) = [(before, "first"), (after, "second")].iter().find(|(profile, _)| profile.total() == 0) {
        return Err(Error::Incomparable(format!("the {side} has no samples")));
    }

    // What an earlier count is worth in later ones. It is unknown if only one side has a period.
    let worth = seconds.map(|(earlier, later)| earlier / later);
    let worth = worth.or((before.seconds_per_count() == after.seconds_per_count()).then_some(1.0));
    let has_durations = before.duration.min(after.duration) > Duration::ZERO;
    Ok(match (wanted, worth) {
        (Normalization::Duration, Some(worth)) if has_durations => {
            (worth * after.duration.div_duration_f64(before.duration), wanted)
        }
        (Normalization::None, worth) => (worth.unwrap_or(1.0), wanted),
        _ => (after.total() as f64 / before.total() as f64, Normalization::Total),
    })
}

fn changes(profile: &Profile, baseline: &Baseline, after: &Profile) -> Vec<Change> {
    let mut changes = BTreeMap::<_, Change>::new();
    for hot in profile.hottest(usize::MAX) {
        let change = changes.entry((hot.name, hot.kernel)).or_default();
        (change.after, change.total_growth) = (hot.self_count as f64, hot.total_count as f64);
    }
    for hot in profile.hottest_in(&baseline.samples, usize::MAX) {
        let change = changes.entry((hot.name, hot.kernel)).or_default();
        change.before = hot.self_count as f64 * baseline.scale;
        change.total_growth = difference(change.total_growth, hot.total_count as f64 * baseline.scale);
    }
    for hot in after.hottest(usize::MAX) {
        let name = shared_name(&hot.name, hot.line.as_ref().map(|(file, _)| file.as_str())).to_owned();
        if let Some(change) = changes.get_mut(&(name, hot.kernel)).filter(|change| change.line.is_none()) {
            change.line = hot.line;
        }
    }
    let mut changes: Vec<_> =
        changes.into_iter().map(|((name, kernel), change)| Change { name, kernel, ..change }).collect();
    changes.sort_by(|a, b| b.growth().total_cmp(&a.growth()));
    changes
}
