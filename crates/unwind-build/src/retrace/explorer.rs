//! Finds the instructions that can follow a given one, in code whose bounds are not known.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::instructions::Decoded;

pub(crate) struct Explorer {
    /// In the order found.
    pub(crate) found: Vec<Decoded>,
    /// For each of those, the index of the instruction that first led to it.
    parents: Vec<Option<usize>>,
    seen: FxHashSet<u64>,
    pending: VecDeque<(u64, Option<usize>)>,
}

impl Explorer {
    pub(crate) fn new(start: u64) -> Self {
        Self {
            found: Vec::new(),
            parents: Vec::new(),
            seen: FxHashSet::default(),
            pending: [(start, None)].into(),
        }
    }

    /// Finds one more instruction. A call that never returns is followed by unrelated code, so
    /// paths with fewer calls come first.
    pub(crate) fn next(
        &mut self,
        mut decode: impl FnMut(u64) -> Option<Decoded>,
    ) -> Option<Decoded> {
        while let Some((address, parent)) = self.pending.pop_front() {
            if !self.seen.insert(address) {
                continue;
            }
            let Some(instruction) = decode(address) else {
                continue;
            };
            let index = Some(self.found.len());
            self.found.push(instruction);
            self.parents.push(parent);
            if let Some(target) = instruction.target() {
                self.pending.push_front((target, index));
            }
            if instruction.is_call() {
                self.pending.push_back((instruction.end, index));
            } else if instruction.falls_through() {
                self.pending.push_front((instruction.end, index));
            }
            return Some(instruction);
        }
        None
    }

    /// The instructions that lead to the one found last, from its predecessor back to the start.
    pub(crate) fn way_back(&self) -> impl Iterator<Item = &Decoded> {
        let last = self.parents.last().copied().flatten();
        std::iter::successors(last, |&index| self.parents[index]).map(|index| &self.found[index])
    }
}
