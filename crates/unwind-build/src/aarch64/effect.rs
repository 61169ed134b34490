//! What an arm64 instruction does to the general registers and the stack.

use unspool_unwind::aarch64::{FP, LINK, SP};
use unspool_unwind::{Abi, Register};

use super::instruction::{Access, Instruction};
use crate::instructions::{Decoded, Effect, Flow, Value};

/// x0 to x18, and the link register.
const CHANGED_BY_CALLS: u32 = 0x7_ffff | 1 << LINK.0;

/// `mov Xd, Xm`, which is `orr Xd, xzr, Xm`. Where its source has the number of sp, that is the
/// zero register.
const MOVE: u32 = 0xaa00_03e0;
const MOVE_MASK: u32 = 0xffe0_ffe0;

pub(super) fn decode(code: &[u8], address: u64) -> Option<Decoded> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let instruction = Instruction::decode(word, address);
    let source = Register((word >> 16 & 31) as u8);
    let mut effect = Effect::default();
    match instruction {
        Instruction::Add { to, from, amount } => {
            effect.set(to, Value::Sum(from, amount));
            effect.addresses_by_fp = from == FP;
        }
        Instruction::MoveSp { .. } => effect.set(SP, Value::Unknown),
        Instruction::Write(to) if word & MOVE_MASK == MOVE && source != SP => {
            effect.set(to, Value::Sum(source, 0));
        }
        Instruction::Constant { to, .. } | Instruction::Write(to) => effect.set(to, Value::Unknown),
        Instruction::Access(access) => effect = effect_of_access(access),
        Instruction::Transfer(Flow::Call(_)) => effect.destroy(CHANGED_BY_CALLS),
        Instruction::Transfer(Flow::JumpIndirect) => {
            effect.jump_register = Some(Register((word >> 5 & 31) as u8));
        }
        Instruction::SystemCall => effect.set(Abi::RESULT, Value::Unknown),
        Instruction::Transfer(_) | Instruction::Other => {}
    }
    Some(Decoded {
        address,
        end: address.checked_add(4)?,
        flow: instruction.flow(),
        effect,
    })
}

fn effect_of_access(access: Access) -> Effect {
    let base = access.base;
    let mut effect = Effect::default();
    effect.addresses_by_fp = base == FP;
    for (register, offset) in access.moved() {
        if access.is_load && access.is_whole {
            effect.set(register, Value::Loaded(base, offset));
        } else if access.is_load {
            effect.set(register, Value::Unknown);
        } else if access.is_whole {
            effect.store(base, offset, Some(register));
        }
    }
    if access.advance != 0 {
        effect.set(base, Value::Sum(base, access.advance));
    }
    effect
}
