//! Code that no unwind information describes, and what inference has learned about it so far.

use std::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory};
use rustc_hash::FxHashSet;
use unspool_unwind::Rule;

use super::code::Code;
use super::marks::{Fact, FactId, Mark, Marks};
use crate::x86_64::frame::Frame;

pub(super) struct Gap<'a> {
    pub(super) code: Code<'a>,
    pub(super) marks: &'a mut Marks,
    pub(super) info: &'a mut InstructionInfoFactory,
    /// The rules of the rest of the file.
    pub(super) outside: &'a dyn Fn(u64) -> Rule,
    /// The frame at the last indirect jump, which the cases of a `switch` share.
    pub(super) switch_frame: Option<Frame>,
    /// The addresses within the gap that calls lead to.
    pub(super) call_targets: FxHashSet<u64>,
}

impl Gap<'_> {
    /// `None` outside the gap.
    #[inline]
    pub(super) fn mark(&self, address: u64) -> Option<Mark> {
        self.marks.get(self.code.position(address))
    }

    /// Notes that the current guess has reached `instruction`, with the fact `id`.
    #[inline]
    pub(super) fn mark_guessed(&mut self, instruction: &Instruction, id: FactId) {
        let position = self.code.position(instruction.ip());
        self.marks.guess(position, instruction.len(), id);
    }

    /// Gives `rule` to the code at `addresses`, whatever a guess has said of it.
    pub(super) fn settle(&mut self, addresses: Range<u64>, rule: Rule) {
        let position = self.code.position(addresses.start);
        let length = addresses.end.wrapping_sub(addresses.start) as usize;
        self.marks.settle(position, length, Fact::Rule(rule));
    }
}
