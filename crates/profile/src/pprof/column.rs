//! Which of a sample's values is its count, and what that measures.

use std::time::Duration;

use super::input::Strings;
use super::{CPU, SAMPLES, proto};
use crate::{Error, Measure, printable};

pub(super) struct Column {
    pub(super) index: usize,
    pub(super) measure: Measure,
    pub(super) period: Duration,
}

impl Column {
    /// The type called `wanted`, or else the default type, or else the last, as pprof chooses.
    pub(super) fn choose(
        message: &proto::Profile,
        strings: &Strings,
        wanted: Option<&str>,
    ) -> Result<Self, Error> {
        let names =
            |value: &proto::ValueType| Ok((strings.get(value.r#type)?, strings.get(value.unit)?));
        let types = message
            .sample_type
            .iter()
            .map(names)
            .collect::<Result<Vec<_>, Error>>()?;
        if let Some(sample) = message
            .sample
            .iter()
            .find(|sample| sample.value.len() != types.len())
        {
            let (values, types) = (sample.value.len(), types.len());
            return Err(Error::Damaged(format!(
                "a sample has {values} values for {types} sample types"
            )));
        }
        let last = types
            .len()
            .checked_sub(1)
            .ok_or_else(|| Error::NotPprof("it has no sample types".into()))?;
        let position = |wanted| types.iter().position(|&(name, _)| name == wanted);
        let index = match wanted {
            None => position(strings.get(message.default_sample_type)?).unwrap_or(last),
            Some(wanted) => position(wanted).ok_or_else(|| {
                let found: Vec<_> = types
                    .iter()
                    .take(16)
                    .map(|(name, _)| format!("{name:.40}"))
                    .collect();
                Error::NoSampleType {
                    wanted: wanted.into(),
                    found: printable(&found.join(", ")).into(),
                }
            })?,
        };

        // After a merge of different rates, samples stand for unequal times and only the times can
        // be trusted.
        let [samples, cpu] =
            [SAMPLES, CPU].map(|wanted| types.iter().position(|&found| found == wanted));
        let is_even = |samples: usize, cpu: usize| {
            message.sample.iter().all(|sample| {
                sample.value[cpu] == sample.value[samples].saturating_mul(message.period)
            })
        };
        let has_period = message.period > 0
            && message.period_type.as_ref().map(names).transpose()? == Some(CPU)
            && samples
                .zip(cpu)
                .is_none_or(|(samples, cpu)| is_even(samples, cpu));
        let period = Duration::from_nanos(if has_period {
            message.period.unsigned_abs()
        } else {
            0
        });
        Ok(match (samples, types[index]) {
            (_, SAMPLES) => Self {
                index,
                measure: Measure::Samples,
                period,
            },
            (Some(index), CPU) if has_period => Self {
                index,
                measure: Measure::Samples,
                period,
            },
            (_, (name, unit)) => {
                let measure = Measure::Other {
                    name: strings.copy(name)?,
                    unit: strings.copy(unit)?,
                };
                Self {
                    index,
                    measure,
                    period: Duration::ZERO,
                }
            }
        })
    }
}
