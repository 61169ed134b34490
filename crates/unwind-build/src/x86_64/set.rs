//! x86-64's answers to the questions of [`InstructionSet`].

use iced_x86::{Instruction, Mnemonic, Register};
use unspool_unwind::X86_64;

use super::instruction::{decode, falls_through, flow_of, is_padding, padding_length};
use super::{effect, infer, unframed};
use crate::instructions::{Decoded, Flows, Infer, InstructionSet, Unframed};

/// The first bytes of `ret`, the three forms of `jmp`, `hlt`, `int3`, `nop`, and of `ud2` and the long
/// no-ops.
const ENDING_OPCODES: &[u8] = &[0xc3, 0xe9, 0xeb, 0xff, 0xf4, 0xcc, 0x90, 0x0f];
const RET: u8 = 0xc3;

impl InstructionSet for X86_64 {
    fn alignment(&self) -> u64 {
        1
    }

    fn ends_with_call(&self, code: &[u8]) -> bool {
        (0..code.len()).any(|start| length_of_call(&code[start..]) == Some(code.len() - start))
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

    fn starts_signal_trampoline(&self, code: &[u8]) -> bool {
        infer::signal_trampoline(code).is_some()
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

/// The length of the near call that `code` starts with. The decoder would allocate its tables first.
fn length_of_call(code: &[u8]) -> Option<usize> {
    let (modrm, sib) = match *code {
        [0xe8, ..] => return Some(5),
        [0xff, modrm, ..] if modrm >> 3 & 7 == 2 => (modrm, code.get(2)),
        _ => return None,
    };
    // Intel's manual, volume 2, tables 2-2 and 2-3.
    let (mode, has_sib) = (modrm >> 6, modrm >> 6 != 3 && modrm & 7 == 4);
    let base = if has_sib { sib? & 7 } else { modrm & 7 };
    let displacement = match mode {
        0 if base == 5 => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    Some(2 + usize::from(has_sib) + displacement)
}

/// x86 cannot be decoded backwards, so this tries each byte of `code` that is one of `opcodes`, and
/// gives the instructions that end exactly where `code` does.
fn possible_last_instructions(code: &[u8], opcodes: &[u8]) -> impl Iterator<Item = Instruction> {
    (0..code.len())
        .filter(|&start| opcodes.contains(&code[start]))
        .filter_map(|start| decode(&code[start..], start as u64).next())
        .filter(|instruction| instruction.next_ip() == code.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_indirect_call_has_the_length_that_the_decoder_finds() {
        for [modrm, sib] in (0..=u16::MAX).map(u16::to_le_bytes) {
            let code = [0xff, modrm, sib, 1, 2, 3, 4];
            let call = decode(&code, 0)
                .next()
                .filter(Instruction::is_call_near_indirect);
            assert_eq!(
                length_of_call(&code),
                call.map(|call| call.len()),
                "{code:x?}"
            );
        }
    }
}
