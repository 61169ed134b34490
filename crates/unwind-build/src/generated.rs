//! Rules for code that a program has generated while it runs, and that no file describes.

use unspool_elf::{FileOffset, Segment, SegmentKind, VirtualAddress};
use unspool_unwind::{Cfa, Frame, HOST, Saved, Step};

use crate::architectures::instruction_set;
use crate::builder::Builder;
use crate::code_reader::CodeReader;
use crate::instructions::{Decoded, Flow, Unframed, Value};
use crate::retrace::Explorer;
use crate::sources::cfi;
use crate::table::Table;

/// How many instructions are followed from one frame, and to how many returns.
const MAX_FOLLOWED: usize = 16_384;
const MAX_RETURNS: usize = 8;

/// What the instructions that a frame has yet to run show of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deduction {
    /// They lead to a return, and so give its rule.
    Rule(Step),
    /// They lead to no return, but they address memory by the frame pointer or restore it. So the
    /// frame pointer is this frame's own, and not a caller's.
    UsesFramePointer,
    /// Neither.
    Nothing,
}

impl Deduction {
    /// Follows the code of `frame`. `read` gives up to so many bytes from an address.
    pub fn of(frame: Frame, read: impl FnMut(u64, usize) -> Option<Vec<u8>>) -> Self {
        let pc = frame.pc().0;
        let mut reader = CodeReader::new(read);
        // An address that follows no call may not be the start of an instruction.
        if !frame.is_interrupted() && !reader.follows_call(pc) {
            return Self::Nothing;
        }
        let mut decode = |address| reader.decode(address);

        let mut explorer = Explorer::new(pc);
        let mut returns = 0;
        while explorer.instructions.len() < MAX_FOLLOWED && returns < MAX_RETURNS {
            let Some(instruction) = explorer.next(&mut decode) else {
                break;
            };
            if instruction.flow != Flow::Return {
                continue;
            }
            returns += 1;
            if let Some(step) = rule_at_start(explorer.way_back())
                && (frame.is_interrupted() || suits_call(&step))
            {
                return Self::Rule(step);
            }
        }
        if uses_frame_pointer(&explorer.instructions) {
            Self::UsesFramePointer
        } else {
            Self::Nothing
        }
    }
}

/// Whether `instructions` restore the frame pointer or address memory by it, before any of them
/// gives it another value.
fn uses_frame_pointer(instructions: &[Decoded]) -> bool {
    for Decoded { effect, .. } in instructions {
        if effect.addresses_by_fp || matches!(effect.value(HOST.fp), Value::Loaded(..)) {
            return true;
        }
        if effect.changes(HOST.fp) {
            return false;
        }
    }
    false
}

/// The rule at the start of a path to a return, which is given backwards.
fn rule_at_start<'a>(way_back: impl Iterator<Item = &'a Decoded>) -> Option<Step> {
    let mut step = Step {
        inferred: true,
        ..HOST.entry
    };
    for instruction in way_back {
        if instruction.is_call() && !suits_call(&step) {
            return None;
        }
        step = instruction.effect.rule_before(&step, HOST)?;
    }
    Some(step)
}

/// Whether a function can have this rule at a call. If not, the call never returns, and another
/// function follows it.
fn suits_call(step: &Step) -> bool {
    let is_aligned =
        !matches!(step.cfa, Cfa::Offset { base, offset } if base == HOST.sp && offset % 16 != 0);
    is_aligned && matches!(step.pc, Saved::At(..))
}

impl Unframed {
    /// Examines the `code` that an interrupted frame is about to run. `None` if nothing there shows
    /// it to be one.
    pub fn of(code: &[u8]) -> Option<Self> {
        instruction_set(HOST).unframed(code)
    }
}

/// The table of a generated function of `size` bytes, by offset from its start, from an `.eh_frame`
/// that is written as if it followed the code.
pub fn compile_generated(eh_frame: &[u8], size: u32) -> Table {
    // A record for address 0 would count as discarded.
    let code = Segment {
        kind: SegmentKind::Code,
        offset: FileOffset(0),
        address: VirtualAddress(16),
        size: size.into(),
        memory_size: size.into(),
        alignment: 1,
    };
    let mut builder = Builder::new(HOST, vec![code]);
    cfi::read_generated(eh_frame, code.addresses(), &mut builder);
    builder.finish()
}
