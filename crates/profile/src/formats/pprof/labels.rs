//! How a sample's thread and labels correspond to pprof's labels.
//!
//! pprof has one flat list for each sample. The writer puts the thread's name, pid and tid there,
//! then the thread's labels, then the sample's own. Comments name the labels that are a thread's,
//! so that the reader can take the list apart again.

use std::collections::{btree_map, hash_map};

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::proto;
use super::tables::{StringWriter, Strings};
use crate::formats::input::Budget;
use crate::model::{THREAD_LABEL, push};
use crate::{
    Error, LabelSetId, LabelSets, Labels, Profile, STATE_LABEL, Sample, Thread, ThreadId, WAITING,
};

const PID_LABEL: &str = "pid";
const TID_LABEL: &str = "tid";
/// What other profilers call [`THREAD_LABEL`].
const OTHER_THREAD_LABELS: [&str; 3] = ["thread_name", "thread name", "comm"];
/// In a file in which some sample waits, the state of the samples that have none in the model. It
/// lets `pprof -tagfocus` select them.
const RUNNING: &str = "running";

/// What one of pprof's lists of labels stands for in the model.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Ids {
    pub(super) thread: ThreadId,
    pub(super) labels: LabelSetId,
}

/// Encodes each distinct list once.
pub(super) struct LabelWriter<'a> {
    profile: &'a Profile,
    some_sample_waits: bool,
    lists: FxHashMap<Ids, Vec<u8>>,
}

impl<'a> LabelWriter<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            some_sample_waits: profile.samples.iter().any(|it| profile.is_waiting(it)),
            lists: FxHashMap::default(),
        }
    }

    /// The labels of a sample, as encoded fields of a `proto::Sample`.
    pub(super) fn encoded(&mut self, sample: &Sample, strings: &mut StringWriter) -> &[u8] {
        let ids = Ids {
            thread: sample.thread,
            labels: sample.labels,
        };
        let entry = match self.lists.entry(ids) {
            hash_map::Entry::Occupied(known) => return known.into_mut(),
            hash_map::Entry::Vacant(entry) => entry,
        };
        let mut message = proto::Sample {
            label: list_of(self.profile, ids, strings),
            ..Default::default()
        };
        let has_state = self.profile.label_sets[ids.labels].contains_key(STATE_LABEL);
        if self.some_sample_waits && !has_state {
            message
                .label
                .push(text_label(STATE_LABEL, RUNNING, strings));
        }
        entry.insert(message.encode_to_vec())
    }
}

fn list_of(profile: &Profile, ids: Ids, strings: &mut StringWriter) -> Vec<proto::Label> {
    let thread = profile.thread(ids.thread);
    let mut list = vec![
        text_label(THREAD_LABEL, &thread.name, strings),
        number_label(PID_LABEL, thread.pid.into(), "", strings),
        number_label(TID_LABEL, thread.tid.into(), "", strings),
    ];
    let of_thread = profile.labels_of_thread(ids.thread);
    for (name, value) in of_thread.iter().chain(&profile.label_sets[ids.labels]) {
        if let Some(unit) = profile.label_sets.unit_of_numbers(name)
            && let Ok(number) = value.parse()
        {
            list.push(number_label(name, number, unit, strings));
        } else {
            list.push(text_label(name, value, strings));
        }
    }
    list
}

fn text_label(name: &str, value: &str, strings: &mut StringWriter) -> proto::Label {
    proto::Label {
        key: strings.index(name),
        str: strings.index(value),
        ..Default::default()
    }
}

fn number_label(name: &str, number: i64, unit: &str, strings: &mut StringWriter) -> proto::Label {
    proto::Label {
        key: strings.index(name),
        str: 0,
        num: number,
        num_unit: strings.index(unit),
    }
}

/// Fills in a profile's threads, their labels, and its sets of labels.
#[derive(Default)]
pub(super) struct LabelReader<'a> {
    /// The names of the labels that belong to a thread.
    thread_label_names: FxHashSet<&'a str>,
    /// If so, [`RUNNING`] says no more than having no state does.
    some_sample_waits: bool,
    lists: FxHashMap<&'a [proto::Label], Ids>,
    threads: FxHashMap<ThreadKey<'a>, ThreadId>,
    budget: Budget,
}

/// What tells one thread from another. A profile from the agent's store has no tids, so labels may
/// be the only difference.
#[derive(PartialEq, Eq, Hash)]
struct ThreadKey<'a> {
    name: &'a str,
    pid: u32,
    tid: u32,
    labels: Labels,
}

impl<'a> LabelReader<'a> {
    pub(super) fn new(samples: &[proto::Sample], strings: &Strings<'a>) -> Self {
        let is = |index, expected| strings.get(index).is_ok_and(|text| text == expected);
        let is_wait = |label: &proto::Label| is(label.key, STATE_LABEL) && is(label.str, WAITING);
        Self {
            some_sample_waits: samples.iter().flat_map(|it| &it.label).any(is_wait),
            ..Self::default()
        }
    }

    /// Has a sample's first label of this name go to its thread.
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
        let mut rest = Vec::with_capacity(list.len());
        for label in list {
            let name = strings.get(label.key)?;
            rest.push(Named { name, label });
        }
        let mut thread = ThreadKey {
            name: take_thread_name(&mut rest, strings)?,
            pid: take_id(&mut rest, PID_LABEL),
            tid: take_id(&mut rest, TID_LABEL),
            labels: Labels::new(),
        };
        let mut own = Labels::new();
        for Named { name, label } in rest {
            let value = value_of(name, label, strings, &mut profile.label_sets)?;
            if self.thread_label_names.contains(name) && !thread.labels.contains_key(name) {
                thread.labels.insert(strings.copy(name)?, value);
            } else {
                add_value(&mut own, strings.copy(name)?, value);
            }
        }
        if self.some_sample_waits && own.get(STATE_LABEL).is_some_and(|state| state == RUNNING) {
            own.remove(STATE_LABEL);
        }
        let ids = Ids {
            thread: self.intern_thread(thread, strings, profile)?,
            labels: self.intern_labels(own, &mut profile.label_sets)?,
        };
        self.lists.insert(list, ids);
        Ok(ids)
    }

    fn intern_thread(
        &mut self,
        key: ThreadKey<'a>,
        strings: &Strings<'a>,
        profile: &mut Profile,
    ) -> Result<ThreadId, Error> {
        if let Some(&id) = self.threads.get(&key) {
            return Ok(id);
        }
        let thread = Thread {
            pid: key.pid,
            tid: key.tid,
            name: strings.copy(key.name)?,
        };
        let id = ThreadId(push(&mut profile.threads, thread));
        if !self.thread_label_names.is_empty() {
            // Both the profile and the key hold them.
            self.budget.spend(2 * memory_of(&key.labels))?;
            profile.thread_labels.push(key.labels.clone());
        }
        self.threads.insert(key, id);
        Ok(id)
    }

    fn intern_labels(&mut self, labels: Labels, sets: &mut LabelSets) -> Result<LabelSetId, Error> {
        let memory = memory_of(&labels);
        let next_index = sets.iter().len();
        let id = sets.intern(labels);
        if id.index() == next_index {
            self.budget.spend(memory)?;
        }
        Ok(id)
    }
}

/// A label with its name looked up.
struct Named<'a> {
    name: &'a str,
    label: &'a proto::Label,
}

/// Removes the first label that is wanted from a list.
fn take<'a>(
    list: &mut Vec<Named<'a>>,
    is_wanted: impl Fn(&Named<'a>) -> bool,
) -> Option<&'a proto::Label> {
    let index = list.iter().position(is_wanted)?;
    Some(list.remove(index).label)
}

fn take_thread_name<'a>(
    list: &mut Vec<Named<'a>>,
    strings: &Strings<'a>,
) -> Result<&'a str, Error> {
    let ours = take(list, |it| it.name == THREAD_LABEL && it.label.num == 0);
    let is_other = |it: &Named<'_>| OTHER_THREAD_LABELS.contains(&it.name) && it.label.str != 0;
    match ours.or_else(|| take(list, is_other)) {
        Some(label) => strings.get(label.str),
        None => Ok(""),
    }
}

/// It is 0 if the list has none. Another writer's `pid` or `tid` may be text or out of range, and
/// is then left to be a label like any other.
fn take_id(list: &mut Vec<Named<'_>>, name: &str) -> u32 {
    let is_id = |label: &proto::Label| label.str == 0 && u32::try_from(label.num).is_ok();
    let label = take(list, |it| it.name == name && is_id(it.label));
    label.map_or(0, |label| label.num as u32)
}

/// The model's values are text. So a number becomes its digits, and `sets` keeps its unit.
fn value_of(
    name: &str,
    label: &proto::Label,
    strings: &Strings<'_>,
    sets: &mut LabelSets,
) -> Result<String, Error> {
    // A bare zero is encoded just as empty text is.
    let is_text = label.str != 0 || (label.num == 0 && label.num_unit == 0);
    if is_text {
        return strings.owned(label.str);
    }
    let unit = strings.owned(label.num_unit)?;
    match sets.unit_of_numbers(name) {
        None => sets.set_unit_of_numbers(name, &unit),
        Some(usual) if usual != unit => return Ok(format!("{} {unit}", label.num)),
        Some(_) => {}
    }
    Ok(label.num.to_string())
}

/// pprof allows several values under one name, and the model has one. They are joined by commas.
fn add_value(labels: &mut Labels, name: String, value: String) {
    match labels.entry(name) {
        btree_map::Entry::Vacant(entry) => {
            entry.insert(value);
        }
        btree_map::Entry::Occupied(mut entry) => {
            entry.get_mut().push(',');
            entry.get_mut().push_str(&value);
        }
    }
}

/// About the bytes that some labels take without their text, which [`Strings`] counts.
fn memory_of(labels: &Labels) -> usize {
    const FIRST_NODE: usize = 640;
    const EACH_LABEL: usize = 64;
    FIRST_NODE + EACH_LABEL * labels.len()
}
