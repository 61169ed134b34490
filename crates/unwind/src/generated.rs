//! What can be known of code that no file describes.

use unspool_elf::{FileOffset, Segment, SegmentKind, VirtualAddress};

use crate::builder::Builder;
use crate::sources::cfi;
use crate::{Base, Cfa, HOST, Rule, Saved, Step, Table};

/// An interrupted frame whose frame pointer is not its own, so that a step by that would skip its caller.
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
    pub const LOST: Self = Self { caller: None, step: None };

    /// A function that has done nothing since it was called.
    pub const AT_ENTRY: Self =
        Self { caller: Some(if HOST.has_link_register { Slot::Link } else { Slot::Stack(0) }), step: Some(HOST.entry) };

    /// Examines the `code` that an interrupted frame is about to run. `None` if nothing there shows it to be one.
    pub fn of(code: &[u8]) -> Option<Self> {
        (HOST.unframed)(code)
    }
}

impl Rule {
    /// Whether a step by frame pointer finds the caller that this rule does.
    pub fn agrees_with_frame_pointer(&self) -> bool {
        match *self {
            Self::Missing => true,
            Self::Step(Step { cfa, pc, fp: Saved::At(Base::Cfa, record), .. })
                if pc == Saved::At(Base::Cfa, record + 8) =>
            {
                HOST.has_link_register || cfa == Cfa::Offset { base: HOST.fp, offset: -record }
            }
            _ => false,
        }
    }
}

/// The table of a generated function of `size` bytes, by offset from its start, from an `.eh_frame` that is written
/// as if it followed the code.
pub fn compile_generated(eh_frame: &[u8], size: u32) -> Table {
    // A record for address 0 would count as discarded.
    let code =
        Segment { kind: SegmentKind::Code, offset: FileOffset(0), address: VirtualAddress(16), size: size.into() };
    let mut builder = Builder::new(HOST, vec![code]);
    cfi::read_generated(eh_frame, code.addresses(), &mut builder);
    builder.finish()
}
