//! Questions about the instructions around a return address.

use unspool_elf::{FileOffset, Source};
use unspool_unwind::{HOST, Rule};

use crate::architectures::instruction_set;
use crate::instructions::{Flow, InstructionSet, LONGEST_CALL};
use crate::table::Table;

/// How much of a function is read to see how it ends.
const LONGEST_EXAMINED: u64 = 2048;

/// The lengths of a direct call, on x86-64 and arm64.
const DIRECT_CALL_LENGTHS: [u64; 2] = [5, 4];

/// How a function leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Returns,
    Never,
    /// It may leave in another way, as by a tail call, or its code cannot be read.
    Unknown,
}

/// Whether the code that ends at `offset` is a call through a register or memory. No other can lead
/// to generated code.
pub fn follows_indirect_call(file: &Source, offset: FileOffset) -> bool {
    let Some(start) = offset.0.checked_sub(LONGEST_CALL as u64) else {
        return false;
    };
    let Ok(before) = file.read(FileOffset(start), LONGEST_CALL as u64) else {
        return false;
    };
    let set = instruction_set(HOST);
    (0..LONGEST_CALL).any(|skipped| sole_flow(set, &before[skipped..], 0) == Some(Flow::Call(None)))
}

/// The target of the direct call whose last byte is at `last_byte`.
pub(super) fn direct_callee(
    table: &Table,
    file: &Source,
    last_byte: FileOffset,
) -> Option<FileOffset> {
    for length in DIRECT_CALL_LENGTHS {
        if let Some(start) = last_byte.0.checked_sub(length - 1)
            && let Ok(code) = file.read(FileOffset(start), length)
            && let Some(Flow::Call(Some(target))) =
                sole_flow(instruction_set(table.abi()), &code, start)
        {
            return Some(FileOffset(target));
        }
    }
    None
}

/// Where `code`, which lies at `start`, leads if it is exactly one instruction.
fn sole_flow(set: &dyn InstructionSet, code: &[u8], start: u64) -> Option<Flow> {
    match &set.flows(code, start)[..] {
        [(addresses, flow)] if addresses.end == start + code.len() as u64 => Some(*flow),
        _ => None,
    }
}

/// How the function at `start` leaves. Its instructions are read in order, up to the first that
/// does not fall through and that no earlier jump leads past.
pub(super) fn exit_of(table: &Table, file: &Source, start: FileOffset) -> Exit {
    let length = LONGEST_EXAMINED.min(file.size().saturating_sub(start.0));
    let Ok(code) = file.read(start, length) else {
        return Exit::Unknown;
    };
    let cfa_at = |distance| match table.rule_at(FileOffset(start.0 + distance)) {
        Rule::Step(step) => Some(step.cfa),
        _ => None,
    };
    let mut furthest_target = 0;
    let mut exit = Exit::Never;
    for (distances, flow) in instruction_set(table.abi()).flows(&code, 0) {
        let next = distances.end;
        match flow {
            // A retpoline calls into itself, and its return is a jump.
            Flow::JumpIndirect | Flow::Call(Some(1..32)) => return Exit::Unknown,
            Flow::Return => exit = Exit::Returns,
            Flow::Jump(target) | Flow::Branch(target) => {
                furthest_target = furthest_target.max(target);
            }
            // A call leaves the frame as it was, so another CFA after it is another function's.
            Flow::Call(_) if cfa_at(next) != cfa_at(next - 1) => {
                return if furthest_target < next {
                    exit
                } else {
                    Exit::Unknown
                };
            }
            _ => {}
        }
        if !flow.falls_through() && furthest_target < next {
            return exit;
        }
    }
    Exit::Unknown
}
