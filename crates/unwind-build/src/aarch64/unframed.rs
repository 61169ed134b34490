//! Tells from the instructions ahead whether interrupted code has yet to set its frame pointer, or
//! has given it back.

use unspool_unwind::aarch64::{ENTRY, FP, LINK, SP};
use unspool_unwind::{Cfa, Step};

use super::instruction::{Instruction, decode};
use crate::instructions::{Flow, Slot, Unframed};

const MAX_INSTRUCTIONS: usize = 64;

const IN_LINK_REGISTER: Unframed = Unframed {
    caller: Some(Slot::Link),
    step: None,
};

/// Follows every path until one sets the frame pointer from the stack pointer, returns, or shows
/// that it is set.
pub(super) fn unframed(code: &[u8]) -> Option<Unframed> {
    // An offset in `code`, and how far the stack pointer has moved on the way there.
    let mut paths = vec![(0, 0i32)];
    for _ in 0..MAX_INSTRUCTIONS {
        let (offset, moved) = paths.pop()?;
        let Some(instruction) = instruction_at(code, offset) else {
            continue;
        };
        let change = match instruction {
            Instruction::Transfer(Flow::Return) => return Some(returning_at(moved)),
            // What came before may have moved the stack pointer already, so the CFA is not known.
            Instruction::Add {
                to: FP, from: SP, ..
            } => return Some(IN_LINK_REGISTER),
            // An epilogue lies ahead, so the frame is still whole.
            Instruction::Access(access)
                if access.is_load
                    && access
                        .moved()
                        .any(|(loaded, _)| loaded == FP || loaded == LINK) =>
            {
                return None;
            }
            Instruction::Add {
                to: SP,
                from: SP,
                amount,
            } => amount,
            Instruction::Access(access) if access.base == SP => access.advance,
            // These end a path, and show nothing.
            Instruction::Add {
                to: SP | FP | LINK, ..
            }
            | Instruction::Write(SP | FP | LINK)
            | Instruction::MoveSp { .. }
            | Instruction::Transfer(Flow::Call(_) | Flow::JumpIndirect | Flow::Trap) => continue,
            _ => 0,
        };
        let moved = moved.checked_add(change)?;
        let flow = instruction.flow();
        if let Some(target) = flow.target()
            && target > offset
        {
            paths.push((target, moved));
        }
        if flow.falls_through() {
            paths.push((offset + 4, moved));
        }
    }
    None
}

fn instruction_at(code: &[u8], offset: u64) -> Option<Instruction> {
    let (_, instruction) = decode(code.get(offset as usize..)?, offset).next()?;
    Some(instruction)
}

/// The function returns once it has added `height` to the stack pointer.
fn returning_at(height: i32) -> Unframed {
    let step = Step {
        cfa: Cfa::Offset {
            base: SP,
            offset: height,
        },
        ..ENTRY
    };
    Unframed {
        step: (height >= 0).then_some(step),
        ..IN_LINK_REGISTER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caller_is_in_the_link_register_until_x29_is_set_and_after_it_is_loaded() {
        // stp x29, x30, [sp, #-48]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #48; ret
        let code = [
            0xa9bd_7bfd_u32,
            0x9100_03fd,
            0xd63f_0000,
            0xa8c3_7bfd,
            0xd65f_03c0,
        ]
        .map(u32::to_le_bytes)
        .concat();
        let is_in_link = [0, 4, 8, 12, 16]
            .map(|at| unframed(&code[at..]).is_some_and(|found| found.caller == Some(Slot::Link)));
        assert_eq!(is_in_link, [true, true, false, false, true]);
        assert_eq!(unframed(&code[16..]).unwrap().step, Some(ENTRY));
    }
}
