//! How much of a measure each value of a label has. That needs no stacks.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_profile::Labels;

use super::scan::{Detail, Group, Scan};
use crate::error::Result;
use crate::query::PID;

/// So many of the values of a label of samples are kept track of. It may have millions.
const MAX_SAMPLE_VALUES: usize = 10_000;

/// One value of a label, and how much of the query's measure its samples have.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    /// The label's value.
    pub value: String,
    /// In seconds if the measure is CPU samples, and otherwise in the measure's unit. For a label
    /// of samples that has tens of thousands of values, it may be too low.
    pub amount: f64,
}

/// Adds up weights by the values of one label.
#[derive(Default)]
pub(super) struct Weights(FxHashMap<String, f64>);

impl Weights {
    pub(super) fn add(&mut self, value: &str, weight: f64) {
        match self.0.get_mut(value) {
            Some(sum) => *sum += weight,
            None => {
                self.0.insert(value.into(), weight);
            }
        }
    }

    /// The same within bounded memory: when there are too many values, the lighter half is dropped.
    pub(super) fn add_bounded(&mut self, value: &str, weight: f64) {
        self.add(value, weight);
        if self.0.len() >= 2 * MAX_SAMPLE_VALUES {
            let mut shares = std::mem::take(self).into_shares(1.0);
            shares.truncate(MAX_SAMPLE_VALUES);
            self.0
                .extend(shares.into_iter().map(|share| (share.value, share.amount)));
        }
    }

    /// Busiest first.
    pub(super) fn into_shares(self, weight_per_amount: f64) -> Vec<Share> {
        let mut shares = Vec::new();
        for (value, weight) in self.0 {
            shares.push(Share {
                value,
                amount: weight / weight_per_amount,
            });
        }
        shares.sort_by(|a, b| {
            b.amount
                .total_cmp(&a.amount)
                .then_with(|| a.value.cmp(&b.value))
        });
        shares
    }
}

/// The shares of every label, by its name.
pub(super) fn by_label(scan: Scan<'_>) -> Result<BTreeMap<String, Vec<Share>>> {
    let mut scan = scan.for_sum();
    let mut sums = Sums::default();
    scan.run(Detail::Totals, |interval| {
        for group in &interval.groups {
            sums.add(group, interval.weight(group));
        }
        Ok(())
    })?;

    let mut labels = sums.by_sample_label;
    for set in sums.by_label_set.values() {
        for (name, value) in set.labels.iter() {
            labels
                .entry(name.clone())
                .or_default()
                .add(value, set.weight);
        }
    }
    let pids = labels.entry(PID.into()).or_default();
    for (pid, weight) in sums.by_pid {
        pids.add(&pid.to_string(), weight);
    }

    let mut shares = BTreeMap::new();
    for (name, weights) in labels {
        shares.insert(name, weights.into_shares(scan.weight_per_amount()));
    }
    Ok(shares)
}

/// Label sets and pids recur in every interval, so they are added up by their numbers, and turned
/// into text once.
#[derive(Default)]
struct Sums {
    by_label_set: FxHashMap<u64, WeightedSet>,
    by_pid: FxHashMap<u32, f64>,
    by_sample_label: BTreeMap<String, Weights>,
}

struct WeightedSet {
    labels: Rc<Labels>,
    weight: f64,
}

impl Sums {
    fn add(&mut self, group: &Group<'_>, weight: f64) {
        let new_set = || WeightedSet {
            labels: Rc::clone(&group.thread_labels),
            weight: 0.0,
        };
        self.by_label_set
            .entry(group.total.label_set)
            .or_insert_with(new_set)
            .weight += weight;
        *self.by_pid.entry(group.total.pid).or_default() += weight;
        for label in group.visible_sample_labels() {
            let weights = self.by_sample_label.entry(label.name.into()).or_default();
            weights.add_bounded(label.value, weight);
        }
    }
}
