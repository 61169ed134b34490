//! Short runs of instructions whose shape alone fixes their rules.

use iced_x86::{Instruction, Mnemonic, OpKind, Register as Reg};
use unspool_unwind::x86_64::at_height;
use unspool_unwind::{Base, Rule, Saved, Step};

use crate::x86_64::frame::Frame;
use crate::x86_64::instruction::{by_name, decode, immediate};

const RT_SIGRETURN: u8 = 15;
const VFORK: u8 = 58;

/// A PLT stub at the start of `code`: each instruction and its rule.
///
/// Whatever the linker, a stub pushes up to two words and jumps. It reaches a bound function with
/// none pushed, the PLT's header with one, and the resolver with two, the last of them from the
/// GOT.
pub(super) fn plt(code: &[u8], address: u64) -> Option<Vec<(Instruction, Rule)>> {
    let mut stub = Vec::new();
    let mut last_push = None;
    for instruction in decode(code, address).take(5) {
        stub.push(instruction);
        let through_got = instruction.is_ip_rel_memory_operand();
        let mut height = match (instruction.mnemonic(), last_push) {
            (Mnemonic::Endbr64, _) => continue,
            (Mnemonic::Mov, _)
                if instruction.op0_register() == Reg::R11D && immediate(&instruction).is_some() =>
            {
                continue;
            }
            (Mnemonic::Push, _) if through_got || is_index(&instruction) => {
                last_push = Some(through_got);
                continue;
            }
            (Mnemonic::Jmp, None) if through_got => 8,
            (Mnemonic::Jmp, Some(true)) if through_got => 24,
            (Mnemonic::Jmp, Some(false))
                if instruction.is_jmp_near() && instruction.near_branch_target() < address =>
            {
                16
            }
            _ => return None,
        };
        let rules = stub.into_iter().rev().map(|instruction| {
            height += instruction.stack_pointer_increment();
            (instruction, Rule::Step(at_height(height)))
        });
        let rules = rules.collect();
        return (height >= 8).then_some(rules);
    }
    None
}

fn is_index(push: &Instruction) -> bool {
    push.op0_kind() == OpKind::Immediate32to64 || push.op0_register() == Reg::R11
}

/// The start of `vfork`, which keeps its return address in a register while the child uses the
/// stack.
pub(super) fn vfork(code: &[u8], address: u64) -> Option<Vec<(Instruction, Rule)>> {
    // `pop`, `mov $58, %eax`, `syscall`, `push`
    let [
        0x58..=0x5f,
        0xb8,
        VFORK,
        0,
        0,
        0,
        0x0f,
        0x05,
        0x50..=0x57,
        ..,
    ] = code
    else {
        return None;
    };
    let holder = by_name(decode(code, address).next()?.op0_register())?;
    let popped = Rule::Step(Step {
        pc: Saved::Value(Base::Register(holder), 0),
        inferred: true,
        ..at_height(0)
    });
    Some(
        decode(code, address)
            .zip([Frame::ENTRY.rule(), popped, popped, popped])
            .collect(),
    )
}

/// The length of the signal trampoline at the start of `code`.
pub(super) fn signal_trampoline(code: &[u8]) -> Option<usize> {
    // `mov $15, %eax` or `%rax`, then `syscall`.
    match code {
        [0xb8, RT_SIGRETURN, 0, 0, 0, 0x0f, 0x05, ..] => Some(7),
        [0x48, 0xc7, 0xc0, RT_SIGRETURN, 0, 0, 0, 0x0f, 0x05, ..] => Some(9),
        _ => None,
    }
}

/// Whether `code` starts a process: with no branch before it, its first call gets the initial stack
/// pointer. The entry point of a shared library is often just its first function.
pub(super) fn starts_process(code: &[u8]) -> bool {
    let mut passes_stack = false;
    for instruction in decode(code, 0).take(16) {
        match instruction.mnemonic() {
            Mnemonic::Mov if instruction.op1_register() == Reg::RSP => {
                passes_stack |= instruction.op0_register() != Reg::RBP
            }
            Mnemonic::Call => return passes_stack,
            _ if instruction.flow_control() != iced_x86::FlowControl::Next => break,
            _ => {}
        }
    }
    false
}

/// Whether `code` starts with `endbr64`, a push of a register that callees keep, or a subtraction
/// from rsp.
pub(super) fn starts_prologue(code: &[u8]) -> bool {
    matches!(
        code,
        [0xf3, 0x0f, 0x1e, ..]
            | [0x53 | 0x55, ..]
            | [0x41, 0x54..=0x57, ..]
            | [0x48, 0x81 | 0x83, 0xec, ..]
    )
}

/// Whether `code` starts with one of the few opcodes that nearly all functions start with.
pub(super) fn could_start_function(code: &[u8]) -> bool {
    match code {
        _ if starts_prologue(code) => true,
        [0x40..=0x4f, opcode, ..] | [opcode, ..] => {
            matches!(opcode, 0x31 | 0x81 | 0x83 | 0x85 | 0x89 | 0x8b | 0x8d)
        }
        [] => false,
    }
}
