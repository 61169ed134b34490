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
    let at = |place: u64| decode(code.get(place as usize..)?, place).next();
    // HotSpot's `mov %rsp, %rbp; add $N, %rbp` has lost the caller's value in between.
    if let Some(height) = at(0)
        .and_then(|first| added_to(Register::RBP, &first))
        .filter(|&height| height > 0)
    {
        let step = Step {
            fp: Saved::At(Base::Cfa, -16),
            ..at_height(height.checked_add(16)?)
        };
        return Some(Unframed {
            caller: None,
            step: Some(step),
        });
    }
    let mut effects = InstructionInfoFactory::new();
    // A place, and how far the stack pointer has moved on the way there.
    let mut paths = vec![(0, 0i32)];
    for _ in 0..MAX_INSTRUCTIONS {
        let (place, moved) = paths.pop()?;
        let Some(instruction) = at(place) else {
            continue;
        };
        if instruction.flow_control() == FlowControl::Return {
            return Some(returning_to(moved));
        }
        if let Some(record) = frame_set_by(&instruction) {
            let later = at(instruction.next_ip())
                .and_then(|next| added_to(Register::RBP, &next))
                .unwrap_or(0);
            return Some(returning_to(
                moved
                    .checked_add(record)?
                    .checked_add(later)?
                    .checked_add(8)?,
            ));
        }
        let used = effects.info(&instruction).used_registers();
        let writes = |register| {
            used.iter().any(|used| {
                used.register().full_register() == register
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            })
        };
        if writes(Register::RBP) {
            return None;
        }
        let change = match instruction.mnemonic() {
            Mnemonic::Call => continue,
            Mnemonic::Push | Mnemonic::Pop => instruction.stack_pointer_increment(),
            _ if !writes(Register::RSP) => 0,
            _ => match added_to(Register::RSP, &instruction) {
                Some(change) => change,
                None => continue,
            },
        };
        let Some(moved) = moved.checked_add(change) else {
            continue;
        };
        if instruction.near_branch_target() > place {
            paths.push((instruction.near_branch_target(), moved));
        }
        if falls_through(&instruction) {
            paths.push((instruction.next_ip(), moved));
        }
    }
    None
}

/// The return address is `height` above the stack pointer. Below it, it is still in some register.
fn returning_to(height: i32) -> Unframed {
    let height = u16::try_from(height).ok().filter(|height| height % 8 == 0);
    Unframed {
        caller: height.map(|height| Slot::Stack(height / 8)),
        step: height.map(|height| at_height(i32::from(height) + 8)),
    }
}

/// How far above the stack pointer an instruction points the frame pointer.
fn frame_set_by(instruction: &Instruction) -> Option<i32> {
    match instruction.mnemonic() {
        _ if instruction.op0_register() != Register::RBP => None,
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
    let is_constant = matches!(
        instruction.op1_kind(),
        OpKind::Immediate8to64 | OpKind::Immediate32to64
    );
    match instruction.mnemonic() {
        _ if instruction.op0_register() != register => None,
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
