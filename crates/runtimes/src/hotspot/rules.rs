//! The rules that hold at the places where HotSpot's pieces of code pass control to each other.

use unspool_unwind::{Base, Cfa, HOST, Register, Saved, Step};

use super::layout::IS_ARM64;

/// The registers through which code jumps to the handler of an exception once it has taken its own
/// frame down: rbx and r8, or x1, x4, x8 and x19.
pub(super) const EXCEPTION_HANDLER: &[Register] = if IS_ARM64 {
    &[Register(1), Register(4), Register(8), Register(19)]
} else {
    &[Register(3), Register(8)]
};

/// The rule at such a jump. The return address is in rdx or x3.
pub(super) const PASSING_EXCEPTION: Step =
    returning_through(Register(if IS_ARM64 { 3 } else { 1 }));

/// The rule at the first instruction of a method or a stub.
pub(super) const AT_ENTRY: Step = Step {
    extra: Saved::Lost,
    keeps_others: false,
    ..HOST.entry
};

/// A frame that starts with its record, and has its end `bytes` above the register `base`.
pub(super) const fn with_record(base: Register, bytes: i32) -> Step {
    Step {
        cfa: Cfa::Offset {
            base,
            offset: bytes,
        },
        pc: Saved::At(Base::Cfa, -8),
        fp: Saved::At(Base::Cfa, -16),
        ..AT_ENTRY
    }
}

/// Code that has no frame any more, and has its return address in `register`.
pub(super) const fn returning_through(register: Register) -> Step {
    Step {
        cfa: Cfa::Offset {
            base: HOST.sp,
            offset: 0,
        },
        pc: Saved::Value(Base::Register(register), 0),
        ..AT_ENTRY
    }
}

/// The rule as an adapter jumps to a method, where `sender_sp` has the caller's stack pointer.
pub(super) const fn leaving_adapter(sender_sp: Register) -> Step {
    Step {
        cfa: Cfa::Offset {
            base: sender_sp,
            offset: 0,
        },
        pc: if IS_ARM64 {
            HOST.entry.pc
        } else {
            Saved::At(Base::Register(HOST.sp), 0)
        },
        ..AT_ENTRY
    }
}
