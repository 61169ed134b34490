//! What the System V ABI and Linux fix for x86-64.

use unspool_elf::Arch;

use crate::abi::{Abi, SignalFrame};
use crate::rule::{Base, Cfa, Register, Rule, Saved, Step};

/// rsp
pub const SP: Register = Register(7);
/// rbp
pub const FP: Register = Register(6);
/// rbx
const EXTRA: Register = Register(3);

/// Where the registers start in the `ucontext_t` that a signal handler returns to, and where rsp
/// and rip are in it.
const SIGNAL_REGISTERS: i32 = 40;
const SIGNAL_SP: i32 = SIGNAL_REGISTERS + 15 * 8;
const SIGNAL_PC: i32 = SIGNAL_SP + 8;

/// The calling convention.
pub const ABI: Abi = Abi {
    arch: Arch::X86_64,
    names: &[
        "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12",
        "r13", "r14", "r15",
    ],
    sp: SP,
    fp: FP,
    extra: EXTRA,
    has_link_register: false,
    arguments: [Register(5), Register(4)],
    goroutine: Register(14),
    pc_number: 16,
    vector_length_number: None,
    // `syscall`
    system_call: &[0x0f, 0x05],
    red_zone: 128,
    signal_frame: SignalFrame {
        offset: SIGNAL_REGISTERS as u64,
        order: &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7],
    },
    sframe_number: 3,
    entry: ENTRY,
    frame_pointer: FRAME_POINTER,
    classify,
    code_mask: || u64::MAX,
};

/// See [`Abi::entry`].
pub const ENTRY: Step = at_height(8);

/// See [`Abi::frame_pointer`].
pub const FRAME_POINTER: Step = Step {
    cfa: Cfa::Offset {
        base: FP,
        offset: 16,
    },
    fp: Saved::At(Base::Cfa, -16),
    extra: Saved::Lost,
    keeps_others: false,
    ..ENTRY
};

/// The rule where the CFA is `height` above the stack pointer and nothing has been saved.
pub const fn at_height(height: i32) -> Step {
    Step {
        cfa: Cfa::Offset {
            base: SP,
            offset: height,
        },
        pc: Saved::At(Base::Cfa, -8),
        sp: Saved::Value(Base::Cfa, 0),
        fp: Saved::Same,
        extra: Saved::Same,
        keeps_others: true,
        interrupts_caller: false,
        may_be_new_thread: false,
        inferred: false,
    }
}

/// See [`Abi::classify`].
pub fn classify(step: Step) -> Rule {
    const SIGNAL_CFA: Cfa = Cfa::Loaded {
        base: SP,
        offset: SIGNAL_SP,
        index: None,
        addend: 0,
    };
    if step.cfa == SIGNAL_CFA && step.pc == Saved::At(Base::Register(SP), SIGNAL_PC) {
        Rule::Signal
    } else if step.loses_caller() {
        Rule::Unsupported
    } else if step.is_impossible(SP) {
        Rule::Invalid
    } else {
        Rule::Step(step)
    }
}
