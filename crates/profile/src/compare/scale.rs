//! Whether two profiles can be compared, and what the earlier one's values are multiplied by.

use crate::model::measure::SAMPLES;
use crate::{Error, Measure, Profile, printable};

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
        if unit_conversion(before, after).is_none() {
            Self::Total
        } else if after.measure().is_level() || before.ended_by_itself() && after.ended_by_itself()
        {
            Self::None
        } else if !have_durations(before, after) {
            // Shares would hide a program that has become slower all over.
            Self::None
        } else {
            Self::Duration
        }
    }
}

/// How the earlier profile is brought into the later one's terms.
pub(super) struct Scale {
    /// What its values are multiplied by.
    pub(super) factor: f64,
    /// What that makes equal.
    pub(super) normalization: Normalization,
}

impl Scale {
    /// Makes the totals equal if a side lacks the duration or the period that `wanted` needs.
    pub(super) fn between(
        before: &Profile,
        after: &Profile,
        wanted: Normalization,
    ) -> Result<Self, Error> {
        check_comparable(before, after)?;
        Ok(match (wanted, unit_conversion(before, after)) {
            (Normalization::Duration, Some(conversion)) if have_durations(before, after) => Self {
                factor: conversion * after.duration.div_duration_f64(before.duration),
                normalization: wanted,
            },
            (Normalization::None, conversion) => Self {
                factor: conversion.unwrap_or(1.0),
                normalization: wanted,
            },
            _ if before.total() == 0 || after.total() == 0 => Self {
                factor: 1.0,
                normalization: Normalization::None,
            },
            _ => Self {
                factor: after.total() as f64 / before.total() as f64,
                normalization: Normalization::Total,
            },
        })
    }
}

fn have_durations(before: &Profile, after: &Profile) -> bool {
    !before.duration.is_zero() && !after.duration.is_zero()
}

/// How many of the later profile's units one of the earlier profile's is. That is unknown if only
/// one side's values stand for a time.
fn unit_conversion(before: &Profile, after: &Profile) -> Option<f64> {
    match (before.seconds_per_count(), after.seconds_per_count()) {
        (Some(earlier), Some(later)) => Some(earlier / later),
        (None, None) => Some(after.measure().parts() as f64 / before.measure().parts() as f64),
        _ => None,
    }
}

fn check_comparable(before: &Profile, after: &Profile) -> Result<(), Error> {
    let earlier = before.measure();
    let later = after.measure();
    let are_times = before.seconds_per_count().is_some() && after.seconds_per_count().is_some();
    let are_alike = earlier == later
        || (is_cpu_time(earlier) && is_cpu_time(later))
        || (earlier.name == later.name && are_times);
    if !are_alike {
        return Err(Error::Incomparable(format!(
            "the first measures {} and the second {}",
            describe(earlier),
            describe(later)
        )));
    }
    for (profile, side) in [(before, "first"), (after, "second")] {
        // A heap may well have nothing in use.
        if profile.total() == 0 && !profile.measure().is_level() {
            return Err(Error::Incomparable(format!("the {side} has no samples")));
        }
    }
    Ok(())
}

/// Samples, whole or in fractions, are taken to be of CPU time.
fn is_cpu_time(measure: &Measure) -> bool {
    measure.is_samples()
        || (measure.name == SAMPLES && measure.parts() > 1)
        || (matches!(measure.name.as_str(), "cpu" | "cpu-clock") && measure.seconds().is_some())
}

fn describe(measure: &Measure) -> String {
    if measure.is_samples() {
        return SAMPLES.into();
    }
    printable(&format!("{:.40} ({:.40})", measure.name, measure.unit)).into_owned()
}
