//! The labels by which the page filters and groups samples: those that `report --where` takes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;

use super::numbers::Numbers;
use crate::numbering::Numbering;
use crate::{BUILT_IN_LABELS, Profile, STATE_LABEL, printable};

/// `LabelData` in `viewer/labels.js`, which documents the fields. It lists only the threads and the
/// sets that have the label, so many rare labels take no more room than one common one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Label<'a> {
    name: Cow<'a, str>,
    values: Numbering<Cow<'a, str>>,
    of_threads: Numbers,
    of_sets: Numbers,
}

#[derive(Default)]
struct Table<'a>(BTreeMap<Cow<'a, str>, Label<'a>>);

/// In the order of their names.
pub(super) fn labels_of(profile: &Profile) -> Vec<Label<'_>> {
    let mut table = Table::default();
    for (index, thread) in profile.threads.iter().enumerate() {
        table.add_to_thread(index, STATE_LABEL, "running".into());
        // A comparison's one thread stands for all, and its name is made up.
        if profile.baseline.is_none() {
            table.add_to_thread(index, "thread", printable(&thread.name));
        }
        for (name, id) in [("pid", thread.pid), ("tid", thread.tid)] {
            if id != 0 {
                table.add_to_thread(index, name, id.to_string().into());
            }
        }
    }
    for (index, labels) in profile.thread_labels.iter().enumerate() {
        for (name, value) in labels {
            table.add_to_thread(index, name, printable(value));
        }
    }
    for (index, labels) in profile.label_sets.iter().enumerate() {
        for (name, value) in labels {
            let label = table.label(name);
            let value = label.values.number(printable(value));
            label.of_sets.extend([index as u64, value.into()]);
        }
    }

    let mut labels = Vec::new();
    for label in table.0.into_values() {
        // The empty value does not count.
        let has_choice = label.values.len() > 2;
        if has_choice || !BUILT_IN_LABELS.contains(&&*label.name) {
            labels.push(label);
        }
    }
    labels
}

impl<'a> Table<'a> {
    fn add_to_thread(&mut self, thread: usize, name: &'a str, value: Cow<'a, str>) {
        let label = self.label(name);
        let value = label.values.number(value);
        label.of_threads.extend([thread as u64, value.into()]);
    }

    fn label(&mut self, name: &'a str) -> &mut Label<'a> {
        // In the page's address, an empty name means no label.
        let name = printable(if name.is_empty() { "[unnamed]" } else { name });
        self.0.entry(name).or_insert_with_key(|name| {
            let mut values = Numbering::default();
            values.number(Cow::Borrowed(""));
            Label {
                name: name.clone(),
                values,
                of_threads: Numbers::default(),
                of_sets: Numbers::default(),
            }
        })
    }
}
