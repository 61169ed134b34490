//! Short runs of instructions whose shape alone fixes their rules.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register as Reg};
use unspool_unwind::x86_64::at_height;
use unspool_unwind::{Base, Rule, Saved, Step};

use crate::x86_64::frame::Frame;
use crate::x86_64::instruction::{decode, general_register, immediate};

const RT_SIGRETURN: u8 = 15;
const VFORK: u8 = 58;

/// The most instructions of a PLT stub.
const LONGEST_STUB: usize = 5;

/// A process makes its first call within this many instructions.
const LONGEST_ENTRY: usize = 16;

/// What a PLT stub has pushed last.
#[derive(Clone, Copy)]
enum Pushed {
    Nothing,
    /// The index of its relocation.
    Index,
    /// A word of the GOT.
    GotEntry,
}

/// A PLT stub at the start of `code`: each instruction and its rule.
///
/// Whatever the linker, a stub pushes up to two words and jumps. It reaches a bound function with
/// none pushed, the PLT's header with one, and the resolver with two, the last of them from the
/// GOT.
pub(super) fn plt(code: &[u8], address: u64) -> Option<Vec<(Instruction, Rule)>> {
    let mut stub = Vec::new();
    let mut pushed = Pushed::Nothing;
    for instruction in decode(code, address).take(LONGEST_STUB) {
        stub.push(instruction);
        let through_got = instruction.is_ip_rel_memory_operand();
        let jumps_back = instruction.is_jmp_near() && instruction.near_branch_target() < address;
        match (instruction.mnemonic(), pushed) {
            (Mnemonic::Endbr64, _) => {}
            // mold passes the index in r11.
            (Mnemonic::Mov, _)
                if instruction.op0_register() == Reg::R11D && immediate(&instruction).is_some() => {
            }
            (Mnemonic::Push, _) if through_got => pushed = Pushed::GotEntry,
            (Mnemonic::Push, _) if is_index(&instruction) => pushed = Pushed::Index,
            (Mnemonic::Jmp, Pushed::Nothing) if through_got => return rules_of_stub(&stub, 8),
            (Mnemonic::Jmp, Pushed::Index) if jumps_back => return rules_of_stub(&stub, 16),
            (Mnemonic::Jmp, Pushed::GotEntry) if through_got => return rules_of_stub(&stub, 24),
            _ => return None,
        }
    }
    None
}

/// Works back from the stub's jump, where the CFA is `height` above rsp. `None` if it has pushed
/// more than that.
fn rules_of_stub(stub: &[Instruction], mut height: i32) -> Option<Vec<(Instruction, Rule)>> {
    let mut rules = Vec::new();
    for &instruction in stub.iter().rev() {
        height += instruction.stack_pointer_increment();
        rules.push((instruction, Rule::Step(at_height(height))));
    }
    (height >= 8).then_some(rules)
}

fn is_index(push: &Instruction) -> bool {
    push.op0_kind() == OpKind::Immediate32to64 || push.op0_register() == Reg::R11
}

/// The start of `vfork`, which keeps its return address in a register while the child uses the
/// stack.
pub(super) fn vfork(code: &[u8], address: u64) -> Option<Vec<(Instruction, Rule)>> {
    let [pop, middle @ .., push] = code.first_chunk::<9>()?;
    // `mov $58, %eax`, then `syscall`.
    let calls_vfork = *middle == [0xb8, VFORK, 0, 0, 0, 0x0f, 0x05];
    if !calls_vfork || !matches!(pop, 0x58..=0x5f) || !matches!(push, 0x50..=0x57) {
        return None;
    }
    let holder = general_register(decode(code, address).next()?.op0_register())?;
    let popped = Rule::Step(Step {
        pc: Saved::Value(Base::Register(holder), 0),
        inferred: true,
        ..at_height(0)
    });
    let rules = [Frame::ENTRY.rule(), popped, popped, popped];
    Some(decode(code, address).zip(rules).collect())
}

/// The length of the signal trampoline at the start of `code`.
pub(crate) fn signal_trampoline(code: &[u8]) -> Option<usize> {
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
    for instruction in decode(code, 0).take(LONGEST_ENTRY) {
        match instruction.mnemonic() {
            Mnemonic::Mov if instruction.op1_register() == Reg::RSP => {
                passes_stack |= instruction.op0_register() != Reg::RBP;
            }
            Mnemonic::Call => return passes_stack,
            _ if instruction.flow_control() != FlowControl::Next => break,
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
    // A REX prefix may come first.
    let ([0x40..=0x4f, opcode, ..] | [opcode, ..]) = code else {
        return false;
    };
    // `xor`, arithmetic with a constant, `test`, `mov` and `lea`
    starts_prologue(code) || matches!(opcode, 0x31 | 0x81 | 0x83 | 0x85 | 0x89 | 0x8b | 0x8d)
}
