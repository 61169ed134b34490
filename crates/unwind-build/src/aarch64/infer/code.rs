//! A stretch of code, and what its instructions suggest about where functions start.

use rustc_hash::FxHashSet;
use unspool_unwind::aarch64::{LINK, SP};

use crate::aarch64::instruction::{Instruction, NOP, decode, is_filler, words};
use crate::instructions::Flow;

/// `paciasp`, `pacibsp` and `bti c`
const STARTS_FUNCTION: [u32; 3] = [0xd503_233f, 0xd503_237f, 0xd503_245f];

/// No-ops are skipped for this many instructions.
const LONGEST_PADDING: usize = 16;

/// A prologue shows itself within this many instructions.
const PROLOGUE_WINDOW: usize = 8;

/// Its instructions are named by their indices.
pub(super) struct Code {
    start: u64,
    pub(super) words: Vec<u32>,
    call_targets: FxHashSet<u64>,
    /// The targets of conditional branches, which are inside functions.
    branch_targets: FxHashSet<u64>,
}

impl Code {
    pub(super) fn new(bytes: &[u8], start: u64) -> Self {
        let mut code = Self {
            start,
            words: words(bytes).collect(),
            call_targets: FxHashSet::default(),
            branch_targets: FxHashSet::default(),
        };
        for (_, instruction) in decode(bytes, start) {
            match instruction.flow() {
                Flow::Call(Some(target)) => {
                    code.call_targets.insert(target);
                }
                Flow::Branch(target) => {
                    code.branch_targets.insert(target);
                }
                _ => {}
            }
        }
        code
    }

    pub(super) fn address(&self, index: usize) -> u64 {
        self.start + 4 * index as u64
    }

    /// `None` outside the stretch.
    pub(super) fn index(&self, address: u64) -> Option<usize> {
        let index = (address.wrapping_sub(self.start) / 4) as usize;
        (index < self.words.len()).then_some(index)
    }

    pub(super) fn instruction(&self, index: usize) -> Instruction {
        Instruction::decode(self.words[index], self.address(index))
    }

    pub(super) fn is_called(&self, index: usize) -> bool {
        self.call_targets.contains(&self.address(index))
    }

    /// Whether a function or a case of a `switch` could start here.
    pub(super) fn could_start(&self, index: usize) -> bool {
        if is_filler(self.words[index]) {
            return false;
        }
        if self.is_called(index) {
            return true;
        }
        if self.branch_targets.contains(&self.address(index)) {
            return false;
        }
        let previous = (0..index)
            .rev()
            .take(LONGEST_PADDING)
            .find(|&at| self.words[at] != NOP);
        match previous.map(|previous| self.instruction(previous).flow()) {
            Some(Flow::Next | Flow::Branch(_)) => STARTS_FUNCTION.contains(&self.words[index]),
            Some(Flow::Call(_)) => self.starts_function(index),
            _ => self.instruction(index).flow() != Flow::Trap,
        }
    }

    /// Whether another function plainly starts here, so that the call before it never returns.
    pub(super) fn starts_function(&self, index: usize) -> bool {
        let mut ahead = (index..self.words.len()).take(LONGEST_PADDING);
        let Some(first) = ahead.find(|&at| self.words[at] != NOP) else {
            return true;
        };
        self.has_prologue(first)
            || STARTS_FUNCTION.contains(&self.words[first])
            || self.is_called(first)
    }

    /// Whether the code from `first` on saves the link register or makes room on the stack, before
    /// it leads anywhere else.
    fn has_prologue(&self, first: usize) -> bool {
        for index in (first..self.words.len()).take(PROLOGUE_WINDOW) {
            match self.instruction(index) {
                Instruction::Access(access) if access.registers.contains(&Some(LINK)) => {
                    return !access.is_load;
                }
                Instruction::Access(access) if access.base == SP && access.advance < 0 => {
                    return true;
                }
                Instruction::Add {
                    to: SP,
                    from: SP,
                    amount: ..0,
                } => return true,
                Instruction::Transfer(_) => return false,
                _ => {}
            }
        }
        false
    }
}
