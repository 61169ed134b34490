//! Decodes x86-64 instructions with iced, and tells what unwinding needs to know of one.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    InstructionInfoOptions, Mnemonic, OpAccess, Register as Reg,
};
use unspool_unwind::Register;

use crate::instructions::Flow;

/// An instruction has up to 15 bytes, of which one is its opcode.
const MAX_PREFIXES: usize = 14;

/// The DWARF number of `register`, if it is the whole of a general register.
pub(super) fn general_register(register: Reg) -> Option<Register> {
    let number = match register {
        Reg::RAX => 0,
        Reg::RDX => 1,
        Reg::RCX => 2,
        Reg::RBX => 3,
        Reg::RSI => 4,
        Reg::RDI => 5,
        Reg::RBP => 6,
        Reg::RSP => 7,
        // From r8 on, DWARF and the processor agree.
        _ if register.is_gpr64() => register.number() as u8,
        _ => return None,
    };
    Some(Register(number))
}

pub(super) fn flow_of(instruction: &Instruction) -> Flow {
    match instruction.flow_control() {
        FlowControl::Return => Flow::Return,
        FlowControl::IndirectBranch => Flow::JumpIndirect,
        FlowControl::ConditionalBranch => Flow::Branch(instruction.near_branch_target()),
        FlowControl::UnconditionalBranch => Flow::Jump(instruction.near_branch_target()),
        _ if instruction.is_call_near() => Flow::Call(Some(instruction.near_branch_target())),
        _ if instruction.mnemonic() == Mnemonic::Call => Flow::Call(None),
        _ if falls_through(instruction) => Flow::Next,
        _ => Flow::Trap,
    }
}

/// The length of the no-ops and filler at the start of `code`. Most gaps hold nothing else, so this
/// goes by bytes and spares the decoder.
pub(super) fn padding_length(code: &[u8]) -> usize {
    let mut rest = code;
    loop {
        let prefixes = rest
            .iter()
            .take(MAX_PREFIXES)
            .take_while(|&&byte| matches!(byte, 0x66 | 0x2e))
            .count();
        let length = match rest[prefixes..] {
            // Zeros, `nop` and `int3`
            [0x00 | 0x90 | 0xcc, ..] => 1,
            // The long no-ops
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

/// Whether [`padding_length`] is above 0, at a cost that does not grow with the padding.
pub(super) fn starts_with_padding(code: &[u8]) -> bool {
    padding_length(&code[..code.len().min(16)]) > 0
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
    if instruction.op_count() != 2 {
        return None;
    }
    instruction.try_immediate(1).ok()
}

/// The 64-bit registers that `instruction` may change.
pub(super) fn written<'a>(
    instruction: &Instruction,
    info: &'a mut InstructionInfoFactory,
) -> impl Iterator<Item = Reg> + use<'a> {
    use OpAccess::{CondRead, NoMemAccess, Read};
    let info = info.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE);
    info.used_registers()
        .iter()
        .filter(|used| {
            !matches!(
                used.access(),
                OpAccess::None | Read | CondRead | NoMemAccess
            )
        })
        .map(|used| used.register().full_register())
}
