//! Where a file's functions start and end. Unwind information says so even when the symbols have
//! been stripped, and where there is none, the instructions tell most of it.

use std::ops::Range;

use rustc_hash::FxHashSet;
use unspool_elf::{Elf, FileOffset, SegmentKind, VirtualAddress};
use unspool_unwind::{Abi, HOST};

use crate::architectures::instruction_set;
use crate::builder::Builder;
use crate::instructions::Flow;
use crate::sources::{cfi, go, sframe};

/// A jump that leads further than this many bytes is more likely to leave its function than to stay
/// in it.
const LONGEST_INNER_JUMP: u64 = 16 << 10;

/// The addresses of each function that `file` or its separate debug file describes, in order. No
/// two overlap.
pub fn function_ranges(file: &Elf, debug: Option<&Elf>) -> Vec<Range<u64>> {
    // The rules are not used, so those of another architecture may come out wrong.
    let abi = Abi::of(file.arch()).unwrap_or(HOST);
    let mut builder = Builder::new(abi, file.segments(SegmentKind::Code).copied().collect());
    let debug_frame_in = debug
        .filter(|_| file.section(".debug_frame").is_none())
        .unwrap_or(file);

    // The order is that of `compile`, which also reports a source that is damaged.
    go::read(file, &mut builder);
    builder.next_source();
    let _ = cfi::read_eh_frame(file, &mut builder);
    builder.next_source();
    let _ = cfi::read_debug_frame(debug_frame_in, &mut builder);
    builder.next_source();
    let _ = sframe::read(file, &mut builder);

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
/// The code is cut wherever a call leads, and after each instruction that nothing runs on from.
/// Then the pieces that branch into each other are joined again. A function whose parts only a jump
/// table connects may stay in pieces.
pub fn deduce_function_starts(file: &Elf, addresses: Range<u64>) -> Vec<u64> {
    let Some(abi) = Abi::of(file.arch()) else {
        return Vec::new();
    };
    let Ok(code) = file.read_up_to(
        VirtualAddress(addresses.start),
        addresses.end - addresses.start,
    ) else {
        return Vec::new();
    };
    let Sweep {
        mut pieces,
        calls,
        jumps,
    } = Sweep::over(abi, &code, addresses.start);
    let mut called: Vec<u64> = calls
        .iter()
        .map(|call| call.to)
        .filter(|to| addresses.contains(to))
        .collect();
    called.sort_unstable();
    pieces.extend(&called);
    // If a call is the last thing before another function, its callee never returns, wherever it is
    // called from.
    let last_calls = calls
        .iter()
        .filter(|call| called.binary_search(&call.next).is_ok());
    let never_return: FxHashSet<u64> = last_calls.map(|call| call.to).collect();
    pieces.extend(
        calls
            .iter()
            .filter(|call| never_return.contains(&call.to))
            .map(|call| call.next),
    );
    pieces.sort_unstable();
    pieces.dedup();

    // For each piece, the last one that belongs to its function.
    let mut joined_up_to: Vec<usize> = (0..pieces.len()).collect();
    let piece_at = |address: u64| {
        pieces
            .partition_point(|&start| start <= address)
            .checked_sub(1)
    };
    let calls_up_to = |piece: usize| called.partition_point(|&target| target <= pieces[piece]);
    for jump in jumps {
        let (Some(from), Some(to)) = (piece_at(jump.from), piece_at(jump.to)) else {
            continue;
        };
        let (first, last) = (from.min(to), from.max(to));
        let may_be_tail_call = !jump.is_conditional && jump.to == pieces[to];
        let crosses_function = calls_up_to(first) != calls_up_to(last);
        if !may_be_tail_call
            && !crosses_function
            && jump.from.abs_diff(jump.to) <= LONGEST_INNER_JUMP
        {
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
    /// The instructions that no other runs on to, less padding.
    pieces: Vec<u64>,
    calls: Vec<Call>,
    /// Those that stay in the code.
    jumps: Vec<Jump>,
}

struct Call {
    to: u64,
    /// The instruction after it, less padding.
    next: u64,
}

struct Jump {
    from: u64,
    to: u64,
    is_conditional: bool,
}

impl Sweep {
    fn over(abi: &Abi, code: &[u8], start: u64) -> Self {
        let addresses = start..start + code.len() as u64;
        let from = |address: u64| &code[(address - start) as usize..];
        let past_padding =
            |address: u64| address + instruction_set(abi).padding_length(from(address)) as u64;
        let mut sweep = Self::default();
        let mut at = start;
        while at < addresses.end {
            at = past_padding(at);
            let mut piece = Some(at);
            for (instruction, flow) in instruction_set(abi).flows(from(at), at) {
                at = instruction.end;
                if piece.is_some_and(|piece| instruction.start < piece) {
                    continue;
                }
                if piece.take().is_some() {
                    sweep.pieces.push(instruction.start);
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
                if matches!(
                    flow,
                    Flow::Jump(_) | Flow::JumpIndirect | Flow::Return | Flow::Trap
                ) {
                    piece = Some(past_padding(at));
                }
            }
            // Decoding has stopped at the end, or at a byte of data.
            at = (at + 1).next_multiple_of(instruction_set(abi).alignment());
        }
        sweep
    }
}
