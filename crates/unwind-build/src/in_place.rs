//! What a few bytes of the host's code show. Nothing here allocates, so a signal handler may call it.

use unspool_unwind::HOST;

use crate::architectures::instruction_set;

/// The most bytes that [`is_signal_trampoline`] looks at.
pub const LONGEST_TRAMPOLINE: usize = 9;

/// Whether the last bytes of `code` are a call. [`LONGEST_CALL`](crate::LONGEST_CALL) of them are enough.
pub fn ends_with_call(code: &[u8]) -> bool {
    instruction_set(HOST).ends_with_call(code)
}

/// Whether `code` starts by calling `rt_sigreturn`.
pub fn is_signal_trampoline(code: &[u8]) -> bool {
    instruction_set(HOST).starts_signal_trampoline(code)
}
