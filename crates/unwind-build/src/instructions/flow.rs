//! Where an instruction leads.

use std::ops::Range;

/// The addresses of each instruction of some code, and where it leads.
pub(crate) type Flows = Vec<(Range<u64>, Flow)>;

/// Where an instruction leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// To the next instruction.
    Next,
    /// With its target, if it states one.
    Call(Option<u64>),
    /// There.
    Jump(u64),
    /// There, or to the next instruction.
    Branch(u64),
    /// To an address in a register or in memory.
    JumpIndirect,
    /// To the caller.
    Return,
    /// Nowhere.
    Trap,
}

impl Flow {
    /// Whether the next instruction can follow, be it after a call has returned.
    pub(crate) fn falls_through(self) -> bool {
        matches!(self, Self::Next | Self::Branch(_) | Self::Call(_))
    }

    /// Where a jump or a branch leads, if it says.
    pub(crate) fn target(self) -> Option<u64> {
        match self {
            Self::Jump(target) | Self::Branch(target) => Some(target),
            _ => None,
        }
    }
}
