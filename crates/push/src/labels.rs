//! The names that backends know a series by: its labels, its service and its measure.

use std::collections::BTreeSet;

use prost::Message;
use unspool_profile::{LabelSets, Labels, Measure, Profile};

use crate::limits::{MAX_LABEL_NAME_BYTES, shorten};

/// A label in Pyroscope's and Parca's requests.
#[derive(Message)]
pub(crate) struct Pair {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) value: String,
}

/// The first of a given name, a pod's container, a systemd service and an executable.
pub(crate) fn service_name(labels: &Labels) -> String {
    let get = |name: &str| labels.get(name).map(String::as_str);
    if let Some(name) = get("service_name") {
        return name.into();
    }
    if let Some(namespace) = get("namespace")
        && let Some(container) = get("container")
    {
        return format!("{namespace}/{container}");
    }
    let service = get("unit").and_then(|unit| unit.strip_suffix(".service"));
    match service.or(executable_name(labels)) {
        // Only the kernel's threads have no executable.
        None | Some("") => "kernel".into(),
        Some(name) => name.into(),
    }
}

/// The executable without its folder.
pub(crate) fn executable_name(labels: &Labels) -> Option<&str> {
    labels.get("executable")?.rsplit('/').next()
}

/// A series' labels in order, with the two that both Pyroscope and Parca need.
pub(crate) fn of_series(mut labels: Labels, measure: &Measure) -> Vec<Pair> {
    let profile_name = if measure.is_samples() {
        "process_cpu"
    } else {
        &measure.name
    };
    labels.insert("service_name".into(), service_name(&labels));
    labels.insert("__name__".into(), profile_name.into());
    labels
        .into_iter()
        .map(|(name, value)| Pair { name, value })
        .collect()
}

/// `text` as a name that every backend takes: letters, digits and `_`, and no digit first.
pub(crate) fn identifier(text: &str) -> String {
    let mut name = text.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    if name.is_empty() || name.starts_with(|first: char| first.is_ascii_digit()) {
        name.insert(0, '_');
    }
    name
}

/// Pyroscope refuses a measure like `page-faults`. Both it and Parca join a measure's name and unit
/// with colons, so that one like `sched:sched_switch` could not be queried.
pub(crate) fn spell_measure(measure: &Measure) -> Measure {
    Measure {
        name: identifier(&measure.name),
        unit: identifier(&measure.unit),
    }
}

/// Gives the labels of samples names that a backend takes, and that are not among `of_series`.
///
/// A profiled program chooses these names. One like `service_name` must not move its samples to
/// another service, so it becomes `exported_service_name`, as it would in Prometheus.
pub(crate) fn rename_sample_labels<'a>(
    profile: &mut Profile,
    of_series: impl IntoIterator<Item = &'a str>,
    spell: impl Fn(&str) -> String,
) {
    const PREFIX: &str = "exported_";
    let taken: BTreeSet<String> = of_series.into_iter().map(identifier).collect();
    change_sample_labels(profile, |labels| {
        let mut renamed = Labels::new();
        for (name, value) in labels {
            let mut name = spell(shorten(name, MAX_LABEL_NAME_BYTES - PREFIX.len() - 1));
            // Backends keep the names that start with two underscores for themselves.
            while name.starts_with("__") || taken.contains(&identifier(&name)) {
                name.insert_str(0, PREFIX);
            }
            renamed.insert(name, value.clone());
        }
        renamed
    });
}

/// Replaces each set of labels that samples have by what `change` makes of it.
pub(crate) fn change_sample_labels(
    profile: &mut Profile,
    mut change: impl FnMut(&Labels) -> Labels,
) {
    let mut changed = LabelSets::default();
    let mut new_ids = Vec::new();
    for labels in profile.label_sets.iter() {
        new_ids.push(changed.intern(change(labels)));
    }
    for sample in &mut profile.samples {
        sample.labels = new_ids[sample.labels.index()];
    }
    profile.label_sets = changed;
}
