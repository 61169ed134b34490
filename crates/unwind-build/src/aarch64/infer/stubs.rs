//! Short runs of instructions whose shape alone fixes their rules.

use std::ops::Range;

use super::code::Code;
use crate::aarch64::instruction::is_filler;
use crate::instructions::Flow;

/// `mov x8, #139` (`rt_sigreturn`), `svc #0`
pub(crate) const SIGNAL_TRAMPOLINE: [u32; 2] = [0xd280_1168, 0xd400_0001];

/// A process starts by clearing the link register or by passing on its stack pointer, within a few
/// instructions.
const MOV_X30_ZERO: u32 = 0xd280_001e;
const MOV_X0_SP: u32 = 0x9100_03e0;
const ENTRY_WINDOW: usize = 6;

/// The most instructions of a process's entry.
const LONGEST_ENTRY: usize = 32;

/// The indices of the instructions from `entry_point` to the first that leads elsewhere, if they
/// start a process. The entry point of a shared library is often just its first function.
pub(super) fn process_entry(code: &Code, entry_point: u64) -> Option<Range<usize>> {
    let first = code.index(entry_point)?;
    let last = (first..code.words.len())
        .take(LONGEST_ENTRY)
        .find(|&index| !matches!(code.instruction(index).flow(), Flow::Next | Flow::Call(_)))?;
    let mut first_words = code.words[first..=last].iter().take(ENTRY_WINDOW);
    let starts_process = first_words.any(|&word| word == MOV_X30_ZERO || word == MOV_X0_SP);
    starts_process.then_some(first..last + 1)
}

/// The indices of each signal trampoline's instructions, with any filler on either side. A handler
/// returns to the first instruction, and the lookup is for the one before. A thread in the system
/// call is stopped on the one after.
pub(super) fn signal_trampolines(code: &Code) -> Vec<Range<usize>> {
    let mut trampolines = Vec::new();
    for (index, pair) in code.words.windows(SIGNAL_TRAMPOLINE.len()).enumerate() {
        if pair != SIGNAL_TRAMPOLINE {
            continue;
        }
        let mut indices = index..index + SIGNAL_TRAMPOLINE.len();
        if index > 0 && is_filler(code.words[index - 1]) {
            indices.start -= 1;
        }
        if code
            .words
            .get(indices.end)
            .is_some_and(|&word| is_filler(word))
        {
            indices.end += 1;
        }
        trampolines.push(indices);
    }
    trampolines
}
