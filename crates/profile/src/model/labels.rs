//! Labels: names with values, which say more about a sample or a thread than its stack does.

use std::collections::BTreeMap;
use std::ops::Index;

use super::ids::LabelSetId;
use crate::numbering::Numbering;

/// The value of each label, by its name.
pub type Labels = BTreeMap<String, String>;

/// The label that tells a wait from time on the CPU. A sample without it was running.
pub const STATE_LABEL: &str = "state";
/// The value of [`STATE_LABEL`] for a thread that was off the CPU.
pub const WAITING: &str = "waiting";

/// What a thread that was off the CPU was waiting for: [`BLOCKED`], [`RUNNABLE`] or [`GIL`].
pub const WAIT_LABEL: &str = "wait";
/// For something to happen.
pub const BLOCKED: &str = "blocked";
/// For a CPU alone.
pub const RUNNABLE: &str = "runnable";
/// For Python's global interpreter lock.
pub const GIL: &str = "gil";

/// The name of the thread that ended a wait, or in brackets what else did.
pub const WAKER_LABEL: &str = "waker";
/// That thread's id.
pub const WAKER_TID_LABEL: &str = "waker_tid";
/// Its functions at that moment, innermost first, with [`WAKER_STACK_SEPARATOR`] between them.
pub const WAKER_STACK_LABEL: &str = "waker_stack";
/// It reads as "called from".
pub const WAKER_STACK_SEPARATOR: &str = " <- ";

/// The request that a thread was working on, in hexadecimal.
pub const TRACE_ID_LABEL: &str = "trace_id";
/// The part of that request, likewise.
pub const SPAN_ID_LABEL: &str = "span_id";

/// The name of a sample's thread, where that goes with its labels.
pub(crate) const THREAD_LABEL: &str = "thread";
/// The labels that every sample has, whether or not its profile lists them.
pub const BUILT_IN_LABELS: [&str; 4] = [THREAD_LABEL, "pid", "tid", STATE_LABEL];

/// Whether a sample's label of this name means something to unspool, so that no program may set it.
pub fn is_reserved_label(name: &str) -> bool {
    let of_waits = [WAIT_LABEL, WAKER_LABEL, WAKER_TID_LABEL, WAKER_STACK_LABEL];
    of_waits.contains(&name) || BUILT_IN_LABELS.contains(&name)
}

/// The distinct sets of labels that a profile's samples have. Indexing by a [`LabelSetId`] gives a
/// set, and equal sets have the same id.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelSets {
    sets: Numbering<Labels>,
    /// The unit of each label whose values are numbers, by its name.
    units: BTreeMap<String, String>,
}

impl Default for LabelSets {
    /// Holds only [`LabelSetId::EMPTY`].
    fn default() -> Self {
        let mut sets = Self {
            sets: Numbering::default(),
            units: BTreeMap::new(),
        };
        sets.intern(Labels::new());
        sets
    }
}

impl LabelSets {
    /// The id of a set, which is added if it is new.
    pub fn intern(&mut self, labels: Labels) -> LabelSetId {
        LabelSetId(self.sets.number(labels))
    }

    /// The id of a set, if it has one.
    pub fn find(&self, labels: &Labels) -> Option<LabelSetId> {
        self.sets.find(labels).map(LabelSetId)
    }

    /// The id of the set whose one label says that a thread was off the CPU.
    pub fn intern_waiting(&mut self) -> LabelSetId {
        self.intern(Labels::from([(STATE_LABEL.into(), WAITING.into())]))
    }

    /// Every set, in the order of their ids.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Labels> {
        self.sets.iter()
    }

    /// Says that the values of a label are whole numbers in `unit`, which may be empty. They are
    /// still held as text, but pprof files have them as numbers, so that its tools can select a
    /// range of them.
    pub fn set_unit_of_numbers(&mut self, name: &str, unit: &str) {
        self.units.insert(name.into(), unit.into());
    }

    /// The unit of a label whose values are numbers.
    pub fn unit_of_numbers(&self, name: &str) -> Option<&str> {
        self.units.get(name).map(String::as_str)
    }

    /// A table with the same units, and with no set but the empty one.
    pub(super) fn without_sets(&self) -> Self {
        Self {
            units: self.units.clone(),
            ..Self::default()
        }
    }
}

impl Index<LabelSetId> for LabelSets {
    type Output = Labels;

    fn index(&self, id: LabelSetId) -> &Labels {
        &self.sets[id.0]
    }
}
