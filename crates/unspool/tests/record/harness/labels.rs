//! The labels of a recording's samples.

use std::collections::BTreeMap;

use unspool_profile::Labels;

use super::recording::Recording;

/// Reads `NAME=VALUE NAME=VALUE`.
fn labels(text: &str) -> Labels {
    let pairs = text
        .split_whitespace()
        .filter_map(|pair| pair.split_once('='));
    pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

impl Recording {
    /// How much each set of labels has of the stacks through `function`.
    pub(crate) fn labels_in(&self, function: &str) -> BTreeMap<Labels, u64> {
        let profile = &self.profile;
        let mut sums = BTreeMap::new();
        for sample in &profile.samples {
            if self.stack_has(profile.stack(sample.stack), function) {
                *sums
                    .entry(profile.label_sets[sample.labels].clone())
                    .or_default() += profile.value(sample);
            }
        }
        sums
    }

    /// How much of them has all the labels in `wanted`.
    pub(crate) fn labelled(&self, function: &str, wanted: &str) -> u64 {
        let mut sums = self.labels_in(function);
        sums.retain(|own, _| {
            labels(wanted)
                .iter()
                .all(|(name, value)| own.get(name) == Some(value))
        });
        sums.values().sum()
    }

    /// Checks that they have the labels in `expected`, and no others. A runtime is found a moment after its file is
    /// mapped, so on a busy machine the first samples may have none.
    #[track_caller]
    pub(crate) fn assert_labels(&self, function: &str, expected: &str) {
        let sums = self.labels_in(function);
        let whole: u64 = sums.values().sum();
        let count = |labels| sums.get(&labels).copied().unwrap_or(0);
        let (right, none) = (count(labels(expected)), count(Labels::new()));
        let is_right = 2 * right > whole && (right == whole || right + none == whole);
        assert!(
            is_right,
            "{function} has {sums:?}, and not {expected}: {self}"
        );
    }
}
