//! The functions that Maglev's code is in at a call, by what V8 keeps to deoptimise it there
//! (`codegen/maglev-safepoint-table.h`, `deoptimizer/translation-opcode.h`).
//!
//! This is for V8 13 alone, whose Maglev makes no table of positions.

use gimli::{EndianSlice, LittleEndian, Reader};

use super::heap::{Heap, Object};
use super::positions::MAX_INLINING;

const MAJOR: u32 = 13;
const SAFEPOINTS_HEADER: u64 = 16;
const MAX_SAFEPOINTS: u32 = 1 << 16;
/// Indices into `DeoptimizationData`. Each of its entries has three slots.
const TRANSLATIONS: u32 = 0;
const FIRST_ENTRY: u32 = 12;

/// How many operands each opcode has. A greater byte is `MATCH_PREVIOUS` with its operand added.
const OPERANDS: [u8; 45] = [
    6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 1,
];
const INTERPRETED_FRAMES: [u8; 2] = [0, 1];
const BEGIN: [u8; 2] = [14, 15];
const MATCH_PREVIOUS: u8 = 44;

/// A frame of the interpreter that the code stands for.
pub(super) struct InterpretedFrame {
    /// The index of its function among the code's literals.
    pub(super) literal: u32,
    pub(super) bytecode_index: Option<u32>,
}

#[derive(Clone, Copy)]
struct Operation {
    opcode: u8,
    /// The first two.
    operands: [u64; 2],
}

/// The frames, innermost first, at the call that returns to `offset` in some code. `safepoints` is
/// where that code ends. A call that cannot deoptimise its caller has none.
pub(super) fn frames_at(
    heap: &Heap,
    deopt_data: Object,
    safepoints: u64,
    offset: u32,
) -> Option<Vec<InterpretedFrame>> {
    if heap.release.major != MAJOR {
        return None;
    }
    let entry = deopt_index(heap, safepoints, offset)?.checked_mul(3)?;
    let start = heap.integer_element(deopt_data, entry.checked_add(FIRST_ENTRY + 1)?)?;
    let all = heap.bytes(heap.element(deopt_data, TRANSLATIONS)?)?;
    let mut frames = Vec::new();
    for Operation { opcode, operands } in translation_at(&all, start.try_into().ok()?)? {
        if INTERPRETED_FRAMES.contains(&opcode) && frames.len() < MAX_INLINING {
            frames.push(InterpretedFrame {
                bytecode_index: unless_negative(operands[0]),
                literal: unless_negative(operands[1])?,
            });
        }
    }
    frames.reverse();
    (!frames.is_empty()).then_some(frames)
}

/// The lowest bit of a signed operand is its sign.
fn unless_negative(operand: u64) -> Option<u32> {
    (operand & 1 == 0).then_some((operand >> 1) as u32)
}

fn deopt_index(heap: &Heap, table: u64, offset: u32) -> Option<u32> {
    let [_slots, count, widths, _tagged]: [u32; 4] = heap.memory.get(table)?;
    let [registers, pc, index] = [1, 4, 7].map(|shift| (widths >> shift & 7) as usize);
    if widths & 1 == 0 || count > MAX_SAFEPOINTS {
        return None;
    }
    // An entry is a return address, one more than its index, one more than the return address that
    // a frame gets when it is to be deoptimised, a byte, and registers.
    let size = pc + index + pc + 1 + registers;
    let entries = heap
        .memory
        .up_to(table + SAFEPOINTS_HEADER, size * count as usize)?;
    let number = |bytes: &[u8]| {
        bytes
            .iter()
            .rfold(0u32, |high, &low| high << 8 | u32::from(low))
    };
    let returns_here = |entry: &&[u8]| {
        number(&entry[..pc]) == offset
            || number(&entry[pc + index..][..pc]).checked_sub(1) == Some(offset)
    };
    let entry = entries.chunks_exact(size).find(returns_here)?;
    number(&entry[pc..pc + index]).checked_sub(1)
}

/// The operations of the translation at `start`. It may copy some from the same places in an earlier one.
fn translation_at(all: &[u8], start: usize) -> Option<Vec<Operation>> {
    let own = operations(all.get(start..)?)?;
    let distance = own.first()?.operands[0] as usize;
    let earlier = operations(all.get(start.checked_sub(distance)?..)?)?;
    let mut whole = Vec::new();
    for operation in own {
        if operation.opcode == MATCH_PREVIOUS {
            let rest = earlier.get(whole.len()..)?;
            whole.extend(rest.get(..operation.operands[0] as usize)?);
        } else {
            whole.push(operation);
        }
    }
    Some(whole)
}

/// Decodes up to the beginning of the next translation.
fn operations(bytes: &[u8]) -> Option<Vec<Operation>> {
    let mut rest = EndianSlice::new(bytes, LittleEndian);
    let mut list = Vec::new();
    while let Ok(opcode) = rest.read_u8() {
        if BEGIN.contains(&opcode) != list.is_empty() {
            break;
        }
        let mut operation = Operation {
            opcode,
            operands: [0; 2],
        };
        match OPERANDS.get(usize::from(opcode)) {
            Some(&count) => {
                for index in 0..usize::from(count) {
                    let value = rest.read_uleb128().ok()?;
                    if let Some(operand) = operation.operands.get_mut(index) {
                        *operand = value;
                    }
                }
            }
            None => {
                operation.opcode = MATCH_PREVIOUS;
                operation.operands[0] = u64::from(opcode) - OPERANDS.len() as u64;
            }
        }
        list.push(operation);
    }
    Some(list)
}
