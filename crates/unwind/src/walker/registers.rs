//! A frame's general registers, and which of them are known.

use crate::{Cut, HOST, Register};

/// The general registers of one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    /// By DWARF number. A register that is not known keeps the value from the last interrupted frame.
    pub values: [u64; Self::COUNT],
    /// A bit for each value that holds in this frame.
    pub known: u32,
}

impl Registers {
    /// How many the host has.
    pub const COUNT: usize = HOST.names.len();

    /// The registers of an interrupted frame, which are all known.
    pub fn all(values: [u64; Self::COUNT]) -> Self {
        Self { values, known: u32::MAX >> (32 - Self::COUNT) }
    }

    /// The stack pointer, or if that is not known, an address that it is not below.
    pub fn sp(&self) -> u64 {
        self.values[usize::from(HOST.sp.0)]
    }

    pub(super) fn get(&self, register: Register) -> Result<u64, Cut> {
        let value = self.values.get(usize::from(register.0)).filter(|_| self.known >> register.0 & 1 != 0);
        value.copied().ok_or(Cut::LostRegister)
    }

    pub(super) fn set(&mut self, register: Register, value: Option<u64>) {
        self.known = self.known & !(1 << register.0) | u32::from(value.is_some()) << register.0;
        if let Some(value) = value {
            self.values[usize::from(register.0)] = value;
        }
    }

    /// What Go code would take for its goroutine. Nothing restores this register, so its user must check it.
    pub(super) fn goroutine(&self) -> u64 {
        self.values[usize::from(HOST.goroutine.0)]
    }
}
