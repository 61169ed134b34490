//! What the procedure call standard and Linux fix for arm64.

mod effect;
mod frame;
mod go;
mod infer;
mod instruction;
mod unframed;

use crate::abi::{Abi, Flow, Flows};
use crate::{Base, Cfa, Register, Rule, Saved, Step};
use instruction::Instruction;

const SP: Register = Register(31);
const FP: Register = Register(29);
const LINK: Register = Register(30);

const NOP: u32 = 0xd503_201f;

pub(crate) const ABI: Abi = Abi {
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
    // Past `siginfo_t`, the head of `ucontext_t`, and the fault's address.
    signal_registers: (
        128 + 176 + 8,
        &[
            0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23,
            24, 25, 26, 27, 28, 29, 30, 31,
        ],
    ),
    sframe_number: 2,
    entry: ENTRY,
    frame_pointer: Step {
        cfa: Cfa::Offset {
            base: FP,
            offset: 16,
        },
        pc: Saved::At(Base::Cfa, -8),
        fp: Saved::At(Base::Cfa, -16),
        keeps_others: false,
        ..ENTRY
    },
    checked,
    code_mask,
    ends_with_call: |code| matches!(last(code), Some(Flow::Call(_))),
    ends_flow: |code| {
        code.ends_with(&NOP.to_le_bytes())
            || matches!(
                last(code),
                Some(Flow::Jump(_) | Flow::JumpIndirect | Flow::Return | Flow::Trap)
            )
    },
    ends_with_condition: |code| matches!(last(code), Some(Flow::Branch(_))),
    // `mov x0, x19`, perhaps after a landing pad
    starts_trampoline: |code| words(code).find(|word| word & !0xfe0 != NOP) == Some(0xaa13_03e0),
    padding_length: |code| {
        4 * words(code)
            .take_while(|word| [0, NOP].contains(word))
            .count()
    },
    flow,
    decode: effect::decode,
    unframed: unframed::unframed,
    inference: infer::start,
    go: go::DECODER,
};

/// The call has overwritten the caller's own link register.
const ENTRY: Step = Step {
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

fn checked(step: Step) -> Rule {
    match (step.cfa, step.pc) {
        // Before Linux 5.8 the vDSO's trampoline has CFI, which knows of no register but the frame
        // record's two.
        _ if step.interrupts_caller => Rule::Signal,
        _ if step.pc == Saved::Lost || step.sp == Saved::Lost => Rule::Unsupported,
        // A caller's frame is never below the stack pointer, and nor is a return address.
        (_, Saved::Same)
        | (
            Cfa::Offset {
                base: SP,
                offset: ..0,
            },
            _,
        ) => Rule::Invalid,
        (Cfa::Offset { base: SP, offset }, Saved::At(Base::Cfa, pc))
            if offset.saturating_add(pc) < 0 =>
        {
            Rule::Invalid
        }
        // glibc's lazy-binding resolver leaves out of its frame what the PLT pushed, the return
        // address included.
        (Cfa::Offset { .. }, Saved::At(Base::Cfa, pc @ 0..)) if step.sp == ENTRY.sp => {
            checked(Step {
                sp: Saved::new(Base::Cfa, i64::from(pc) + 8, false),
                ..step
            })
        }
        _ => Rule::Step(Step {
            extra: Saved::Lost,
            ..step
        }),
    }
}

/// `xpaclri` strips a code from the link register, and is a no-op on a processor that has none.
#[allow(unsafe_code)]
fn code_mask() -> u64 {
    // Bit 55 is clear in every user address, and is copied over the code.
    #[allow(unused_mut, reason = "only arm64 changes it")]
    let mut mask: u64 = !(1 << 55);
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the instruction changes that register and nothing else.
    unsafe {
        std::arch::asm!("hint #7", inout("lr") mask, options(pure, nomem, nostack, preserves_flags));
    }
    // The top byte is a tag at most.
    mask & u64::MAX >> 8
}

fn words(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

fn last(code: &[u8]) -> Option<Flow> {
    Some(Instruction::decode(u32::from_le_bytes(*code.last_chunk()?), 0).flow())
}

/// The instructions of `code`, which lies at `start`, with their addresses.
fn decode(code: &[u8], start: u64) -> impl Iterator<Item = (u64, Instruction)> {
    words(code).zip(0..).map(move |(word, index)| {
        let address = start.wrapping_add(4 * index);
        (address, Instruction::decode(word, address))
    })
}

fn flow(code: &[u8], start: u64) -> Flows {
    decode(code, start)
        .map(|(address, instruction)| (address..address.wrapping_add(4), instruction.flow()))
        .collect()
}
