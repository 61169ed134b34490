//! Deduces rules for code that has no unwind information, by following its control flow: PLTs, the
//! vDSO, start files, and whole programs built without it.
//!
//! Each instruction that nothing has reached yet is tried as a function's entry, and then as a case
//! of the last `switch`. [`guess`] says when such a guess stands.

mod code;
mod gap;
mod guess;
mod search;
mod stubs;

pub(super) use search::start;
pub(super) use stubs::SIGNAL_TRAMPOLINE;
