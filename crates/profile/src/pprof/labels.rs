//! How a sample's thread and labels correspond to pprof's labels.
//!
//! pprof has one flat list for each sample. The writer puts the thread's name, pid and tid there,
//! then the thread's labels, then the sample's own. Comments name the labels that are a thread's,
//! so that the reader can take the list apart again.

use std::collections::btree_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use super::input::Strings;
use super::proto;
use crate::input::Budget;
use crate::model::push;
use crate::{Error, LabelSetId, Labels, Profile, STATE_LABEL, Thread, ThreadId, WAITING};

pub(super) const THREAD_LABEL: &str = "thread";
pub(super) const PID_LABEL: &str = "pid";
pub(super) const TID_LABEL: &str = "tid";
/// What other profilers call [`THREAD_LABEL`].
const OTHER_THREAD_LABELS: [&str; 3] = ["thread_name", "thread name", "comm"];
/// In a file in which some sample waits, the state of the samples that have none in the model. It
/// lets `pprof -tagfocus` select them.
pub(super) const RUNNING: &str = "running";

/// The bytes of a map of labels that has any, without their text.
const MAP_BYTES: usize = 640;
/// What each label adds to that, without its text.
const LABEL_BYTES: usize = 64;

/// What one of pprof's lists of labels stands for in the model.
#[derive(Clone, Copy)]
pub(super) struct Ids {
    pub(super) thread: ThreadId,
    pub(super) labels: LabelSetId,
}

/// Fills in a profile's threads, their labels, and its sets of labels.
#[derive(Default)]
pub(super) struct LabelReader<'a> {
    /// The names of the labels that belong to a thread.
    thread_label_names: FxHashSet<&'a str>,
    /// Whether the writer of the file would have added [`RUNNING`].
    some_sample_waits: bool,
    lists: FxHashMap<&'a [proto::Label], Ids>,
    threads: FxHashMap<ThreadKey<'a>, ThreadId>,
    budget: Budget,
}

/// What tells one thread from another. A profile from the agent's store has no tids, so labels may
/// be the only difference.
#[derive(Default, PartialEq, Eq, Hash)]
struct ThreadKey<'a> {
    name: &'a str,
    pid: Option<u32>,
    tid: Option<u32>,
    labels: Labels,
}

impl<'a> LabelReader<'a> {
    pub(super) fn new(samples: &[proto::Sample], strings: &Strings<'a>) -> Self {
        let is = |index, expected| strings.get(index).is_ok_and(|text| text == expected);
        let mut labels = samples.iter().flat_map(|sample| &sample.label);
        Self {
            some_sample_waits: labels
                .any(|label| is(label.key, STATE_LABEL) && is(label.str, WAITING)),
            ..Self::default()
        }
    }

    /// Has labels of this name go to the thread, and not to the sample.
    pub(super) fn add_thread_label_name(&mut self, name: &'a str) {
        self.thread_label_names.insert(name);
    }

    pub(super) fn read(
        &mut self,
        list: &'a [proto::Label],
        strings: &Strings<'a>,
        profile: &mut Profile,
    ) -> Result<Ids, Error> {
        if let Some(&ids) = self.lists.get(list) {
            return Ok(ids);
        }
        let mut thread = ThreadKey::default();
        let mut own = Labels::new();
        let has_own_name = list.iter().any(|label| {
            label.str != 0
                && strings
                    .get(label.key)
                    .is_ok_and(|name| name == THREAD_LABEL)
        });
        for label in list {
            let name = strings.get(label.key)?;
            if name == THREAD_LABEL && thread.name.is_empty() {
                thread.name = strings.get(label.str)?;
            } else if name == PID_LABEL && thread.pid.is_none() && as_id(label).is_some() {
                thread.pid = as_id(label);
            } else if name == TID_LABEL && thread.tid.is_none() && as_id(label).is_some() {
                thread.tid = as_id(label);
            } else if self.thread_label_names.contains(name) && !thread.labels.contains_key(name) {
                add_label(&mut thread.labels, label, strings)?;
            } else if OTHER_THREAD_LABELS.contains(&name) && thread.name.is_empty() && !has_own_name
            {
                thread.name = strings.get(label.str)?;
            } else {
                add_label(&mut own, label, strings)?;
            }
        }
        if self.some_sample_waits && own.get(STATE_LABEL).is_some_and(|state| state == RUNNING) {
            own.remove(STATE_LABEL);
        }
        let ids = Ids {
            thread: self.intern_thread(thread, strings, profile)?,
            labels: self.intern_labels(own, profile)?,
        };
        self.lists.insert(list, ids);
        Ok(ids)
    }

    fn intern_thread(
        &mut self,
        mut key: ThreadKey<'a>,
        strings: &Strings<'a>,
        profile: &mut Profile,
    ) -> Result<ThreadId, Error> {
        // pprof's tools leave out a label whose value is zero, so zero and none are one thread.
        let thread = Thread {
            pid: *key.pid.get_or_insert(0),
            tid: *key.tid.get_or_insert(0),
            name: String::new(),
        };
        if let Some(&id) = self.threads.get(&key) {
            return Ok(id);
        }
        let name = strings.copy(key.name)?;
        let id = ThreadId(push(&mut profile.threads, Thread { name, ..thread }));
        if !self.thread_label_names.is_empty() {
            // Both the profile and the key hold them.
            self.budget.spend(2 * bytes_of(&key.labels))?;
            profile.thread_labels.push(key.labels.clone());
        }
        self.threads.insert(key, id);
        Ok(id)
    }

    fn intern_labels(
        &mut self,
        labels: Labels,
        profile: &mut Profile,
    ) -> Result<LabelSetId, Error> {
        let bytes = bytes_of(&labels);
        let known = profile.label_sets.iter().len();
        let id = profile.label_sets.intern(labels);
        if id.index() == known {
            self.budget.spend(bytes)?;
        }
        Ok(id)
    }
}

/// Another writer's `pid` or `tid` may mean something else. It is then a label like any other.
fn as_id(label: &proto::Label) -> Option<u32> {
    if label.str != 0 {
        return None;
    }
    u32::try_from(label.num).ok()
}

/// The model's labels are text, so a number becomes `4096`, or with a unit `4096 bytes`. Several
/// values under one name are joined by commas.
fn add_label(labels: &mut Labels, label: &proto::Label, strings: &Strings) -> Result<(), Error> {
    let value = if label.str != 0 || (label.num == 0 && label.num_unit == 0) {
        strings.owned(label.str)?
    } else if let Some(unit) = strings.optional(label.num_unit)? {
        format!("{} {unit}", label.num)
    } else {
        label.num.to_string()
    };
    match labels.entry(strings.owned(label.key)?) {
        Entry::Vacant(entry) => {
            entry.insert(value);
        }
        Entry::Occupied(mut entry) => {
            entry.get_mut().push(',');
            entry.get_mut().push_str(&value);
        }
    }
    Ok(())
}

fn bytes_of(labels: &Labels) -> usize {
    MAP_BYTES + LABEL_BYTES * labels.len()
}
