//! Runs the instructions of one FDE, and notes a row wherever the location advances.

use std::ops::Range;

use gimli::{CallFrameInstruction as Op, UnwindSection};
use unspool_unwind::Abi;

use super::Bytes;
use super::states::{Prelude, StateId, States};
use crate::builder::{Builder, Change};

/// How deep `DW_CFA_remember_state` may nest.
const MAX_REMEMBERED: usize = 256;

pub(super) struct Machine {
    pub(super) states: States,
    remembered: Vec<StateId>,
    /// The rows of the last function, with offsets that count from its start.
    rows: Vec<Change>,
    /// Whether any state of that function saves the arguments of an exception's handler.
    saves_handler_arguments: bool,
}

impl Machine {
    pub(super) fn new(abi: &'static Abi) -> Self {
        Self {
            states: States::new(abi),
            remembered: Vec::new(),
            rows: Vec::new(),
            saves_handler_arguments: false,
        }
    }

    /// Describes the builder's open function as the last one that was run.
    #[inline(always)]
    pub(super) fn fill(&self, builder: &mut Builder) {
        builder.all_rows(&self.rows);
        if self.saves_handler_arguments {
            builder.note_handler_arguments();
        }
    }

    /// Runs the instructions of the function at `addresses`. `next_instruction` gives `Some(None)`
    /// at their end, and `None` for one that it cannot decode.
    ///
    /// The result is the last state, or the distance from the function's start at which an
    /// instruction failed.
    #[inline(always)]
    pub(super) fn run<'a>(
        &mut self,
        addresses: &Range<u64>,
        prelude: &Prelude<'a>,
        section: &impl UnwindSection<Bytes<'a>>,
        builder: &mut Builder,
        mut next_instruction: impl FnMut() -> Option<Option<Op<usize>>>,
    ) -> Result<StateId, u64> {
        self.remembered.clear();
        self.rows.clear();
        self.saves_handler_arguments = false;
        let length = (addresses.end - addresses.start).min(u32::MAX.into());
        let mut state = prelude.initial;
        let mut at: u64 = 0;
        loop {
            let next = match next_instruction().ok_or(at)? {
                Some(Op::AdvanceLoc { delta }) => {
                    let bytes = prelude
                        .cie
                        .code_alignment_factor()
                        .checked_mul(delta.into());
                    at.checked_add(bytes.ok_or(at)?).ok_or(at)?
                }
                Some(Op::SetLoc { address }) => match address.checked_sub(addresses.start) {
                    Some(next) if next >= at => next,
                    _ => return Err(at),
                },
                Some(other) => {
                    state = self.execute(state, other, prelude, section).ok_or(at)?;
                    continue;
                }
                None => length,
            };
            if next > at {
                let summary = self.states.summary(state, builder);
                self.rows.push(Change {
                    offset: at as u32,
                    rule: summary.rule,
                });
                self.saves_handler_arguments |= summary.saves_handler_arguments;
            }
            at = next;
            if at >= length {
                return Ok(state);
            }
        }
    }

    /// The state after an instruction that leaves the location alone; `None` if it cannot be run.
    #[inline(always)]
    fn execute<'a>(
        &mut self,
        state: StateId,
        instruction: Op<usize>,
        prelude: &Prelude<'a>,
        section: &impl UnwindSection<Bytes<'a>>,
    ) -> Option<StateId> {
        match instruction {
            Op::Nop | Op::ArgsSize { .. } | Op::NegateRaState => Some(state),
            Op::RememberState if self.remembered.len() == MAX_REMEMBERED => None,
            Op::RememberState => {
                self.remembered.push(state);
                Some(state)
            }
            Op::RestoreState => self.remembered.pop(),
            _ => self.states.after(state, instruction, prelude, section),
        }
    }
}
