//! Chooses the reader of instructions for an architecture.

use unspool_elf::Arch;
use unspool_unwind::{Aarch64, Abi, X86_64};

use crate::instructions::InstructionSet;

/// The instruction set that goes with `abi`.
pub(crate) fn instruction_set(abi: &Abi) -> &'static dyn InstructionSet {
    if abi.arch == Arch::Aarch64 {
        &Aarch64
    } else {
        &X86_64
    }
}
