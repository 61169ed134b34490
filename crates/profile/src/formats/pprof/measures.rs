//! How a profile's measures correspond to pprof's sample types.
//!
//! They are the same, but for one thing. pprof's tools expect a CPU profile to have both
//! `samples/count` and `cpu/nanoseconds`, while the model has the samples and a period. So the
//! writer adds that second type, and the reader takes it away again.

use std::time::Duration;

use super::proto;
use super::tables::Strings;
use crate::{Error, Measure, MeasureId, Profile, Sample, Values, printable};

/// The sample type that is derived from samples, and the type of their period.
pub(super) fn cpu_time() -> Measure {
    Measure::new("cpu", "nanoseconds")
}

/// The type of the period of a heap.
pub(super) fn space() -> Measure {
    Measure::bytes("space")
}

/// One sample type of a file that is being written.
pub(super) struct Written {
    pub(super) sample_type: Measure,
    /// The measure that its values come from.
    source: MeasureId,
    /// What those values are multiplied by.
    factor: i64,
}

impl Written {
    pub(super) fn value_of(&self, sample: &Sample) -> i64 {
        let value = i64::try_from(sample.values[self.source.index()]).unwrap_or(i64::MAX);
        value.saturating_mul(self.factor)
    }
}

/// The sample types to write. `period` is the profile's, in nanoseconds.
pub(super) fn to_write(profile: &Profile, period: i64) -> Vec<Written> {
    let mut lacks_cpu_time = period > 0 && !profile.measures.contains(&cpu_time());
    let mut types = Vec::new();
    for (index, measure) in profile.measures.iter().enumerate() {
        let source = MeasureId(index as u32);
        types.push(Written {
            sample_type: measure.clone(),
            source,
            factor: 1,
        });
        if lacks_cpu_time && measure.is_samples() {
            types.push(Written {
                sample_type: cpu_time(),
                source,
                factor: period,
            });
            lacks_cpu_time = false;
        }
    }
    types
}

/// The measures of a file that is being read. A column is a position in its samples' values.
pub(super) struct Columns {
    pub(super) measures: Vec<Measure>,
    pub(super) default: MeasureId,
    pub(super) period: Duration,
    pub(super) heap_interval: u64,
    /// The column of each of `measures`.
    columns: Vec<usize>,
}

impl Columns {
    /// The default measure is the type called `wanted`, or else the file's default, or else the
    /// last, as pprof chooses.
    pub(super) fn read(
        message: &proto::Profile,
        strings: &Strings,
        wanted: Option<&str>,
    ) -> Result<Self, Error> {
        let types = sample_types(message, strings)?;
        let named = |name: &str| types.iter().position(|measure| measure.name == name);
        let mut default = match wanted {
            Some(wanted) => named(wanted).ok_or_else(|| no_such_type(wanted, &types))?,
            None => named(strings.get(message.default_sample_type)?).unwrap_or(types.len() - 1),
        };

        let mut period = Duration::ZERO;
        // The column of CPU time, if it says no more than the samples and the period do.
        let mut derived = None;
        if let Some(samples) = types.iter().position(Measure::is_samples)
            && has_period_of(&cpu_time(), message, strings)?
        {
            let cpu = types.iter().position(|measure| *measure == cpu_time());
            // After a merge of different rates, samples stand for unequal times, and only the
            // times can be trusted.
            if cpu.is_none_or(|cpu| is_samples_times_period(message, samples, cpu)) {
                period = Duration::from_nanos(message.period.unsigned_abs());
                derived = cpu;
            }
            if derived == Some(default) {
                default = samples;
            }
        }

        let mut kept = Self {
            measures: Vec::new(),
            default: MeasureId(0),
            period,
            heap_interval: 0,
            columns: Vec::new(),
        };
        if has_period_of(&space(), message, strings)? {
            kept.heap_interval = message.period.unsigned_abs();
        }
        for (column, measure) in types.into_iter().enumerate() {
            if column == default {
                check_values(message, column)?;
                kept.default = MeasureId(kept.measures.len() as u32);
            } else if Some(column) == derived || check_values(message, column).is_err() {
                // A measure that was not asked for is no reason to refuse the file.
                continue;
            }
            kept.measures.push(measure);
            kept.columns.push(column);
        }
        Ok(kept)
    }

    /// The values of one of the file's samples, all of which [`Columns::read`] has checked.
    pub(super) fn values(&self, sample: &proto::Sample) -> Values {
        let value = |&column: &usize| sample.value[column].unsigned_abs();
        self.columns.iter().map(value).collect()
    }
}

/// There is at least one, and every sample has a value for each.
fn sample_types(message: &proto::Profile, strings: &Strings) -> Result<Vec<Measure>, Error> {
    let mut types = Vec::new();
    for value_type in &message.sample_type {
        types.push(measure(value_type, strings)?);
    }
    for sample in &message.sample {
        if sample.value.len() != types.len() {
            return Err(Error::Damaged(format!(
                "a sample has {} values for {} sample types",
                sample.value.len(),
                types.len()
            )));
        }
    }
    if types.is_empty() {
        return Err(Error::NotPprof("it has no sample types".into()));
    }
    Ok(types)
}

fn measure(value_type: &proto::ValueType, strings: &Strings) -> Result<Measure, Error> {
    Ok(Measure {
        name: strings.owned(value_type.r#type)?,
        unit: strings.owned(value_type.unit)?,
    })
}

fn no_such_type(wanted: &str, types: &[Measure]) -> Error {
    let names: Vec<_> = types
        .iter()
        .take(16)
        .map(|measure| format!("{:.40}", measure.name))
        .collect();
    Error::NoSampleType {
        wanted: wanted.into(),
        available: printable(&names.join(", ")).into(),
    }
}

fn has_period_of(
    wanted: &Measure,
    message: &proto::Profile,
    strings: &Strings,
) -> Result<bool, Error> {
    match &message.period_type {
        Some(period_type) if message.period > 0 => Ok(measure(period_type, strings)? == *wanted),
        _ => Ok(false),
    }
}

fn is_samples_times_period(message: &proto::Profile, samples: usize, cpu: usize) -> bool {
    message
        .sample
        .iter()
        .all(|sample| sample.value[cpu] == sample.value[samples].saturating_mul(message.period))
}

/// The model has no negative values. And if a column's total fits in 64 bits, no sum that a format
/// takes can overflow.
fn check_values(message: &proto::Profile, column: usize) -> Result<(), Error> {
    let mut total = 0u64;
    for sample in &message.sample {
        let Ok(value) = u64::try_from(sample.value[column]) else {
            let problem = "it has negative counts, as a difference of profiles does";
            return Err(Error::Unsupported(problem.into()));
        };
        total = total
            .checked_add(value)
            .ok_or_else(|| Error::Damaged("its counts overflow".into()))?;
    }
    Ok(())
}
