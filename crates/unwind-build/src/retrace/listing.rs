//! The instructions of a function, with the ways between them.

use unspool_unwind::{Abi, Step};

use crate::instructions::{Decoded, Flow, InstructionSet};

pub(crate) struct Listing {
    abi: &'static Abi,
    /// In address order.
    pub(crate) instructions: Vec<Decoded>,
    /// Sorted.
    jumps: Vec<Jump>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Jump {
    target: u64,
    /// The index of the instruction that jumps.
    index: usize,
}

impl Listing {
    pub(crate) fn new(abi: &'static Abi, mut instructions: Vec<Decoded>) -> Self {
        instructions.sort_unstable_by_key(|instruction| instruction.address);
        let mut jumps = Vec::new();
        for (index, instruction) in instructions.iter().enumerate() {
            if let Some(target) = instruction.target() {
                jumps.push(Jump { target, index });
            }
        }
        jumps.sort_unstable();
        Self {
            abi,
            instructions,
            jumps,
        }
    }

    /// Decodes `code`, which lies at `start`, up to its first invalid instruction.
    pub(crate) fn of(abi: &'static Abi, set: &dyn InstructionSet, code: &[u8], start: u64) -> Self {
        let mut instructions = Vec::new();
        let mut address = start;
        while let Some(instruction) = set.decode(&code[(address - start) as usize..], address) {
            address = instruction.end;
            instructions.push(instruction);
        }
        Self::new(abi, instructions)
    }

    /// The instruction that starts at `address`.
    pub(crate) fn at(&self, address: u64) -> Option<Decoded> {
        Some(self.instructions[self.index_of(address)?])
    }

    pub(crate) fn index_of(&self, address: u64) -> Option<usize> {
        self.instructions
            .binary_search_by_key(&address, |instruction| instruction.address)
            .ok()
    }

    /// The instruction that falls through to the one at `index`.
    pub(crate) fn previous(&self, index: usize) -> Option<usize> {
        let previous = index.checked_sub(1)?;
        let instruction = &self.instructions[previous];
        (instruction.end == self.instructions[index].address && instruction.falls_through())
            .then_some(previous)
    }

    /// The indices of the instructions that can run just before the one at `index`.
    fn predecessors(&self, index: usize) -> impl Iterator<Item = usize> {
        let address = self.instructions[index].address;
        let first = self.jumps.partition_point(|jump| jump.target < address);
        let jumps = self.jumps[first..]
            .iter()
            .take_while(move |jump| jump.target == address);
        self.previous(index)
            .into_iter()
            .chain(jumps.map(|jump| jump.index))
    }

    /// The rule of each instruction, as far as it can be worked out backwards from the returns. An
    /// instruction whose rule `accept` refuses gets none, and the work goes no further that way.
    pub(crate) fn retrace(&self, accept: impl Fn(&Decoded, &Step) -> bool) -> Vec<Option<Step>> {
        let at_return = Step {
            inferred: true,
            ..self.abi.entry
        };
        let mut pending = Vec::new();
        for (index, instruction) in self.instructions.iter().enumerate() {
            if instruction.flow == Flow::Return {
                pending.push((index, at_return));
            }
        }
        let mut steps = vec![None; self.instructions.len()];
        while let Some((index, step)) = pending.pop() {
            if steps[index].is_some() || !accept(&self.instructions[index], &step) {
                continue;
            }
            steps[index] = Some(step);
            for earlier in self.predecessors(index) {
                if let Some(before) = self.instructions[earlier]
                    .effect
                    .rule_before(&step, self.abi)
                {
                    pending.push((earlier, before));
                }
            }
        }
        steps
    }
}
