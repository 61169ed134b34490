//! What an x86-64 instruction does to the general registers and the stack.

use std::cell::RefCell;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register as Reg};
use unspool_unwind::Register;
use unspool_unwind::x86_64::{FP, SP};

use super::instruction::{self, flow_of, general_register, immediate, written};
use crate::instructions::{Decoded, Effect, Flow, Value};

/// rax, rdx, rcx, rsi, rdi and r8 to r11, by DWARF number.
const CHANGED_BY_CALLS: u32 = 0b1111_0011_0111;

thread_local! {
    /// It owns buffers, which are better not allocated for each instruction.
    static INFO: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
}

pub(super) fn decode(code: &[u8], address: u64) -> Option<Decoded> {
    let instruction = instruction::decode(code, address).next()?;
    let flow = match flow_of(&instruction) {
        // `ret N` also pops arguments, so the caller's stack pointer is not the CFA.
        Flow::Return if instruction.op_count() > 0 => Flow::JumpIndirect,
        flow => flow,
    };
    let mut effect = effect_of(&instruction);
    effect.addresses_by_fp = instruction.memory_base() == Reg::RBP;
    if flow == Flow::JumpIndirect {
        effect.jump_register = general_register(instruction.op0_register());
    }
    Some(Decoded {
        address,
        end: instruction.next_ip(),
        flow,
        effect,
    })
}

fn effect_of(instruction: &Instruction) -> Effect {
    let target = general_register(instruction.op0_register());
    let source = general_register(instruction.op1_register());
    let memory = memory_operand(instruction);
    let constant = immediate(instruction).and_then(|constant| i32::try_from(constant as i64).ok());
    let mut effect = Effect::default();
    match (instruction.mnemonic(), target, source, memory, constant) {
        (Mnemonic::Call, ..) => effect.destroy(CHANGED_BY_CALLS),
        (Mnemonic::Push | Mnemonic::Pushfq, ..) => {
            let change = instruction.stack_pointer_increment();
            effect.store(SP, change, target);
            effect.set(SP, Value::Sum(SP, change));
        }
        (Mnemonic::Pop, Some(SP), ..) => effect.set(SP, Value::Loaded(SP, 0)),
        (Mnemonic::Pop, Some(target), ..) => {
            effect.set(target, Value::Loaded(SP, 0));
            effect.set(SP, Value::Sum(SP, 8));
        }
        (Mnemonic::Popfq, ..) => effect.set(SP, Value::Sum(SP, 8)),
        (Mnemonic::Leave, ..) => {
            effect.set(FP, Value::Loaded(FP, 0));
            effect.set(SP, Value::Sum(FP, 8));
        }
        (Mnemonic::Mov, Some(target), Some(source), ..) => {
            effect.set(target, Value::Sum(source, 0));
        }
        (Mnemonic::Mov, Some(target), None, Some((base, offset)), _) => {
            effect.set(target, Value::Loaded(base, offset));
        }
        (Mnemonic::Mov, None, _, Some((base, offset)), _)
            if instruction.op0_kind() == OpKind::Memory =>
        {
            effect.store(base, offset, source);
        }
        (Mnemonic::Lea, Some(target), _, Some((base, offset)), _) => {
            effect.set(target, Value::Sum(base, offset));
        }
        (Mnemonic::Add, Some(target), .., Some(constant)) => {
            effect.set(target, Value::Sum(target, constant));
        }
        (Mnemonic::Sub, Some(target), .., Some(constant)) if constant != i32::MIN => {
            effect.set(target, Value::Sum(target, -constant));
        }
        _ => INFO.with_borrow_mut(|info| {
            for register in written(instruction, info).filter_map(general_register) {
                effect.destroy(1 << register.0);
            }
        }),
    }
    effect
}

/// The operand in memory, if it is at a constant offset from a register.
fn memory_operand(instruction: &Instruction) -> Option<(Register, i32)> {
    let is_thread_local = matches!(instruction.segment_prefix(), Reg::FS | Reg::GS);
    if is_thread_local || instruction.memory_index() != Reg::None {
        return None;
    }
    let base = general_register(instruction.memory_base())?;
    Some((base, instruction.memory_displacement32() as i32))
}
