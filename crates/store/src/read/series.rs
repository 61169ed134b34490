//! A measure over time, by the values of one label. That needs no stacks.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::scan::{Detail, Group, Interval, Scan};
use super::shares::Weights;
use crate::clock::{from_microseconds, to_microseconds};
use crate::error::Result;
use crate::query::{PID, Query};

/// A measure in equal steps of time, by the values of one label.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Series {
    /// When the first step begins.
    pub start: SystemTime,
    /// The length of a step, which is never shorter than an interval.
    pub step: Duration,
    /// For each step, the seconds of it in which an agent was taking this measure.
    pub covered: Vec<f64>,
    /// The busiest values first.
    pub rows: Vec<SeriesRow>,
}

/// The part of a [`Series`] that has one value of its label.
#[derive(Clone, Debug, PartialEq)]
pub struct SeriesRow {
    /// `None` stands for all the values that have no row of their own.
    pub value: Option<String>,
    /// For each step: seconds if the measure is CPU samples, and otherwise the measure's unit. A
    /// level is as it was in the step's last interval.
    pub amounts: Vec<f64>,
}

pub(super) fn run(mut scan: Scan<'_>, label: &str, steps: u32, shown: usize) -> Result<Series> {
    let mut overview = Overview::new(label);
    scan.run(Detail::Totals, |interval| {
        overview.add(interval);
        Ok(())
    })?;

    let steps = Steps::fit(scan.query, &overview, steps);
    let mut chart = Chart::new(overview, steps, shown, &scan);
    scan.run(Detail::Totals, |interval| {
        chart.add(interval);
        Ok(())
    })?;
    Ok(chart.finish())
}

/// Where a group has its value of the label from, if not from its samples. These recur in every
/// interval, so the value is worked out once for each.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Pid(u32),
    LabelSet(u64),
}

impl Source {
    fn of(group: &Group<'_>, label: &str) -> Self {
        if label == PID {
            Self::Pid(group.total.pid)
        } else {
            Self::LabelSet(group.total.label_set)
        }
    }

    fn value(self, group: &Group<'_>, label: &str) -> String {
        match self {
            Self::Pid(pid) => pid.to_string(),
            Self::LabelSet(_) => group.thread_labels.get(label).cloned().unwrap_or_default(),
        }
    }
}

struct WeightedValue {
    value: String,
    weight: f64,
}

/// What the first pass learns: which times there are, and how busy each value is.
struct Overview<'a> {
    label: &'a str,
    /// In microseconds, as is the length of the longest interval.
    first_start: i64,
    last_end: i64,
    longest: i64,
    by_source: FxHashMap<Source, WeightedValue>,
    by_sample_label: Weights,
}

impl<'a> Overview<'a> {
    fn new(label: &'a str) -> Self {
        Self {
            label,
            first_start: i64::MAX,
            last_end: 0,
            longest: 1,
            by_source: FxHashMap::default(),
            by_sample_label: Weights::default(),
        }
    }

    fn add(&mut self, interval: &Interval<'_>) {
        let Range { start, end } = interval.times;
        self.first_start = self.first_start.min(start);
        self.last_end = end;
        self.longest = self.longest.max(end - start);
        for group in &interval.groups {
            let weight = interval.weight(group);
            if let Some(value) = group.sample_label(self.label) {
                self.by_sample_label.add_bounded(value, weight);
                continue;
            }
            let source = Source::of(group, self.label);
            let new = || WeightedValue {
                value: source.value(group, self.label),
                weight: 0.0,
            };
            self.by_source.entry(source).or_insert_with(new).weight += weight;
        }
    }
}

/// The axis of time, in microseconds.
#[derive(Clone, Copy)]
struct Steps {
    start: i64,
    length: u64,
    count: usize,
}

impl Steps {
    /// About `wanted` steps, which cover both the query's range and its intervals.
    fn fit(query: &Query, overview: &Overview<'_>, wanted: u32) -> Self {
        let Overview {
            first_start,
            last_end,
            longest,
            ..
        } = *overview;
        let start = query
            .since
            .map_or(last_end, to_microseconds)
            .min(first_start);
        let end = query
            .until
            .map_or(last_end, to_microseconds)
            .max(last_end)
            .max(start);
        // Intervals end at multiples of their length, so each then lies within one step.
        let length = ((end - start) as u64).div_ceil(wanted.max(1).into());
        let length = length.max(1).next_multiple_of(longest as u64);
        let start = start - start % length as i64;
        let count = ((end - start) as u64).div_ceil(length) as usize;
        Self {
            start,
            length,
            count,
        }
    }

    fn containing(&self, time: i64) -> Option<usize> {
        let step = ((time - self.start) as u64 / self.length) as usize;
        (step < self.count).then_some(step)
    }
}

/// The series while the second pass fills it in. Its last row is for the rest of the values.
struct Chart<'a> {
    label: &'a str,
    steps: Steps,
    is_level: bool,
    weight_per_amount: f64,
    covered: Vec<f64>,
    rows: Vec<SeriesRow>,
    row_by_value: FxHashMap<String, usize>,
    row_by_source: FxHashMap<Source, usize>,
    has_rest: bool,
}

impl<'a> Chart<'a> {
    fn new(overview: Overview<'a>, steps: Steps, shown: usize, scan: &Scan<'_>) -> Self {
        let mut weights = overview.by_sample_label;
        for each in overview.by_source.values() {
            weights.add(&each.value, each.weight);
        }
        let mut rows = Vec::new();
        let mut row_by_value = FxHashMap::default();
        for share in weights.into_shares(1.0).into_iter().take(shown) {
            row_by_value.insert(share.value.clone(), rows.len());
            rows.push(SeriesRow {
                value: Some(share.value),
                amounts: vec![0.0; steps.count],
            });
        }
        rows.push(SeriesRow {
            value: None,
            amounts: vec![0.0; steps.count],
        });

        let mut row_by_source = FxHashMap::default();
        for (source, each) in overview.by_source {
            if let Some(&row) = row_by_value.get(&each.value) {
                row_by_source.insert(source, row);
            }
        }
        Self {
            label: overview.label,
            steps,
            is_level: scan.query.measure.is_level(),
            weight_per_amount: scan.weight_per_amount(),
            covered: vec![0.0; steps.count],
            rows,
            row_by_value,
            row_by_source,
            has_rest: false,
        }
    }

    fn add(&mut self, interval: &Interval<'_>) {
        let Some(step) = self.steps.containing(interval.times.start) else {
            return;
        };
        self.covered[step] += (interval.times.end - interval.times.start) as f64 / 1e6;
        if self.is_level {
            // This interval replaces any earlier one in the step.
            for row in &mut self.rows {
                row.amounts[step] = 0.0;
            }
        }
        for group in &interval.groups {
            let row = self.row_of(group);
            self.rows[row].amounts[step] += interval.weight(group) / self.weight_per_amount;
        }
    }

    fn row_of(&mut self, group: &Group<'_>) -> usize {
        let own_row = match group.sample_label(self.label) {
            Some(value) => self.row_by_value.get(value),
            None => self.row_by_source.get(&Source::of(group, self.label)),
        };
        if let Some(&row) = own_row {
            return row;
        }
        self.has_rest = true;
        self.rows.len() - 1
    }

    fn finish(mut self) -> Series {
        if !self.has_rest {
            self.rows.pop();
        }
        Series {
            start: from_microseconds(self.steps.start),
            step: Duration::from_micros(self.steps.length),
            covered: self.covered,
            rows: self.rows,
        }
    }
}
