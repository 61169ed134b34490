//! A frame's general registers, and which of them are known.

use crate::{Cut, HOST, Register};

/// A frame pointer further than this above the stack pointer is taken for something else.
const MAX_FRAME_BYTES: u64 = 16 << 20;

/// The general registers of one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    /// By DWARF number. A register that is not known keeps the value from the last interrupted
    /// frame.
    pub values: [u64; Self::COUNT],
    /// A bit for each value that holds in this frame.
    pub known: u32,
    /// The length of the thread's scalable vectors in 8-byte granules, or 0 if that is not known.
    pub vector_granules: u64,
    /// A bit for each that is unknown only because it was saved outside the copy of the stack.
    not_copied: u32,
}

impl Registers {
    /// How many the host has.
    pub const COUNT: usize = HOST.names.len();

    /// The registers of an interrupted frame, which are all known.
    pub fn all(values: [u64; Self::COUNT]) -> Self {
        Self::some(values, u32::MAX >> (32 - Self::COUNT))
    }

    /// Registers of which only those with a bit in `known` hold.
    pub fn some(values: [u64; Self::COUNT], known: u32) -> Self {
        Self {
            values,
            known,
            vector_granules: 0,
            not_copied: 0,
        }
    }

    /// The stack pointer, or if that is not known, an address that it is not below.
    pub fn sp(&self) -> u64 {
        self.values[usize::from(HOST.sp.0)]
    }

    /// The frame pointer, if it is known and points to where a frame of this stack could be.
    pub fn plausible_frame_pointer(&self) -> Option<u64> {
        self.get(HOST.fp)
            .ok()
            .filter(|fp| fp.is_multiple_of(8) && fp.wrapping_sub(self.sp()) <= MAX_FRAME_BYTES)
    }

    pub(super) fn get(&self, register: Register) -> Result<u64, Cut> {
        match self.values.get(usize::from(register.0)) {
            Some(&value) if self.known >> register.0 & 1 != 0 => Ok(value),
            Some(_) if self.not_copied >> register.0 & 1 != 0 => Err(Cut::StackNotCopied),
            _ => Err(Cut::LostRegister),
        }
    }

    pub(super) fn set(&mut self, register: Register, value: Result<u64, Cut>) {
        let with_bit =
            |bits: u32, is_set: bool| bits & !(1 << register.0) | u32::from(is_set) << register.0;
        self.known = with_bit(self.known, value.is_ok());
        self.not_copied = with_bit(self.not_copied, value == Err(Cut::StackNotCopied));
        if let Ok(value) = value {
            self.values[usize::from(register.0)] = value;
        }
    }

    /// What Go code would take for its goroutine. Nothing restores this register, so its user must
    /// check it.
    pub(super) fn goroutine(&self) -> u64 {
        self.values[usize::from(HOST.goroutine.0)]
    }
}
