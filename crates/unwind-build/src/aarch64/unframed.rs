//! Tells from the instructions ahead whether interrupted code has yet to set its frame pointer, or
//! has given it back.

use unspool_unwind::aarch64::{ENTRY, FP, LINK, SP};
use unspool_unwind::{Cfa, Step};

use super::instruction::{Access, Instruction, decode};
use crate::instructions::{Flow, Slot, Unframed};

const MAX_INSTRUCTIONS: usize = 64;

/// Follows every path until one sets the frame pointer from the stack pointer, returns, or shows
/// that it is set.
pub(super) fn unframed(code: &[u8]) -> Option<Unframed> {
    let in_link = |height: Option<i32>| {
        let step = height.filter(|&height| height >= 0).map(|offset| Step {
            cfa: Cfa::Offset { base: SP, offset },
            ..ENTRY
        });
        Some(Unframed {
            caller: Some(Slot::Link),
            step,
        })
    };
    // A place, and how far the stack pointer has moved on the way there.
    let mut paths = vec![(0, 0i32)];
    for _ in 0..MAX_INSTRUCTIONS {
        let (place, moved) = paths.pop()?;
        let Some((_, instruction)) = code
            .get(place as usize..)
            .and_then(|rest| decode(rest, place).next())
        else {
            continue;
        };
        let change = match instruction {
            Instruction::Transfer(Flow::Return) => return in_link(Some(moved)),
            // What came before may have moved the stack pointer already.
            Instruction::Add {
                to: FP, from: SP, ..
            } => return in_link(None),
            Instruction::Access(Access {
                is_load: true,
                registers,
                ..
            }) if registers
                .iter()
                .flatten()
                .any(|loaded| [FP, LINK].contains(loaded)) =>
            {
                return None;
            }
            Instruction::Add {
                to: SP,
                from: SP,
                amount,
            }
            | Instruction::Access(Access {
                base: SP,
                advance: amount,
                ..
            }) => amount,
            Instruction::Add {
                to: SP | FP | LINK, ..
            }
            | Instruction::Write(SP | FP | LINK)
            | Instruction::MoveSp { .. }
            | Instruction::Transfer(Flow::Call(_) | Flow::JumpIndirect | Flow::Trap) => continue,
            _ => 0,
        };
        let moved = moved.checked_add(change)?;
        if let Flow::Jump(target) | Flow::Branch(target) = instruction.flow()
            && target > place
        {
            paths.push((target, moved));
        }
        if !matches!(instruction.flow(), Flow::Jump(_)) {
            paths.push((place + 4, moved));
        }
    }
    None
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
