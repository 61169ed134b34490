//! Picks the functions whose rules may need correcting, by the shape of those rules.

use unspool_elf::{Elf, FileOffset};
use unspool_unwind::{Abi, Cfa, Rule};

use super::{Correction, coarse, jumps, new_thread};
use crate::architectures::instruction_set;
use crate::builder::{Builder, WholeFunction};
use crate::retrace::Listing;

/// No more than this is read of one function.
const LONGEST_FUNCTION: u64 = 1 << 20;

/// A function that has one rule throughout, and starts with a frame, is nearly always the cold part
/// of a compiled one. There are thousands of those, so they are examined only from this size: in a
/// small file, and in a large one.
const LEAST_EXAMINED_IN_SMALL_FILE: u64 = 128;
const LEAST_EXAMINED_IN_LARGE_FILE: u64 = 4096;
const LARGE_FILE: u64 = 2 << 20;

/// What a rule says about the function that has it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    NoFrame,
    Frame,
    JumpBuffer,
    Root,
    Other,
}

impl Shape {
    fn of(rule: &Rule, abi: &Abi) -> Self {
        match rule {
            Rule::Root => Self::Root,
            Rule::Step(step) if jumps::describes_jump_buffer(step, abi) => Self::JumpBuffer,
            Rule::Step(step) if step.cfa == abi.entry.cfa => Self::NoFrame,
            Rule::Step(step) if matches!(step.cfa, Cfa::Offset { .. }) => Self::Frame,
            _ => Self::Other,
        }
    }
}

/// What the shapes of all of a function's rules say.
struct Outline {
    first: Shape,
    last: Shape,
    describes_epilogue: bool,
    has_jump_buffer: bool,
    has_root: bool,
}

impl Outline {
    /// `shapes` has the shape of each rule in the dictionary.
    fn of(function: &WholeFunction<'_>, shapes: &[Shape]) -> Self {
        let mut outline = Self {
            first: shapes[usize::from(function.rows[0].rule)],
            last: Shape::Other,
            describes_epilogue: false,
            has_jump_buffer: false,
            has_root: false,
        };
        for row in function.rows {
            let shape = shapes[usize::from(row.rule)];
            outline.describes_epilogue |= outline.last == Shape::Frame && shape == Shape::NoFrame;
            outline.has_jump_buffer |= shape == Shape::JumpBuffer;
            outline.has_root |= shape == Shape::Root;
            outline.last = shape;
        }
        outline
    }

    /// Whether the function may be one that [`coarse`] corrects.
    fn may_be_coarse(&self, function: &WholeFunction<'_>, file: &Elf) -> bool {
        let least_examined = if file.source().size() >= LARGE_FILE {
            LEAST_EXAMINED_IN_LARGE_FILE
        } else {
            LEAST_EXAMINED_IN_SMALL_FILE
        };
        match self.first {
            Shape::NoFrame => self.last == Shape::Frame && !self.describes_epilogue,
            Shape::Frame => function.rows.len() == 1 && function.length() >= least_examined,
            _ => false,
        }
    }

    fn may_be_swapcontext(&self, function: &WholeFunction<'_>) -> bool {
        self.first == Shape::NoFrame
            && function.rows.len() == 1
            && jumps::SWAPCONTEXT_LENGTHS.contains(&function.length())
    }
}

/// Corrects the rules that `builder` has for `file`.
pub(crate) fn apply(file: &Elf, builder: &mut Builder) {
    let abi = builder.abi;
    let shapes: Vec<_> = builder
        .rules()
        .iter()
        .map(|rule| Shape::of(rule, abi))
        .collect();
    let pieces = builder.pieces();
    let mut corrections = Vec::new();
    let mut has_longjmp = false;
    let mut may_swap_contexts = Vec::new();
    for function in pieces
        .iter()
        .filter_map(|piece| builder.whole_function(piece))
    {
        let outline = Outline::of(&function, &shapes);
        if outline.has_root {
            let rule_at = |offset| builder.rule_at_offset(&pieces, offset);
            for row in function.rows {
                if shapes[usize::from(row.rule)] == Shape::Root {
                    new_thread::correct(file, abi, row.offset.into(), rule_at, &mut corrections);
                }
            }
        }
        has_longjmp |= outline.has_jump_buffer;
        if outline.may_be_swapcontext(&function) {
            may_swap_contexts.push(function.offsets.clone());
        }
        let is_suspect = outline.has_jump_buffer
            || function.saves_handler_arguments
            || outline.may_be_coarse(&function, file);
        if is_suspect && function.source.has_stated_rules() {
            correct_suspect(file, abi, &function, &outline, &mut corrections);
        }
    }
    // Many functions look like `swapcontext`, so they are read only in a file that has a C library.
    if has_longjmp && !abi.has_link_register {
        for offsets in may_swap_contexts {
            jumps::correct_swapcontext(file, abi, offsets, &mut corrections);
        }
    }
    for correction in corrections {
        builder.correct(correction.offsets, correction.rule);
    }
}

fn correct_suspect(
    file: &Elf,
    abi: &'static Abi,
    function: &WholeFunction<'_>,
    outline: &Outline,
    corrections: &mut Vec<Correction>,
) {
    let start = function.offsets.start;
    let length = function.length().min(LONGEST_FUNCTION);
    let Ok(code) = file.source().read(FileOffset(start), length) else {
        return;
    };
    let listing = || Listing::of(abi, instruction_set(abi), &code, start);
    if outline.has_jump_buffer {
        jumps::correct_long_jump(abi, &listing(), function, corrections);
    } else if function.saves_handler_arguments {
        jumps::correct_handler_installation(file, abi, &listing(), function, corrections);
    } else if coarse::may_need_correcting(abi, &code, function) {
        coarse::correct(abi, &listing(), function, corrections);
    }
}
