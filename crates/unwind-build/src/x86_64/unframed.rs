//! Tells from the instructions ahead whether interrupted code has yet to set its frame pointer, or
//! has given it back.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use unspool_unwind::x86_64::at_height;
use unspool_unwind::{Base, Saved, Step};

use super::instruction::{decode, falls_through};
use crate::instructions::{Slot, Unframed};

const MAX_INSTRUCTIONS: usize = 64;

/// Follows every path until one sets the frame pointer from the stack pointer, returns, or shows
/// that it is set.
pub(super) fn unframed(code: &[u8]) -> Option<Unframed> {
    let instruction_at = |offset: u64| decode(code.get(offset as usize..)?, offset).next();
    let added_to_rbp_at = |offset| added_to(Register::RBP, &instruction_at(offset)?);
    // HotSpot's `mov %rsp, %rbp; add $N, %rbp` has lost the caller's value in between.
    if let Some(height @ 1..) = added_to_rbp_at(0) {
        let step = Step {
            fp: Saved::At(Base::Cfa, -16),
            ..at_height(height.checked_add(16)?)
        };
        return Some(Unframed {
            caller: None,
            step: Some(step),
        });
    }
    let mut info = InstructionInfoFactory::new();
    // An offset in `code`, and how far the stack pointer has moved on the way there.
    let mut paths = vec![(0, 0i32)];
    for _ in 0..MAX_INSTRUCTIONS {
        let (offset, moved) = paths.pop()?;
        let Some(instruction) = instruction_at(offset) else {
            continue;
        };
        if instruction.flow_control() == FlowControl::Return {
            return Some(returning_to(moved));
        }
        if let Some(above_sp) = frame_set_by(&instruction) {
            let added_next = added_to_rbp_at(instruction.next_ip()).unwrap_or(0);
            let record = moved.checked_add(above_sp)?.checked_add(added_next)?;
            return Some(returning_to(record.checked_add(8)?));
        }
        let used = info.info(&instruction).used_registers();
        let writes = |register| {
            used.iter().any(|used| {
                used.register().full_register() == register
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            })
        };
        // An epilogue lies ahead, so the frame is still whole.
        if writes(Register::RBP) {
            return None;
        }
        let change = match instruction.mnemonic() {
            Mnemonic::Call => None,
            Mnemonic::Push | Mnemonic::Pop => Some(instruction.stack_pointer_increment()),
            _ if writes(Register::RSP) => added_to(Register::RSP, &instruction),
            _ => Some(0),
        };
        let Some(moved) = change.and_then(|change| moved.checked_add(change)) else {
            continue;
        };
        if instruction.near_branch_target() > offset {
            paths.push((instruction.near_branch_target(), moved));
        }
        if falls_through(&instruction) {
            paths.push((instruction.next_ip(), moved));
        }
    }
    None
}

/// The return address is `height` above the stack pointer. If that is negative, the address is
/// still in some register.
fn returning_to(height: i32) -> Unframed {
    match u16::try_from(height) {
        Ok(bytes) if bytes % 8 == 0 => Unframed {
            caller: Some(Slot::Stack(bytes / 8)),
            step: Some(at_height(height + 8)),
        },
        _ => Unframed::LOST,
    }
}

/// How far above the stack pointer an instruction points the frame pointer.
fn frame_set_by(instruction: &Instruction) -> Option<i32> {
    if instruction.op0_register() != Register::RBP {
        return None;
    }
    match instruction.mnemonic() {
        Mnemonic::Mov if instruction.op1_register() == Register::RSP => Some(0),
        Mnemonic::Lea => above_stack_pointer(instruction),
        _ => None,
    }
}

fn above_stack_pointer(lea: &Instruction) -> Option<i32> {
    (lea.memory_base() == Register::RSP && lea.memory_index() == Register::None)
        .then(|| lea.memory_displacement32() as i32)
}

/// The constant that an instruction adds to `register`.
fn added_to(register: Register, instruction: &Instruction) -> Option<i32> {
    if instruction.op0_register() != register {
        return None;
    }
    let is_constant = matches!(
        instruction.op1_kind(),
        OpKind::Immediate8to64 | OpKind::Immediate32to64
    );
    match instruction.mnemonic() {
        Mnemonic::Add if is_constant => Some(instruction.immediate(1) as i32),
        Mnemonic::Sub if is_constant => (instruction.immediate(1) as i32).checked_neg(),
        Mnemonic::Lea if register == Register::RSP => above_stack_pointer(instruction),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks where the return address is before each instruction, in words above the stack
    /// pointer.
    #[track_caller]
    fn assert_callers(function: &[(&[u8], Option<u16>)]) {
        for (index, (_, expected)) in function.iter().enumerate() {
            let code: Vec<u8> = function[index..]
                .iter()
                .flat_map(|(bytes, _)| *bytes)
                .copied()
                .collect();
            assert_eq!(
                unframed(&code).and_then(|found| found.caller),
                expected.map(Slot::Stack),
                "at {index}"
            );
        }
    }

    #[test]
    fn a_frame_is_half_built_until_rbp_is_set_and_after_it_is_popped() {
        assert_callers(&[
            (&[0x89, 0x84, 0x24, 0x00, 0xc0, 0xfe, 0xff], Some(0)), // mov %eax, -0x14000(%rsp)
            (&[0x55], Some(0)),                                     // push %rbp
            (&[0x48, 0x8b, 0xec], Some(1)),                         // mov %rsp, %rbp
            (&[0x48, 0x83, 0xec, 0x20], None),                      // sub $32, %rsp
            (&[0xff, 0xd7], None),                                  // call *%rdi
            (&[0x48, 0x83, 0xc4, 0x20], None),                      // add $32, %rsp
            (&[0x5d], None),                                        // pop %rbp
            (&[0x49, 0x3b, 0x67, 0x28], Some(0)),                   // cmp 40(%r15), %rsp
            (&[0x77, 0x01], Some(0)),                               // ja
            (&[0xc3], Some(0)),                                     // ret
        ]);
    }

    #[test]
    fn a_frame_that_is_made_before_rbp_is_saved_is_found() {
        assert_callers(&[
            (&[0x48, 0x81, 0xec, 0x18, 0, 0, 0], Some(0)), // sub $24, %rsp
            (&[0x48, 0x89, 0x6c, 0x24, 0x10], Some(3)),    // mov %rbp, 16(%rsp)
            (&[0x48, 0x8b, 0xec], Some(3)),                // mov %rsp, %rbp
            (&[0x48, 0x83, 0xc5, 0x10], None),             // add $16, %rbp
        ]);
        assert_eq!(
            unframed(&[0x48, 0x83, 0xc5, 0x10])
                .unwrap()
                .step
                .unwrap()
                .cfa,
            at_height(32).cfa
        );
    }
}
