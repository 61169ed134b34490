//! Which processes, threads and samples a query's matchers accept.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_profile::Labels;

use super::snapshot::Snapshot;
use crate::error::Result;
use crate::query::{Matcher, PID};
use crate::sample_labels::Label;

/// Applies a query's matchers, and remembers the answer for each pid and thread, since those recur
/// in every interval.
pub(super) struct Filter<'a> {
    matchers: &'a [Matcher],
    tests_pid: bool,
    pids: FxHashMap<u32, bool>,
    /// By their ids in `label_sets`.
    threads: FxHashMap<u64, ThreadLabels>,
}

pub(super) struct ThreadLabels {
    pub(super) labels: Rc<Labels>,
    /// Whether the query wants those of its samples that have no labels of their own.
    pub(super) is_accepted: bool,
}

impl<'a> Filter<'a> {
    pub(super) fn new(matchers: &'a [Matcher]) -> Self {
        Self {
            matchers,
            tests_pid: matchers.iter().any(|matcher| matcher.label() == PID),
            pids: FxHashMap::default(),
            threads: FxHashMap::default(),
        }
    }

    pub(super) fn accepts_pid(&mut self, pid: u32) -> bool {
        if !self.tests_pid {
            return true;
        }
        *self.pids.entry(pid).or_insert_with(|| {
            let text = pid.to_string();
            Matcher::accept(self.matchers, |name| (name == PID).then_some(&text[..]))
        })
    }

    pub(super) fn thread(
        &mut self,
        snapshot: &Snapshot<'_>,
        label_set: u64,
    ) -> Result<&ThreadLabels> {
        match self.threads.entry(label_set) {
            Entry::Occupied(entry) => Ok(entry.into_mut()),
            Entry::Vacant(entry) => {
                let labels = Rc::new(snapshot.label_set(label_set)?);
                let is_accepted = accepts_labels(self.matchers, &labels, &[]);
                Ok(entry.insert(ThreadLabels {
                    labels,
                    is_accepted,
                }))
            }
        }
    }
}

/// Applies the matchers that are not about the pid.
pub(super) fn accepts_labels(
    matchers: &[Matcher],
    of_thread: &Labels,
    of_sample: &[Label<'_>],
) -> bool {
    Matcher::accept(matchers, |name| {
        if name == PID {
            return None;
        }
        if let Some(value) = of_thread.get(name) {
            return Some(value);
        }
        let own = of_sample.iter().find(|label| label.name == name);
        Some(own.map_or("", |label| label.value))
    })
}
