//! The pieces of HotSpot's interpreter, which it calls codelets, and the rules of its frames
//! (`interpreter/templateInterpreterGenerator.cpp`, `cpu/*/templateInterpreterGenerator_*.cpp`).

use std::ops::{Range, RangeInclusive};

use unspool_unwind::{Base, Cfa, HOST, Register, Saved, Step};
use unspool_unwind_build::{Flow, Landmark, Upcoming};

use super::layout::{HOTSPOT_SENDER_SP_FROM_FP, IS_ARM64};
use super::rules::{self, EXCEPTION_HANDLER};
use super::structs::Layout;

const MAX_BYTES: u32 = 4 << 20;
/// There is one for each bytecode, and some more.
const CODELETS: RangeInclusive<u32> = 240..=1024;
/// From `ireturn` to `return`.
const RETURN_BYTECODES: RangeInclusive<i32> = 172..=177;
/// arm64's `esp`, from which a return makes the stack pointer, and its `rscratch2`, through which it
/// goes to the next bytecode.
const EXPRESSION_STACK: Register = Register(20);
const DISPATCH: Register = Register(9);

/// x86-64's `rscratch1`, through which it jumps to a stub.
const SCRATCH: Register = Register(10);

/// The rule of a whole frame. A callee's locals lie between its frame and its caller's, so it has
/// a slot for the caller's stack pointer.
pub(super) const WHOLE_FRAME: Step = Step {
    cfa: Cfa::Loaded {
        base: HOST.fp,
        offset: HOTSPOT_SENDER_SP_FROM_FP,
        index: None,
        addend: 0,
    },
    pc: Saved::At(Base::Register(HOST.fp), 8),
    fp: Saved::At(Base::Register(HOST.fp), 0),
    ..rules::with_record(HOST.fp, 0)
};

/// The code in which a frame may not be whole.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unframed {
    Entries,
    Exceptions,
    Returns,
}

pub(super) struct Interpreter {
    pub(super) code: Range<u64>,
    /// The entries come first.
    pub(super) unframed: Vec<(Unframed, Range<u64>)>,
}

impl Interpreter {
    /// Fails until the JVM has generated all of it.
    pub(super) fn read(layout: &Layout, major: u32) -> Option<Self> {
        let queue = layout.pointer(0, "AbstractInterpreter._code")?;
        let start = layout.pointer(queue, "StubQueue._stub_buffer")?;
        let length: u32 = layout.get(queue, "StubQueue._queue_end")?;
        // From Java 10, it ends by giving back the room that it has not used.
        if major >= 10 && layout.get(queue, "StubQueue._buffer_limit") != Some(length) {
            return None;
        }
        let count = layout.get(queue, "StubQueue._number_of_stubs");
        let count = count.filter(|count| CODELETS.contains(count))?;
        let all = layout.memory.up_to(start, length.min(MAX_BYTES) as usize)?;
        let mut unframed: Vec<(Unframed, Range<u64>)> = Vec::new();
        let mut has_last_bytecode = false;
        let mut offset = 0;
        for _ in 0..count {
            let header = all.get(offset..)?;
            let size: u32 = layout.field(header, "InterpreterCodelet._size")?;
            let description = layout.field(header, "InterpreterCodelet._description")?;
            let description = layout.memory.c_string(description)?;
            let bytecode = layout.field(header, "InterpreterCodelet._bytecode")?;
            let address = start.checked_add(offset as u64)?;
            let code = address..address.checked_add(size.into())?;
            has_last_bytecode |= description == "_shouldnotreachhere";
            if let Some(kind) = kind_of(&description, bytecode) {
                match unframed.last_mut() {
                    Some((last, range)) if *last == kind && range.end == code.start => {
                        range.end = code.end;
                    }
                    _ => unframed.push((kind, code)),
                }
            }
            offset += size as usize;
        }
        unframed.sort_by_key(|(kind, _)| *kind);
        has_last_bytecode.then_some(Self {
            code: start..start.checked_add(length.into())?,
            unframed,
        })
    }

    /// `None` where the frame is always whole.
    pub(super) fn unframed_at(&self, address: u64) -> Option<Unframed> {
        let mut ranges = self.unframed.iter();
        let found = ranges.find(|(_, range)| range.contains(&address));
        found.map(|(kind, _)| *kind)
    }

    /// What is known of an instruction on a path that has started in code of this `kind`.
    pub(super) fn landmark(&self, kind: Unframed, next: &Upcoming) -> Landmark {
        if !self.code.contains(&next.address) {
            return Landmark::DeadEnd;
        }
        match (next.flow, next.jump_register) {
            (Flow::JumpIndirect, Some(register))
                if kind == Unframed::Exceptions && EXCEPTION_HANDLER.contains(&register) =>
            {
                Landmark::Rule(rules::PASSING_EXCEPTION)
            }
            (Flow::Return | Flow::JumpIndirect, _) if IS_ARM64 => leaving_on_arm64(kind, next),
            (Flow::JumpIndirect, Some(SCRATCH)) => Landmark::DeadEnd,
            // A return is a jump, since the arguments lie beyond the return address.
            (Flow::JumpIndirect, Some(register)) if kind != Unframed::Exceptions => {
                Landmark::Rule(rules::returning_through(register))
            }
            // These go to the next bytecode, or end a subroutine that has called the JVM.
            (Flow::JumpIndirect | Flow::Return, _) => Landmark::Rule(WHOLE_FRAME),
            _ => Landmark::None,
        }
    }
}

fn leaving_on_arm64(kind: Unframed, next: &Upcoming) -> Landmark {
    let returning = rules::returning_through(HOST.extra);
    match next.jump_register {
        None if kind == Unframed::Returns => Landmark::Rule(Step {
            cfa: Cfa::Offset {
                base: EXPRESSION_STACK,
                offset: 0,
            },
            ..returning
        }),
        None => Landmark::Rule(returning),
        Some(register) if register == HOST.extra => Landmark::Rule(returning),
        Some(DISPATCH) => Landmark::Rule(WHOLE_FRAME),
        // The handler of an exception is in the same method.
        Some(Register(0)) if kind == Unframed::Exceptions => Landmark::Rule(WHOLE_FRAME),
        Some(_) => Landmark::DeadEnd,
    }
}

fn kind_of(description: &str, bytecode: i32) -> Option<Unframed> {
    if description.contains("method entry point") {
        Some(Unframed::Entries)
    } else if description == "exception handling" {
        Some(Unframed::Exceptions)
    } else if RETURN_BYTECODES.contains(&bytecode) || description == "return_register_finalizer" {
        Some(Unframed::Returns)
    } else {
        None
    }
}
