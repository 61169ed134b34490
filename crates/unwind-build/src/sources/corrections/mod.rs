//! Corrects the few places where a file's own rules are known to be untrue, or to be true for only
//! one of two threads. The rules alone say which functions are suspect, so that only their code is
//! read. Addresses here are file offsets.

mod coarse;
mod jumps;
mod new_thread;

use std::ops::Range;

use unspool_elf::{Elf, FileOffset};
use unspool_unwind::{Abi, Cfa, Rule};

use crate::architectures::instruction_set;
use crate::builder::Builder;
use crate::retrace::Listing;

/// No more than this is read of one function.
const LONGEST_FUNCTION: u64 = 1 << 20;

/// A function that has one rule throughout, and starts with a frame, is nearly always the cold part
/// of a compiled one. There are thousands of those, so they are examined only from this size: in a
/// small file, and in a large one.
const LEAST_EXAMINED_IN_SMALL_FILE: u64 = 128;
const LEAST_EXAMINED_IN_LARGE_FILE: u64 = 4096;
const LARGE_FILE: u64 = 2 << 20;

/// Instructions, and the rule that replaces theirs.
type Correction = (Range<u64>, Rule);

/// What a rule says about the function that has it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    NoFrame,
    Frame,
    JumpBuffer,
    Root,
    Other,
}

/// `stated` are the sources that hold rules from compilers and assemblers.
pub(crate) fn apply(file: &Elf, stated: Range<u8>, builder: &mut Builder) {
    let abi = builder.abi;
    let shapes: Vec<_> = builder
        .rules()
        .iter()
        .map(|rule| shape_of(rule, abi))
        .collect();
    let is_large = file.source().size() >= LARGE_FILE;
    let least_examined = if is_large {
        LEAST_EXAMINED_IN_LARGE_FILE
    } else {
        LEAST_EXAMINED_IN_SMALL_FILE
    };
    let pieces = builder.pieces();
    let mut corrections = Vec::new();
    let mut is_c_library = false;
    let mut may_swap_contexts = Vec::new();
    for function in builder.whole_functions(&pieces) {
        let mut first = None;
        let mut last = Shape::Other;
        let mut rows = 0;
        let mut describes_epilogue = false;
        let mut has_jump_buffer = false;
        for (start, rule) in function.rows() {
            let shape = shapes[usize::from(rule)];
            if shape == Shape::Root {
                new_thread::correct(
                    file,
                    abi,
                    start,
                    |at| builder.rule_at_offset(&pieces, at),
                    &mut corrections,
                );
            }
            describes_epilogue |= last == Shape::Frame && shape == Shape::NoFrame;
            has_jump_buffer |= shape == Shape::JumpBuffer;
            first = first.or(Some(shape));
            last = shape;
            rows += 1;
        }
        let length = function.offsets.end - function.offsets.start;
        is_c_library |= has_jump_buffer;
        if first == Some(Shape::NoFrame)
            && rows == 1
            && jumps::SWAPCONTEXT_LENGTHS.contains(&length)
        {
            may_swap_contexts.push(function.offsets.clone());
        }
        let is_coarse = match first {
            Some(Shape::NoFrame) => last == Shape::Frame && !describes_epilogue,
            Some(Shape::Frame) => rows == 1 && length >= least_examined,
            _ => false,
        };
        if !stated.contains(&function.source)
            || !(is_coarse || has_jump_buffer || function.saves_handler_arguments)
        {
            continue;
        }
        let start = function.offsets.start;
        let Ok(code) = file
            .source()
            .read(FileOffset(start), length.min(LONGEST_FUNCTION))
        else {
            continue;
        };
        let listing = || Listing::of(abi, instruction_set(abi), &code, start);
        if has_jump_buffer {
            jumps::correct_long_jump(abi, &listing(), &function, &mut corrections);
        } else if function.saves_handler_arguments {
            jumps::correct_handler_installation(file, abi, &listing(), &function, &mut corrections);
        } else if coarse::may_need_it(abi, &code, &function) {
            coarse::correct(abi, &listing(), &function, &mut corrections);
        }
    }
    if is_c_library && !abi.has_link_register {
        for offsets in may_swap_contexts {
            jumps::correct_swapcontext(file, abi, offsets, &mut corrections);
        }
    }
    for (offsets, rule) in corrections {
        builder.correct(offsets, rule);
    }
}

fn shape_of(rule: &Rule, abi: &Abi) -> Shape {
    match rule {
        Rule::Root => Shape::Root,
        Rule::Step(step) if jumps::describes_jump_buffer(step, abi) => Shape::JumpBuffer,
        Rule::Step(step) if step.cfa == abi.entry.cfa => Shape::NoFrame,
        Rule::Step(step) if matches!(step.cfa, Cfa::Offset { .. }) => Shape::Frame,
        _ => Shape::Other,
    }
}
