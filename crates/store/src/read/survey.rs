//! A first pass over a query's intervals, which reads no stacks. It tells how much detail the
//! merged profile can keep.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::scan::{Detail, Group, Interval, Scan};
use crate::error::Result;

/// With more threads than this, those that differ only in their pid are merged.
const MAX_THREADS: usize = 10_000;
/// A label of samples that has more values than this is left out.
const MAX_LABEL_VALUES: usize = 10_000;

#[derive(Default)]
pub(super) struct Survey {
    /// From the start of the first interval to the end of the last, in microseconds.
    pub(super) times: Option<Range<i64>>,
    /// The microseconds of that in which an agent was running.
    pub(super) covered: i64,
    /// Of the intervals that have one.
    pub(super) shortest_period: Option<u64>,
    pub(super) lost: u64,
    /// The sum of the values.
    pub(super) total: u64,
    /// Pairs of label set and pid. This and the sets below stop growing once past their limits.
    threads: FxHashSet<(u64, u32)>,
    /// For each label of samples, the hashes of its values.
    label_values: FxHashMap<String, FxHashSet<u64>>,
}

impl Survey {
    pub(super) fn of(scan: &mut Scan<'_>) -> Result<Self> {
        let mut survey = Self::default();
        scan.run(Detail::Totals, |interval| {
            survey.add_interval(interval);
            Ok(())
        })?;
        Ok(survey)
    }

    pub(super) fn has_too_many_threads(&self) -> bool {
        self.threads.len() > MAX_THREADS
    }

    pub(super) fn labels_with_too_many_values(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for (name, values) in &self.label_values {
            if values.len() > MAX_LABEL_VALUES {
                names.insert(name.clone());
            }
        }
        names
    }

    fn add_interval(&mut self, interval: &Interval<'_>) {
        let Range { start, end } = interval.times;
        let earliest = self
            .times
            .as_ref()
            .map_or(start, |times| times.start.min(start));
        self.times = Some(earliest..end);
        self.covered = self.covered.saturating_add(end - start);
        self.lost = self.lost.saturating_add(interval.lost);
        if interval.period > 0 {
            let shortest = self.shortest_period.unwrap_or(u64::MAX);
            self.shortest_period = Some(shortest.min(interval.period));
        }
        for group in &interval.groups {
            self.add_group(group);
        }
    }

    fn add_group(&mut self, group: &Group<'_>) {
        self.total = self.total.saturating_add(group.total.value);
        if !self.has_too_many_threads() {
            self.threads
                .insert((group.total.label_set, group.total.pid));
        }
        for label in &group.sample_labels {
            let values = match self.label_values.get_mut(label.name) {
                Some(values) => values,
                None => self.label_values.entry(label.name.into()).or_default(),
            };
            if values.len() <= MAX_LABEL_VALUES {
                values.insert(xxh3_64(label.value.as_bytes()));
            }
        }
    }
}
