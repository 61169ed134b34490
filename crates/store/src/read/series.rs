//! CPU time by label, which needs no stacks.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::{Reader, Wanted};
use crate::schema::{from_microseconds, to_microseconds};
use crate::select::PID;
use crate::{Query, Result};

/// CPU time in equal steps, by the values of one label.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Series {
    /// Of the first step.
    pub start: SystemTime,
    /// Never shorter than an interval.
    pub step: Duration,
    /// For each step, the seconds of it that an agent was sampling.
    pub covered: Vec<f64>,
    /// The busiest values first, each with its CPU seconds in each step. `None` is all the rest
    /// together.
    pub values: Vec<(Option<String>, Vec<f64>)>,
}

impl Reader {
    /// Every label of the samples that `query` wants, with the CPU seconds of each value, busiest
    /// first.
    pub fn labels(&self, query: &Query) -> Result<BTreeMap<String, Vec<(String, f64)>>> {
        let (mut by_set, mut by_pid) = (FxHashMap::default(), FxHashMap::<u32, f64>::default());
        self.scan(query, &[])?.run(false, |interval, groups| {
            for Wanted { group, labels, .. } in groups {
                let nanoseconds = group.count as f64 * interval.period as f64;
                by_set.entry(group.labels).or_insert((labels, 0.0)).1 += nanoseconds;
                *by_pid.entry(group.pid).or_default() += nanoseconds;
            }
            Ok(())
        })?;
        let mut sums = BTreeMap::<&str, FxHashMap<String, f64>>::new();
        for (labels, nanoseconds) in by_set.values() {
            labels.iter().for_each(|(name, value)| {
                *sums
                    .entry(name)
                    .or_default()
                    .entry(value.clone())
                    .or_default() += nanoseconds
            });
        }
        sums.insert(
            PID,
            by_pid
                .into_iter()
                .map(|(pid, nanoseconds)| (pid.to_string(), nanoseconds))
                .collect(),
        );
        Ok(sums
            .into_iter()
            .map(|(name, values)| {
                (
                    name.into(),
                    busiest_first(values)
                        .into_iter()
                        .map(|(value, time)| (value, time / 1e9))
                        .collect(),
                )
            })
            .collect())
    }

    /// What `query` wants in at most about `steps` steps, for the `shown` busiest values of
    /// `label`.
    pub fn series(&self, query: &Query, label: &str, steps: u32, shown: usize) -> Result<Series> {
        let mut scan = self.scan(query, &[label])?;
        // A value is known by the pid, or else by the label set that has it.
        let key = |wanted: &Wanted<'_>| {
            if label == PID {
                wanted.group.pid.into()
            } else {
                wanted.group.labels
            }
        };
        let (mut keys, mut longest, mut first, mut last) =
            (FxHashMap::<u64, (String, f64)>::default(), 1, i64::MAX, 0);
        scan.run(false, |interval, groups| {
            (first, last) = (first.min(interval.times.start), interval.times.end);
            longest = longest.max(interval.times.end - interval.times.start);
            for wanted in groups {
                let value = || {
                    if label == PID {
                        wanted.group.pid.to_string()
                    } else {
                        wanted.labels.get(label).cloned().unwrap_or_default()
                    }
                };
                keys.entry(key(&wanted)).or_insert_with(|| (value(), 0.0)).1 +=
                    wanted.group.count as f64 * interval.period as f64;
            }
            Ok(())
        })?;
        let mut sums = FxHashMap::<String, f64>::default();
        keys.values()
            .for_each(|(value, time)| *sums.entry(value.clone()).or_default() += time);
        let busiest = busiest_first(sums);

        let start = query
            .since
            .map_or(first.min(last), to_microseconds)
            .min(first);
        let end = query
            .until
            .map_or(last, to_microseconds)
            .max(last)
            .max(start);
        let step = ((end - start) as u64)
            .div_ceil(steps.max(1).into())
            .max(1)
            .next_multiple_of(longest as u64);
        let start = start - start % step as i64;
        let length = ((end - start) as u64).div_ceil(step) as usize;
        let names = busiest
            .iter()
            .take(shown)
            .map(|(value, _)| Some(value.clone()))
            .chain((busiest.len() > shown).then_some(None));
        let mut values: Vec<_> = names.map(|name| (name, vec![0.0; length])).collect();
        let row_of = |value| {
            busiest
                .iter()
                .take(shown)
                .position(|(other, _)| other == value)
                .unwrap_or(shown)
        };
        let rows: FxHashMap<_, _> = keys
            .iter()
            .map(|(&key, (value, _))| (key, row_of(value)))
            .collect();
        let mut covered = vec![0.0; length];
        scan.run(false, |interval, groups| {
            let Some(at) = Some(((interval.times.start - start) as u64 / step) as usize)
                .filter(|&at| at < length)
            else {
                return Ok(());
            };
            covered[at] += (interval.times.end - interval.times.start) as f64 / 1e6;
            groups.iter().for_each(|wanted| {
                values[rows[&key(wanted)]].1[at] +=
                    wanted.group.count as f64 * interval.period as f64 / 1e9
            });
            Ok(())
        })?;
        Ok(Series {
            start: from_microseconds(start),
            step: Duration::from_micros(step),
            covered,
            values,
        })
    }
}

fn busiest_first(values: FxHashMap<String, f64>) -> Vec<(String, f64)> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    values
}
