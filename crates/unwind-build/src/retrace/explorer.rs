//! Finds the instructions that can follow a given one, in code whose bounds are not known.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::instructions::Decoded;

pub(crate) struct Explorer {
    /// The instructions so far, in the order in which they were reached.
    pub(crate) instructions: Vec<Decoded>,
    /// For each of those, the index of the instruction that first led to it.
    parents: Vec<Option<usize>>,
    seen: FxHashSet<u64>,
    pending: VecDeque<Pending>,
}

/// An address to decode, and the index of the instruction that leads there.
struct Pending {
    address: u64,
    parent: Option<usize>,
}

impl Explorer {
    pub(crate) fn new(start: u64) -> Self {
        Self {
            instructions: Vec::new(),
            parents: Vec::new(),
            seen: FxHashSet::default(),
            pending: [Pending {
                address: start,
                parent: None,
            }]
            .into(),
        }
    }

    /// Finds one more instruction. A call that never returns is followed by unrelated code, so
    /// paths with fewer calls come first.
    pub(crate) fn next(
        &mut self,
        mut decode: impl FnMut(u64) -> Option<Decoded>,
    ) -> Option<Decoded> {
        while let Some(Pending { address, parent }) = self.pending.pop_front() {
            if !self.seen.insert(address) {
                continue;
            }
            let Some(instruction) = decode(address) else {
                continue;
            };
            let index = Some(self.instructions.len());
            let successor = |address| Pending {
                address,
                parent: index,
            };
            self.instructions.push(instruction);
            self.parents.push(parent);
            if let Some(target) = instruction.target() {
                self.pending.push_front(successor(target));
            }
            if instruction.is_call() {
                self.pending.push_back(successor(instruction.end));
            } else if instruction.falls_through() {
                self.pending.push_front(successor(instruction.end));
            }
            return Some(instruction);
        }
        None
    }

    /// The instructions that lead to the one found last, from its predecessor back to the start.
    pub(crate) fn way_back(&self) -> impl Iterator<Item = &Decoded> {
        let last = self.parents.last().copied().flatten();
        std::iter::successors(last, |&index| self.parents[index])
            .map(|index| &self.instructions[index])
    }
}
