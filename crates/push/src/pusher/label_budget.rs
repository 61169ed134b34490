//! Keeps the labels of samples from making ever more series in a backend.
//!
//! Each backend makes a series of every set of labels that it sees, and has room for only so many.
//! A label like `state` has a few values, and one like `request_id` has no end of them. Nothing
//! says in advance which kind a label is, so its values are counted. The samples themselves are
//! always sent: they lose only the labels that are over the budget.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use unspool_profile::{Labels, Profile};

use crate::backend::Backend;
use crate::labels::change_sample_labels;
use crate::limits::{MAX_LABEL_VALUE_BYTES, shorten};
use crate::otlp;

/// With the agent's own labels, this many stay within the 30 that Pyroscope allows a series.
const MAX_NAMES: usize = 10;
/// A label that has had more values than this is left out of all samples.
const MAX_VALUES: usize = 100;
/// Labels with few values each can still combine in many ways. A sample whose labels would be one
/// set more than this has none.
const MAX_SETS: usize = 1000;
/// The budget is for a day, since backends forget the series that get no more samples.
const SECONDS_PER_DAY: u64 = 24 * 3600;

pub(super) struct LabelBudget {
    backend: Backend,
    /// Days since 1970, of the latest profile.
    day: u64,
    /// The values that each label has had today, up to one more than it may have.
    values: BTreeMap<String, BTreeSet<String>>,
    /// The sets that have been sent today.
    sets: BTreeSet<Labels>,
    /// The first label that was left out today.
    first_omitted: Option<String>,
}

impl LabelBudget {
    pub(super) fn new(backend: Backend) -> Self {
        Self {
            backend,
            day: 0,
            values: BTreeMap::new(),
            sets: BTreeSet::new(),
            first_omitted: None,
        }
    }

    /// Takes the labels that are over the budget out of a profile. The first time in a day that
    /// there is one, it gives its name, for a note to the user.
    pub(super) fn apply(&mut self, profile: &mut Profile) -> Option<&str> {
        let start = profile.start.unwrap_or(UNIX_EPOCH);
        let since_1970 = start.duration_since(UNIX_EPOCH);
        let day = since_1970.unwrap_or_default().as_secs() / SECONDS_PER_DAY;
        if day > self.day {
            *self = Self {
                day,
                ..Self::new(self.backend)
            };
        }
        let had_omitted = self.first_omitted.is_some();
        // All values are counted first, so that a label with too many in one profile makes no
        // series at all.
        for labels in profile.label_sets.iter() {
            self.count(labels);
        }
        change_sample_labels(profile, |labels| self.admit(labels));
        if had_omitted {
            return None;
        }
        self.first_omitted.as_deref()
    }

    fn makes_no_series(&self, name: &str, value: &str) -> bool {
        self.backend.is_otlp() && otlp::goes_in_link(name, value)
    }

    fn count(&mut self, labels: &Labels) {
        for (name, value) in labels {
            let has_room = self.values.len() < MAX_NAMES || self.values.contains_key(name);
            if !has_room || self.makes_no_series(name, value) {
                continue;
            }
            let values = self.values.entry(name.clone()).or_default();
            if values.len() <= MAX_VALUES {
                values.insert(shorten(value, MAX_LABEL_VALUE_BYTES).into());
            }
        }
    }

    /// Those of a sample's labels that are to be sent.
    fn admit(&mut self, labels: &Labels) -> Labels {
        let mut in_link = Labels::new();
        let mut of_series = Labels::new();
        // To a backend, a label with an empty value is the same as none.
        for (name, value) in labels.iter().filter(|(_, value)| !value.is_empty()) {
            let values = self.values.get(name);
            let is_within_budget = values.is_some_and(|values| values.len() <= MAX_VALUES);
            if self.makes_no_series(name, value) {
                in_link.insert(name.clone(), value.clone());
            } else if is_within_budget {
                of_series.insert(name.clone(), shorten(value, MAX_LABEL_VALUE_BYTES).into());
            } else {
                self.first_omitted.get_or_insert_with(|| name.clone());
            }
        }
        let Some(name) = of_series.keys().next() else {
            return in_link;
        };
        if self.sets.len() >= MAX_SETS && !self.sets.contains(&of_series) {
            self.first_omitted.get_or_insert_with(|| name.clone());
            return in_link;
        }
        self.sets.insert(of_series.clone());
        of_series.extend(in_link);
        of_series
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use unspool_profile::{Sample, StackId, ThreadId};

    use super::*;

    /// The distinct sets that are sent of a profile of that day, whose samples have these.
    fn send(
        budget: &mut LabelBudget,
        day: u64,
        sets: impl IntoIterator<Item = Labels>,
    ) -> BTreeSet<Labels> {
        let start = UNIX_EPOCH + Duration::from_secs(day * 86_400 + 5);
        let mut profile = Profile {
            start: Some(start),
            ..Profile::default()
        };
        for labels in sets {
            let labels = profile.label_sets.intern(labels);
            profile.samples.push(Sample {
                labels,
                ..Sample::new(ThreadId(0), StackId(0), 1)
            });
        }
        budget.apply(&mut profile);
        let ids = profile.samples.iter().map(|sample| sample.labels);
        ids.map(|id| profile.label_sets[id].clone()).collect()
    }

    fn label(name: &str, value: u32) -> Labels {
        Labels::from([(name.into(), value.to_string())])
    }

    #[test]
    fn a_million_ids_that_come_a_few_at_a_time_make_a_hundred_series() {
        let mut budget = LabelBudget::new(Backend::Pyroscope);
        let mut series = BTreeSet::new();
        for profile in 0..20_000 {
            let ids = (50 * profile..50 * (profile + 1)).map(|id| label("trace_id", id));
            series.extend(send(&mut budget, 1, ids));
        }
        // The one more has no label.
        assert_eq!(series.len(), 101);
    }

    #[test]
    fn a_label_has_another_chance_on_the_next_day_and_not_on_an_earlier_one() {
        let mut budget = LabelBudget::new(Backend::Parca);
        send(&mut budget, 5, (0..101).map(|user| label("user", user)));
        assert_eq!(
            send(&mut budget, 4, [label("user", 1)]),
            [Labels::new()].into()
        );
        assert_eq!(
            send(&mut budget, 6, [label("user", 1)]),
            [label("user", 1)].into()
        );
    }

    #[test]
    fn neither_names_nor_combinations_are_without_end() {
        let names = (0..50).map(|index| label(&format!("name{index}"), 1));
        assert_eq!(
            send(&mut LabelBudget::new(Backend::OtlpHttp), 1, names).len(),
            11
        );

        let pairs = (0..2500).map(|index| {
            let mut labels = label("row", index / 50);
            labels.extend(label("column", index % 50));
            labels
        });
        assert_eq!(
            send(&mut LabelBudget::new(Backend::OtlpHttp), 1, pairs).len(),
            1001
        );
    }
}
