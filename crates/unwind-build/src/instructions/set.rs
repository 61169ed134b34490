//! The questions that an architecture answers about its machine code.

use unspool_unwind::Rule;

use super::go::GoCode;
use super::{Decoded, Flows, Unframed};

/// The most bytes that a call has, without its prefixes.
pub const LONGEST_CALL: usize = 7;

/// Reads one architecture's instructions.
pub(crate) trait InstructionSet: GoCode + Sync {
    /// What the address of every instruction is a multiple of.
    fn alignment(&self) -> u64;

    /// Whether the last bytes of `code` are a call. This does not allocate.
    fn ends_with_call(&self, code: &[u8]) -> bool;

    /// Whether they are an instruction that does not fall through, or padding.
    fn ends_flow(&self, code: &[u8]) -> bool;

    /// Whether they could be a conditional jump.
    fn ends_with_condition(&self, code: &[u8]) -> bool;

    /// Whether a function starts by using a register that no caller passes. Whoever made its stack
    /// must have set that, as `makecontext` does.
    fn starts_trampoline(&self, code: &[u8]) -> bool;

    /// Whether `code` starts by calling `rt_sigreturn`. This does not allocate.
    fn starts_signal_trampoline(&self, code: &[u8]) -> bool;

    /// The length of the no-ops and filler at the start of `code`.
    fn padding_length(&self, code: &[u8]) -> usize;

    /// The instructions of `code`, which lies at `start`, up to the first invalid one.
    fn flows(&self, code: &[u8], start: u64) -> Flows;

    /// Whether any of them may return, or move the stack pointer other than by a call.
    fn may_change_frame(&self, code: &[u8]) -> bool;

    /// The first instruction of `code`, which lies at `address`, with all that it does to a frame.
    fn decode(&self, code: &[u8], address: u64) -> Option<Decoded>;

    /// See [`Unframed::of`].
    fn unframed(&self, code: &[u8]) -> Option<Unframed>;

    /// Starts to deduce rules for a file with this entry point.
    fn inference(&self, entry_point: u64) -> Box<dyn Infer>;
}

/// Deduces the rules of one file's stretches of code, one after another.
pub(crate) trait Infer {
    /// Whether it has done as much work as one file may take.
    fn is_spent(&self) -> bool;

    /// Rows for `code`, which lies at `start`. `outside` gives the rules of the rest of the file.
    fn rules(&mut self, code: &[u8], start: u64, outside: &dyn Fn(u64) -> Rule)
    -> Vec<(u64, Rule)>;
}
