//! Labels: names with values, which say more about a sample or a thread than its stack does.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ids::{LabelSetId, push};

/// The value of each label, by its name.
pub type Labels = BTreeMap<String, String>;

/// The label that tells a wait from time on the CPU. A sample without it was running.
pub const STATE_LABEL: &str = "state";
/// The value of [`STATE_LABEL`] for a thread that was off the CPU.
pub const WAITING: &str = "waiting";

/// The distinct sets of labels that a profile's samples have. Indexing by a [`LabelSetId`] gives a
/// set, and equal sets have the same id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelSets {
    sets: Vec<Arc<Labels>>,
    ids: FxHashMap<Arc<Labels>, LabelSetId>,
}

impl Default for LabelSets {
    /// Holds only [`LabelSetId::EMPTY`].
    fn default() -> Self {
        let mut sets = Self {
            sets: Vec::new(),
            ids: FxHashMap::default(),
        };
        sets.intern(Labels::new());
        sets
    }
}

impl LabelSets {
    /// The id of a set, which is added if it is new.
    pub fn intern(&mut self, labels: Labels) -> LabelSetId {
        if let Some(&id) = self.ids.get(&labels) {
            return id;
        }
        let labels = Arc::new(labels);
        let id = LabelSetId(push(&mut self.sets, Arc::clone(&labels)));
        self.ids.insert(labels, id);
        id
    }

    /// The id of the set whose one label says that a thread was off the CPU.
    pub fn intern_waiting(&mut self) -> LabelSetId {
        self.intern(Labels::from([(STATE_LABEL.into(), WAITING.into())]))
    }

    /// Every set, in the order of their ids.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Labels> {
        self.sets.iter().map(Arc::as_ref)
    }
}

impl Index<LabelSetId> for LabelSets {
    type Output = Labels;

    fn index(&self, id: LabelSetId) -> &Labels {
        &self.sets[id.index()]
    }
}
