//! x86-64's answers to the questions of [`InstructionSet`].

use iced_x86::{Instruction, Mnemonic, Register};
use unspool_unwind::X86_64;

use super::instruction::{decode, falls_through, flow_of, is_padding, padding_length};
use super::{effect, infer, unframed};
use crate::instructions::{Decoded, Flows, Infer, InstructionSet, Unframed};

/// The first bytes of a direct and of an indirect call.
const CALL_OPCODES: &[u8] = &[0xe8, 0xff];
/// Those of `ret`, the three forms of `jmp`, `hlt`, `int3`, `nop`, and of `ud2` and the long
/// no-ops.
const ENDING_OPCODES: &[u8] = &[0xc3, 0xe9, 0xeb, 0xff, 0xf4, 0xcc, 0x90, 0x0f];
const RET: u8 = 0xc3;

impl InstructionSet for X86_64 {
    fn alignment(&self) -> u64 {
        1
    }

    fn ends_with_call(&self, code: &[u8]) -> bool {
        possible_last_instructions(code, CALL_OPCODES).any(|last| last.mnemonic() == Mnemonic::Call)
    }

    fn ends_flow(&self, code: &[u8]) -> bool {
        possible_last_instructions(code, ENDING_OPCODES)
            .any(|last| !falls_through(&last) || is_padding(&last))
    }

    fn ends_with_condition(&self, code: &[u8]) -> bool {
        let is_short = matches!(code, [.., 0x70..=0x7f, _]);
        let is_near = matches!(code, [.., 0x0f, 0x80..=0x8f, _, _, _, _]);
        (is_short || is_near) && !code.ends_with(&[RET])
    }

    fn starts_trampoline(&self, code: &[u8]) -> bool {
        // `mov %rbx, %rsp`
        code.starts_with(&[0x48, 0x89, 0xdc])
    }

    fn padding_length(&self, code: &[u8]) -> usize {
        padding_length(code)
    }

    fn flows(&self, code: &[u8], start: u64) -> Flows {
        decode(code, start)
            .map(|each| (each.ip()..each.next_ip(), flow_of(&each)))
            .collect()
    }

    fn may_change_frame(&self, code: &[u8]) -> bool {
        decode(code, 0).any(|each| {
            let is_call = each.mnemonic() == Mnemonic::Call;
            (each.is_stack_instruction() && !is_call) || each.op0_register() == Register::RSP
        })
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

/// x86 cannot be decoded backwards, so this tries each byte of `code` that is one of `opcodes`, and
/// gives the instructions that end exactly where `code` does.
fn possible_last_instructions(code: &[u8], opcodes: &[u8]) -> impl Iterator<Item = Instruction> {
    (0..code.len())
        .filter(|&start| opcodes.contains(&code[start]))
        .filter_map(|start| decode(&code[start..], start as u64).next())
        .filter(|instruction| instruction.next_ip() == code.len() as u64)
}
