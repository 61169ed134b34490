//! Decodes x86-64 instructions with iced, and tells what unwinding needs to know of one.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    InstructionInfoOptions, Mnemonic, OpAccess, Register as Reg,
};
use unspool_unwind::Register;

use crate::instructions::Flow;

/// The general register that the decoder calls `register`.
pub(super) fn by_name(register: Reg) -> Option<Register> {
    const BY_ENCODING: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register
        .is_gpr64()
        .then(|| Register(BY_ENCODING[register.number() % 16]))
}

pub(super) fn flow_of(instruction: &Instruction) -> Flow {
    match instruction.flow_control() {
        FlowControl::Return => Flow::Return,
        FlowControl::IndirectBranch => Flow::JumpIndirect,
        FlowControl::ConditionalBranch => Flow::Branch(instruction.near_branch_target()),
        FlowControl::UnconditionalBranch => Flow::Jump(instruction.near_branch_target()),
        _ if instruction.mnemonic() == Mnemonic::Call => Flow::Call(
            instruction
                .is_call_near()
                .then(|| instruction.near_branch_target()),
        ),
        _ if falls_through(instruction) => Flow::Next,
        _ => Flow::Trap,
    }
}

/// Most gaps hold nothing but padding, so this decodes nothing.
pub(super) fn padding_length(code: &[u8]) -> usize {
    let mut rest = code;
    loop {
        let prefixes = rest
            .iter()
            .take(14)
            .take_while(|&&byte| matches!(byte, 0x66 | 0x2e))
            .count();
        let length = match rest[prefixes..] {
            [0x00 | 0x90 | 0xcc, ..] => 1,
            [0x0f, 0x1f, 0x00, ..] => 3,
            [0x0f, 0x1f, 0x40, _, ..] => 4,
            [0x0f, 0x1f, 0x44, _, _, ..] => 5,
            [0x0f, 0x1f, 0x80, _, _, _, _, ..] => 7,
            [0x0f, 0x1f, 0x84, _, _, _, _, _, ..] => 8,
            _ => return code.len() - rest.len(),
        };
        rest = &rest[prefixes + length..];
    }
}

pub(super) fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

pub(super) fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(
        instruction.flow_control(),
        Return | UnconditionalBranch | IndirectBranch | Exception
    ) && !matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3)
}

/// The instructions of `code`, which lies at `address`, up to the first invalid one.
pub(super) fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
        .into_iter()
        .take_while(|instruction| !instruction.is_invalid())
}

/// The second operand, if it is a constant.
pub(super) fn immediate(instruction: &Instruction) -> Option<u64> {
    (instruction.op_count() == 2).then(|| instruction.try_immediate(1).ok())?
}

/// The 64-bit registers that `instruction` may change.
pub(super) fn written<'a>(
    instruction: &Instruction,
    info: &'a mut InstructionInfoFactory,
) -> impl Iterator<Item = Reg> + use<'a> {
    (info
        .info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE)
        .used_registers()
        .iter())
    .filter(|used| {
        !matches!(
            used.access(),
            OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
        )
    })
    .map(|used| used.register().full_register())
}
