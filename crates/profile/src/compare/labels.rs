//! The labels that a comparison keeps, by which its page filters and groups both sides.

use rustc_hash::FxHashSet;

use crate::model::THREAD_LABEL;
use crate::{Labels, Profile, STATE_LABEL, Sample};

/// The names of the labels of which both sides have some value. Any other, such as a request's id,
/// would only tell the sides apart.
pub(super) struct SharedLabels<'a>(FxHashSet<&'a str>);

impl<'a> SharedLabels<'a> {
    pub(super) fn new(before: &'a Profile, after: &'a Profile) -> Self {
        // The state decides which function a sample is charged to, so it always stays.
        let mut names = FxHashSet::from_iter([STATE_LABEL]);
        let earlier = names_and_values(before);
        for (name, value) in names_and_values(after) {
            if earlier.contains(&(name, value)) {
                names.insert(name);
            }
        }
        Self(names)
    }

    /// Those of a sample and of its thread. Where both have one of a name, the sample's counts.
    pub(super) fn of(&self, side: &Profile, sample: &Sample) -> Labels {
        let mut kept = Labels::new();
        // Threads are merged, so their names become a label of their samples.
        if self.0.contains(THREAD_LABEL) {
            kept.insert(THREAD_LABEL.into(), side.thread(sample.thread).name.clone());
        }
        let of_thread = side.labels_of_thread(sample.thread);
        for (name, value) in of_thread.iter().chain(&side.label_sets[sample.labels]) {
            if self.0.contains(name.as_str()) {
                kept.insert(name.clone(), value.clone());
            }
        }
        kept
    }
}

fn names_and_values(profile: &Profile) -> FxHashSet<(&str, &str)> {
    let mut all = FxHashSet::default();
    for thread in &profile.threads {
        all.insert((THREAD_LABEL, thread.name.as_str()));
    }
    for labels in profile.label_sets.iter().chain(&profile.thread_labels) {
        for (name, value) in labels {
            all.insert((name.as_str(), value.as_str()));
        }
    }
    all
}
