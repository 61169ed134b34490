//! Where a file's functions start and end. Unwind information says so even when the symbols have
//! been stripped, and where there is none, the instructions tell most of it.

use std::ops::Range;

use rustc_hash::FxHashSet;
use unspool_elf::{Elf, FileOffset, VirtualAddress};
use unspool_unwind::{Abi, HOST};

use crate::architectures::instruction_set;
use crate::builder::Builder;
use crate::instructions::{Flow, InstructionSet};
use crate::sources::{self, SourceKind};

/// A jump that leads further than this many bytes is more likely to leave its function than to stay
/// in it.
const LONGEST_INNER_JUMP: u64 = 16 << 10;

/// The addresses of each function that `file` or its separate debug file describes, in order. No
/// two overlap.
pub fn function_ranges(file: &Elf, debug: Option<&Elf>) -> Vec<Range<u64>> {
    // The rules are not used, so those of another architecture may come out wrong.
    let abi = Abi::of(file.arch()).unwrap_or(HOST);
    let mut builder = Builder::for_file(abi, file);
    builder.wants_rules = false;
    for source in SourceKind::SECTIONS {
        // It is for `compile` to report a damaged source. Here it only describes no functions.
        let _ = sources::read(source, file, debug, &mut builder);
    }

    let mut ranges = Vec::new();
    for piece in builder.pieces() {
        if let Some(start) = file.address_of(FileOffset(piece.offsets.start.into())) {
            ranges.push(start.0..start.0.saturating_add(piece.offsets.len() as u64));
        }
    }
    ranges.sort_by_key(|range| range.start);
    ranges
}

/// Where functions start in the code at `addresses`, which no unwind information describes, in
/// order.
///
/// The code is cut wherever a call leads, and after each instruction that does not fall through.
/// Then the pieces that branch into each other are joined again. A function whose parts only a jump
/// table connects may stay in pieces.
pub fn deduce_function_starts(file: &Elf, addresses: Range<u64>) -> Vec<u64> {
    let Some(abi) = Abi::of(file.arch()) else {
        return Vec::new();
    };
    let length = addresses.end - addresses.start;
    let Ok(code) = file.read_up_to(VirtualAddress(addresses.start), length) else {
        return Vec::new();
    };
    let sweep = Sweep::over(instruction_set(abi), &code, addresses.start);
    let mut called: Vec<u64> = sweep.calls.iter().map(|call| call.to).collect();
    called.retain(|target| addresses.contains(target));
    called.sort_unstable();

    let mut pieces = sweep.pieces;
    pieces.extend(&called);
    pieces.extend(after_calls_that_never_return(&sweep.calls, &called));
    pieces.sort_unstable();
    pieces.dedup();
    join(&pieces, &sweep.jumps, &called)
}

/// If a call is the last thing before a function that is `called`, its callee never returns,
/// wherever it is called from.
fn after_calls_that_never_return(calls: &[Call], called: &[u64]) -> Vec<u64> {
    let never_return: FxHashSet<u64> = calls
        .iter()
        .filter(|call| called.binary_search(&call.next).is_ok())
        .map(|call| call.to)
        .collect();
    calls
        .iter()
        .filter(|call| never_return.contains(&call.to))
        .map(|call| call.next)
        .collect()
}

/// Joins the pieces that `jumps` connect, and gives the start of each group. No group reaches over
/// an address that is `called`.
fn join(pieces: &[u64], jumps: &[Jump], called: &[u64]) -> Vec<u64> {
    let piece_at = |address: u64| {
        pieces
            .partition_point(|&start| start <= address)
            .checked_sub(1)
    };
    let calls_up_to = |piece: usize| called.partition_point(|&target| target <= pieces[piece]);
    // For each piece, the last one that belongs to its function.
    let mut joined_up_to: Vec<usize> = (0..pieces.len()).collect();
    for jump in jumps {
        let (Some(from), Some(to)) = (piece_at(jump.from), piece_at(jump.to)) else {
            continue;
        };
        let first = from.min(to);
        let last = from.max(to);
        let may_be_tail_call = !jump.is_conditional && jump.to == pieces[to];
        let crosses_function = calls_up_to(first) != calls_up_to(last);
        let is_near = jump.from.abs_diff(jump.to) <= LONGEST_INNER_JUMP;
        if is_near && !may_be_tail_call && !crosses_function {
            joined_up_to[first] = joined_up_to[first].max(last);
        }
    }

    let mut starts = Vec::new();
    let mut next_function = 0;
    for (index, &start) in pieces.iter().enumerate() {
        if index == next_function {
            starts.push(start);
        }
        next_function = next_function.max(joined_up_to[index] + 1);
    }
    starts
}

/// What one pass over some code finds.
#[derive(Default)]
struct Sweep {
    /// The instructions that no other falls through to, with padding skipped.
    pieces: Vec<u64>,
    calls: Vec<Call>,
    /// The jumps that stay in the code.
    jumps: Vec<Jump>,
}

struct Call {
    to: u64,
    /// The instruction after it, with padding skipped.
    next: u64,
}

struct Jump {
    from: u64,
    to: u64,
    is_conditional: bool,
}

impl Sweep {
    fn over(set: &dyn InstructionSet, code: &[u8], start: u64) -> Self {
        let addresses = start..start + code.len() as u64;
        let from = |address: u64| &code[(address - start) as usize..];
        let past_padding = |address: u64| address + set.padding_length(from(address)) as u64;
        let mut sweep = Self::default();
        let mut at = start;
        while at < addresses.end {
            at = past_padding(at);
            // Where the next piece starts, as long as the sweep has not reached it.
            let mut next_piece = Some(at);
            for (instruction, flow) in set.flows(from(at), at) {
                at = instruction.end;
                if let Some(start) = next_piece {
                    if instruction.start < start {
                        continue;
                    }
                    sweep.pieces.push(instruction.start);
                    next_piece = None;
                }
                match flow {
                    Flow::Call(Some(to)) => sweep.calls.push(Call {
                        to,
                        next: past_padding(at),
                    }),
                    Flow::Jump(to) | Flow::Branch(to) if addresses.contains(&to) => {
                        let is_conditional = matches!(flow, Flow::Branch(_));
                        sweep.jumps.push(Jump {
                            from: instruction.start,
                            to,
                            is_conditional,
                        });
                    }
                    _ => {}
                }
                if !flow.falls_through() {
                    next_piece = Some(past_padding(at));
                }
            }
            // Decoding has stopped at the end, or at a byte of data.
            at = (at + 1).next_multiple_of(set.alignment());
        }
        sweep
    }
}
