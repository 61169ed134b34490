//! arm64's answers to the questions of [`InstructionSet`].

use unspool_unwind::Aarch64;

use super::instruction::{Instruction, NOP, decode, is_filler, words};
use super::{effect, infer, unframed};
use crate::instructions::{Decoded, Flow, Flows, Infer, InstructionSet, Unframed};

/// The bits in which hints, such as landing pads, differ from a no-op.
const HINT_NUMBER: u32 = 0xfe0;
const MOV_X0_X19: u32 = 0xaa13_03e0;

impl InstructionSet for Aarch64 {
    fn alignment(&self) -> u64 {
        4
    }

    fn ends_with_call(&self, code: &[u8]) -> bool {
        matches!(last_flow(code), Some(Flow::Call(_)))
    }

    fn ends_flow(&self, code: &[u8]) -> bool {
        code.ends_with(&NOP.to_le_bytes())
            || last_flow(code).is_some_and(|flow| !flow.falls_through())
    }

    fn ends_with_condition(&self, code: &[u8]) -> bool {
        matches!(last_flow(code), Some(Flow::Branch(_)))
    }

    fn starts_trampoline(&self, code: &[u8]) -> bool {
        let after_hints = words(code).find(|word| word & !HINT_NUMBER != NOP);
        after_hints == Some(MOV_X0_X19)
    }

    fn starts_signal_trampoline(&self, code: &[u8]) -> bool {
        words(code)
            .take(infer::SIGNAL_TRAMPOLINE.len())
            .eq(infer::SIGNAL_TRAMPOLINE)
    }

    fn padding_length(&self, code: &[u8]) -> usize {
        4 * words(code).take_while(|&word| is_filler(word)).count()
    }

    fn flows(&self, code: &[u8], start: u64) -> Flows {
        decode(code, start)
            .map(|(address, instruction)| (address..address.wrapping_add(4), instruction.flow()))
            .collect()
    }

    /// Too many kinds of instruction can, for a quick look to rule them out.
    fn may_change_frame(&self, _code: &[u8]) -> bool {
        true
    }

    fn decode(&self, code: &[u8], address: u64) -> Option<Decoded> {
        effect::decode(code, address)
    }

    fn unframed(&self, code: &[u8]) -> Option<Unframed> {
        unframed::unframed(code)
    }

    fn inference(&self, entry_point: u64) -> Box<dyn Infer> {
        infer::start(entry_point)
    }
}

fn last_flow(code: &[u8]) -> Option<Flow> {
    let word = u32::from_le_bytes(*code.last_chunk()?);
    Some(Instruction::decode(word, 0).flow())
}
