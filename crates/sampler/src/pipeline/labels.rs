//! Keeps each distinct set of labels of a part of a recording once, and gives it an id.

use rustc_hash::FxHashMap;
use unspool_profile::{
    BLOCKED, LabelSetId, LabelSets, Labels, RUNNABLE, STATE_LABEL, WAIT_LABEL, WAITING,
    WAKER_LABEL, WAKER_TID_LABEL,
};

use crate::waits::Phase;

/// Any wait in a Python has these two, if a thread had the GIL as it began. Only the names of its frames
/// can tell whether it was a wait for that. Their names are no program's, since those lose their control characters.
pub const GIL_HOLDER_LABEL: &str = "\0gil_holder";
/// See [`GIL_HOLDER_LABEL`].
pub const GIL_HOLDER_TID_LABEL: &str = "\0gil_holder_tid";

/// About what a set takes, with the total that it keeps apart from others.
pub(super) const BYTES_PER_SET: usize = 1 << 10;

pub(super) struct SampleLabels {
    sets: LabelSets,
    /// Each request has ids of its own, so a long recording could have any number of sets.
    max_sets: usize,
    /// How many samples have lost their labels to that limit.
    pub(super) dropped: u64,
    /// By the set that a wait's stack came with.
    of_waits: FxHashMap<(LabelSetId, Phase), LabelSetId>,
}

impl SampleLabels {
    pub(super) fn new(memory_limit: usize) -> Self {
        Self {
            sets: LabelSets::default(),
            max_sets: memory_limit / BYTES_PER_SET,
            dropped: 0,
            of_waits: FxHashMap::default(),
        }
    }

    /// The id of the labels that a sample's runtimes have found.
    pub(super) fn intern(&mut self, labels: Labels) -> LabelSetId {
        if labels.is_empty() {
            return LabelSetId::EMPTY;
        }
        if self.sets.iter().len() < self.max_sets {
            return self.sets.intern(labels);
        }
        self.sets.find(&labels).unwrap_or_else(|| {
            self.dropped += 1;
            LabelSetId::EMPTY
        })
    }

    /// The id of the set `own`, together with what is known of a part of a wait.
    pub(super) fn of_wait(&mut self, own: LabelSetId, phase: Phase) -> LabelSetId {
        *self
            .of_waits
            .entry((own, phase))
            .or_insert_with_key(|(_, phase)| {
                let mut labels = self.sets[own].clone();
                let mut add = |name: &str, value: &str| labels.insert(name.into(), value.into());
                add(STATE_LABEL, WAITING);
                match phase {
                    Phase::Runnable => add(WAIT_LABEL, RUNNABLE),
                    Phase::Blocked(_) => add(WAIT_LABEL, BLOCKED),
                };
                if let Phase::Blocked(Some(waker)) = phase {
                    add(WAKER_LABEL, &waker.name);
                    if waker.tid != 0 {
                        add(WAKER_TID_LABEL, &waker.tid.to_string());
                    }
                }
                self.sets.intern(labels)
            })
    }

    /// Takes the sets, and starts the ids anew.
    pub(super) fn take(&mut self) -> LabelSets {
        self.of_waits.clear();
        std::mem::take(&mut self.sets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_a_known_set_is_kept_and_a_new_one_is_counted() {
        let mut all = SampleLabels::new(3 * BYTES_PER_SET);
        let mut intern = |id: u32| all.intern(Labels::from([("id".into(), id.to_string())])).0;
        assert_eq!([1, 2, 3, 1, 4].map(&mut intern), [1, 2, 0, 1, 0]);
        assert_eq!(all.dropped, 2);
    }
}
