//! A frame's general registers, and which of them are known.

use crate::architecture::{Architecture, Host};
use crate::end::Cut;
use crate::rule::Register;

/// A frame pointer further than this above the stack pointer is taken for something else.
const MAX_FRAME_BYTES: u64 = 16 << 20;

/// The general registers of one frame on the host's architecture.
pub type Registers = RegisterSet<Host>;

/// The general registers of one frame on the architecture `A`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterSet<A: Architecture> {
    /// By DWARF number. A register that is not known keeps the value from the last interrupted
    /// frame.
    pub values: A::Values,
    /// A bit for each value that holds in this frame.
    pub known: u32,
    /// The length of the thread's scalable vectors in 8-byte granules, or 0 if that is not known.
    pub vector_granules: u64,
    /// The bits of a return address that are not a pointer authentication code. It starts as that
    /// of the running machine, so set it for a stack that comes from another.
    pub code_mask: u64,
    /// A bit for each value that is unknown only because it was saved outside the copy of the
    /// stack.
    not_copied: u32,
}

impl<A: Architecture> RegisterSet<A> {
    /// How many there are.
    pub const COUNT: usize = A::ABI.names.len();

    const ALL_KNOWN: u32 = u32::MAX >> (32 - Self::COUNT);

    /// The registers of an interrupted frame, which are all known.
    pub fn all(values: A::Values) -> Self {
        Self::some(values, Self::ALL_KNOWN)
    }

    /// Registers of which only those with a bit in `known` hold.
    pub fn some(values: A::Values, known: u32) -> Self {
        Self {
            values,
            known,
            vector_granules: 0,
            code_mask: (A::ABI.code_mask)(),
            not_copied: 0,
        }
    }

    /// The stack pointer, or if that is not known, an address that it is not below.
    pub fn sp(&self) -> u64 {
        self.last_value(A::ABI.sp)
    }

    /// The frame pointer, if it is known and points to where a frame of this stack could be.
    pub fn plausible_frame_pointer(&self) -> Option<u64> {
        let fp = self.get(A::ABI.fp).ok()?;
        let is_near = fp.wrapping_sub(self.sp()) <= MAX_FRAME_BYTES;
        (is_near && fp.is_multiple_of(8)).then_some(fp)
    }

    /// The value that `register` had when it was last known.
    pub(crate) fn last_value(&self, register: Register) -> u64 {
        let value = self.values.as_ref().get(usize::from(register.0));
        value.copied().unwrap_or(0)
    }

    /// The value of `register` in this frame, or why it is not known.
    pub(crate) fn get(&self, register: Register) -> Result<u64, Cut> {
        match self.values.as_ref().get(usize::from(register.0)) {
            Some(&value) if self.known & bit(register) != 0 => Ok(value),
            Some(_) if self.not_copied & bit(register) != 0 => Err(Cut::StackNotCopied),
            _ => Err(Cut::LostRegister),
        }
    }

    /// Gives `register` a value, or notes why it has none.
    pub(crate) fn set(&mut self, register: Register, value: Result<u64, Cut>) {
        let Some(place) = self.values.as_mut().get_mut(usize::from(register.0)) else {
            return;
        };
        self.known &= !bit(register);
        self.not_copied &= !bit(register);
        match value {
            Ok(value) => {
                *place = value;
                self.known |= bit(register);
            }
            Err(Cut::StackNotCopied) => self.not_copied |= bit(register),
            Err(_) => {}
        }
    }

    /// Gives every register a value.
    pub(crate) fn set_all(&mut self, values: A::Values) {
        self.values = values;
        self.known = Self::ALL_KNOWN;
        self.not_copied = 0;
    }
}

#[inline]
fn bit(register: Register) -> u32 {
    1u32.wrapping_shl(register.0.into())
}
