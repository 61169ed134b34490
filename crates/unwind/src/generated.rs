//! What can be known of code that no file describes.

use rustc_hash::FxHashMap;
use unspool_elf::{FileOffset, Segment, SegmentKind, VirtualAddress};

use crate::abi::{Flow, LONGEST_CALL};
use crate::builder::Builder;
use crate::retrace::{Decoded, Explorer, Value};
use crate::sources::cfi;
use crate::{Base, Cfa, Frame, HOST, Rule, Saved, Step, Table};

/// How many instructions are followed from one frame, and to how many returns.
const MAX_FOLLOWED: usize = 16_384;
const MAX_RETURNS: usize = 8;

/// Code is read in blocks of this size, each with room for an instruction that runs over its end.
const BLOCK: u64 = 1024;
const LONGEST_INSTRUCTION: usize = 15;

/// What the instructions that a frame has yet to run show of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deduction {
    /// They lead to a return, and so give its rule.
    Rule(Step),
    /// No return was found, but they address memory by the frame pointer or restore it, so it is no
    /// outer frame's.
    UsesFramePointer,
    /// Neither.
    Nothing,
}

impl Deduction {
    /// Follows the code of `frame`. `read` gives up to so many bytes from an address.
    pub fn of(frame: Frame, mut read: impl FnMut(u64, usize) -> Option<Vec<u8>>) -> Self {
        let pc = frame.pc().0;
        if !frame.is_interrupted() {
            // Anything else may be no instruction's start. Code can begin its mapping, so there may
            // be less to read.
            let before = (1..=LONGEST_CALL)
                .rev()
                .find_map(|length| read(pc.checked_sub(length as u64)?, length));
            if !before.is_some_and(|before| (HOST.ends_with_call)(&before)) {
                return Self::Nothing;
            }
        }
        let mut blocks = FxHashMap::default();
        let mut decode = |address: u64| {
            let start = address / BLOCK * BLOCK;
            let block = blocks
                .entry(start)
                .or_insert_with(|| read(start, BLOCK as usize + LONGEST_INSTRUCTION));
            (HOST.decode)(block.as_ref()?.get((address - start) as usize..)?, address)
        };

        let mut explorer = Explorer::new(pc);
        let mut returns = 0;
        while explorer.found.len() < MAX_FOLLOWED && returns < MAX_RETURNS {
            let Some(instruction) = explorer.next(&mut decode) else {
                break;
            };
            if instruction.flow != Flow::Return {
                continue;
            }
            returns += 1;
            let step = rule_at_start(explorer.way_back());
            if let Some(step) = step.filter(|step| frame.is_interrupted() || suits_call(step)) {
                return Self::Rule(step);
            }
        }
        for Decoded { effect, .. } in &explorer.found {
            match effect.value(HOST.fp) {
                Value::Loaded(..) => return Self::UsesFramePointer,
                _ if effect.addresses_by_fp => return Self::UsesFramePointer,
                _ if effect.changes(HOST.fp) => break,
                _ => {}
            }
        }
        Self::Nothing
    }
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

/// An interrupted frame whose frame pointer is not its own, so that a step by that would skip its
/// caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unframed {
    /// Where the return address is, if that is known and the frame pointer is the caller's.
    pub caller: Option<Slot>,
    /// The whole rule, if that is known.
    pub step: Option<Step>,
}

/// A place for a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// This many words above the stack pointer.
    Stack(u16),
    /// The link register.
    Link,
}

impl Unframed {
    /// A frame whose caller cannot be found.
    pub const LOST: Self = Self {
        caller: None,
        step: None,
    };

    /// A function that has done nothing since it was called.
    pub const AT_ENTRY: Self = Self {
        caller: Some(if HOST.has_link_register {
            Slot::Link
        } else {
            Slot::Stack(0)
        }),
        step: Some(HOST.entry),
    };

    /// Examines the `code` that an interrupted frame is about to run. `None` if nothing there shows
    /// it to be one.
    pub fn of(code: &[u8]) -> Option<Self> {
        (HOST.unframed)(code)
    }
}

impl Step {
    /// Whether the caller's frame pointer is saved just below the return address, as it is in a
    /// frame record.
    pub fn has_frame_record(&self) -> bool {
        matches!((self.fp, self.pc), (Saved::At(Base::Cfa, fp), Saved::At(Base::Cfa, pc)) if pc == fp + 8)
    }

    /// Whether it has such a record at `address`, in a frame whose CFA is `cfa`.
    pub fn has_frame_record_at(&self, address: u64, cfa: u64) -> bool {
        self.has_frame_record()
            && self.fp == Saved::new(Base::Cfa, address.wrapping_sub(cfa).cast_signed(), true)
    }
}

impl Rule {
    /// Whether a step by frame pointer finds the caller that this rule does.
    pub fn agrees_with_frame_pointer(&self) -> bool {
        match *self {
            Self::Missing => true,
            Self::Step(Step {
                cfa,
                pc,
                fp: Saved::At(Base::Cfa, record),
                ..
            }) if pc == Saved::At(Base::Cfa, record + 8) => {
                HOST.has_link_register
                    || cfa
                        == Cfa::Offset {
                            base: HOST.fp,
                            offset: -record,
                        }
            }
            _ => false,
        }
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
    };
    let mut builder = Builder::new(HOST, vec![code]);
    cfi::read_generated(eh_frame, code.addresses(), &mut builder);
    builder.finish()
}
