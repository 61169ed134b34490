//! How a rule relates to the chain of frame pointers.
//!
//! A frame record is two words on the stack: the caller's frame pointer, and just above it the
//! return address. A function that keeps a frame pointer points it at its record.

use crate::architecture::HOST;
use crate::rule::{Base, Cfa, Register, Rule, Saved, Step};

impl Step {
    /// The offset of the function's frame record from the CFA, if it has one.
    #[inline]
    pub(crate) fn frame_record(&self) -> Option<i32> {
        let Saved::At(Base::Cfa, record) = self.fp else {
            return None;
        };
        (self.pc == Saved::At(Base::Cfa, record.wrapping_add(8))).then_some(record)
    }

    /// Whether the function has a frame record.
    pub fn has_frame_record(&self) -> bool {
        self.frame_record().is_some()
    }

    /// Whether it has one at `address`, in a frame whose CFA is `cfa`.
    pub fn has_frame_record_at(&self, address: u64, cfa: u64) -> bool {
        self.frame_record()
            .is_some_and(|record| cfa.wrapping_add_signed(record.into()) == address)
    }
}

impl Rule {
    /// Whether a step by frame pointer finds the caller that this rule does, on the host's
    /// architecture.
    pub fn agrees_with_frame_pointer(&self) -> bool {
        let step = match self {
            Self::Missing => return true,
            Self::Step(step) => step,
            _ => return false,
        };
        let Some(record) = step.frame_record() else {
            return false;
        };
        // On arm64, code that stores a record points x29 at it, even where its rule counts from sp.
        // On x86-64, rbp may be just another saved register.
        HOST.has_link_register || step.cfa == Cfa::from_frame_record(HOST.fp, record)
    }
}

impl Cfa {
    /// The CFA of a frame whose frame pointer `fp` points to a record at the offset `record`.
    #[inline]
    pub(crate) fn from_frame_record(fp: Register, record: i32) -> Self {
        Self::Offset {
            base: fp,
            offset: record.wrapping_neg(),
        }
    }
}
