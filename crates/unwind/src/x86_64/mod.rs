//! What the System V ABI and Linux fix for x86-64.

mod effect;
mod frame;
mod go;
mod infer;
mod stubs;
mod unframed;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use crate::abi::{Abi, Flow, Flows};
use crate::{Base, Cfa, Register, Rule, Saved, Step};

const SP: Register = Register(7);
const FP: Register = Register(6);
const EXTRA: Register = Register(3);

/// Where the registers start in the `ucontext_t` that a signal handler returns to.
const SIGNAL_REGISTERS_AT: u64 = 40;

pub(crate) const ABI: Abi = Abi {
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
    system_call: &[0x0f, 0x05],
    red_zone: 128,
    signal_registers: (
        SIGNAL_REGISTERS_AT,
        &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7],
    ),
    sframe_number: 3,
    entry: ENTRY,
    frame_pointer: FRAME_POINTER,
    checked,
    code_mask: || u64::MAX,
    ends_with_call: |code| {
        ends_with(code, &[0xe8, 0xff], |last| {
            last.mnemonic() == Mnemonic::Call
        })
    },
    ends_flow: |code| {
        ends_with(
            code,
            &[0xc3, 0xe9, 0xeb, 0xff, 0xf4, 0xcc, 0x90, 0x0f],
            |last| !falls_through(last) || is_padding(last),
        )
    },
    ends_with_condition: |code| {
        matches!(
            code,
            [.., 0x70..=0x7f, _] | [.., 0x0f, 0x80..=0x8f, _, _, _, _]
        ) && !code.ends_with(&[0xc3])
    },
    // `mov %rbx, %rsp`
    starts_trampoline: |code| code.starts_with(&[0x48, 0x89, 0xdc]),
    padding_length,
    flow,
    decode: effect::decode,
    unframed: unframed::unframed,
    inference: infer::start,
    go: go::DECODER,
};

const ENTRY: Step = at_height(8);

const FRAME_POINTER: Step = Step {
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
pub(crate) const fn at_height(height: i32) -> Step {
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

/// The general register that the decoder calls `register`.
fn by_name(register: iced_x86::Register) -> Option<Register> {
    const BY_ENCODING: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register
        .is_gpr64()
        .then(|| Register(BY_ENCODING[register.number() % 16]))
}

fn checked(step: Step) -> Rule {
    const SAVED_SP: i32 = SIGNAL_REGISTERS_AT as i32 + 15 * 8;
    match (step.cfa, step.pc) {
        (
            Cfa::Loaded {
                base: SP,
                offset: SAVED_SP,
                index: None,
                addend: 0,
            },
            Saved::At(Base::Register(SP), pc),
        ) if pc == SAVED_SP + 8 => Rule::Signal,
        _ if step.pc == Saved::Lost || step.sp == Saved::Lost => Rule::Unsupported,
        // There is no link register, a caller's frame is never below the stack pointer, and nor is
        // a return address.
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
        _ => Rule::Step(step),
    }
}

fn flow(code: &[u8], start: u64) -> Flows {
    decode(code, start)
        .map(|instruction| {
            (
                instruction.ip()..instruction.next_ip(),
                flow_of(&instruction),
            )
        })
        .collect()
}

fn flow_of(instruction: &Instruction) -> Flow {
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

fn ends_with(code: &[u8], opcodes: &[u8], test: impl Fn(&Instruction) -> bool) -> bool {
    let mut tails = (0..code.len())
        .map(|start| &code[start..])
        .filter(|tail| opcodes.contains(&tail[0]));
    tails.any(|tail| {
        decode(tail, 0)
            .next()
            .is_some_and(|last| last.len() == tail.len() && test(&last))
    })
}

/// Most gaps hold nothing but padding, so this decodes nothing.
fn padding_length(code: &[u8]) -> usize {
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

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(
        instruction.flow_control(),
        Return | UnconditionalBranch | IndirectBranch | Exception
    ) && !matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3)
}

/// The instructions of `code`, which lies at `address`, up to the first invalid one.
fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
        .into_iter()
        .take_while(|instruction| !instruction.is_invalid())
}
