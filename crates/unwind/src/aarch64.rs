//! What the procedure call standard and Linux fix for arm64.

use unspool_elf::Arch;

use crate::abi::{Abi, SignalFrame};
use crate::rule::{Base, Cfa, Register, Rule, Saved, Step};

/// sp
pub const SP: Register = Register(31);
/// x29
pub const FP: Register = Register(29);
/// x30, where a call leaves its return address.
pub const LINK: Register = Register(30);

/// The calling convention.
pub const ABI: Abi = Abi {
    arch: Arch::Aarch64,
    names: &[
        "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13",
        "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26",
        "x27", "x28", "x29", "x30", "sp",
    ],
    sp: SP,
    fp: FP,
    extra: LINK,
    has_link_register: true,
    arguments: [Register(0), Register(1)],
    goroutine: Register(28),
    pc_number: 32,
    vector_length_number: Some(46),
    // `svc #0`
    system_call: &[0x01, 0x00, 0x00, 0xd4],
    red_zone: 0,
    signal_frame: SignalFrame {
        // Past `siginfo_t`, the head of `ucontext_t`, and the fault's address.
        offset: 128 + 176 + 8,
        order: &[
            0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23,
            24, 25, 26, 27, 28, 29, 30, 31,
        ],
    },
    sframe_number: 2,
    entry: ENTRY,
    frame_pointer: FRAME_POINTER,
    classify,
    code_mask,
};

/// See [`Abi::entry`]. The caller's own link register is lost, since the call has overwritten it.
pub const ENTRY: Step = Step {
    cfa: Cfa::Offset {
        base: SP,
        offset: 0,
    },
    pc: Saved::Value(Base::Register(LINK), 0),
    sp: Saved::Value(Base::Cfa, 0),
    fp: Saved::Same,
    extra: Saved::Lost,
    keeps_others: true,
    interrupts_caller: false,
    may_be_new_thread: false,
    inferred: false,
};

/// See [`Abi::frame_pointer`].
pub const FRAME_POINTER: Step = Step {
    cfa: Cfa::Offset {
        base: FP,
        offset: 16,
    },
    pc: Saved::At(Base::Cfa, -8),
    fp: Saved::At(Base::Cfa, -16),
    keeps_others: false,
    ..ENTRY
};

/// See [`Abi::classify`].
pub fn classify(mut step: Step) -> Rule {
    // Before Linux 5.8 the vDSO's trampoline has CFI, but that describes only x29 and x30. The
    // kernel's signal frame has every register.
    if step.interrupts_caller {
        return Rule::Signal;
    }
    if step.loses_caller() {
        return Rule::Unsupported;
    }
    if step.is_impossible(SP) {
        return Rule::Invalid;
    }
    // glibc's lazy-binding resolver leaves out of its frame what the PLT pushed, the return address
    // included. The caller's stack pointer is just above that.
    if let (Cfa::Offset { .. }, Saved::At(Base::Cfa, pc @ 0..)) = (step.cfa, step.pc)
        && step.sp == ENTRY.sp
    {
        step.sp = Saved::value(Base::Cfa, i64::from(pc) + 8);
        if step.loses_caller() {
            return Rule::Unsupported;
        }
    }
    step.extra = Saved::Lost;
    Rule::Step(step)
}

fn code_mask() -> u64 {
    // Bit 55 is clear in every user address. Stripping copies it over the bits of the code, so
    // those come back clear.
    let stripped = strip_authentication_code(!(1 << 55));
    // The top byte is a tag at most.
    stripped & u64::MAX >> 8
}

/// `xpaclri` strips the code from the link register, and is a no-op on a processor that has none.
#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code)]
fn strip_authentication_code(mut address: u64) -> u64 {
    // SAFETY: the instruction changes that register and nothing else.
    unsafe {
        core::arch::asm!(
            "hint #7",
            inout("lr") address,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    address
}

/// A host of another architecture has no authentication codes of its own.
#[cfg(not(target_arch = "aarch64"))]
fn strip_authentication_code(address: u64) -> u64 {
    address
}
