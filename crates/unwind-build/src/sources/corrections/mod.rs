//! Corrects the few places where a file's own rules are known to be untrue, or to be true for only
//! one of two threads. The rules alone say which functions are suspect, so that only their code is
//! read. Addresses here are file offsets.

mod coarse;
mod correction;
mod jumps;
mod new_thread;
mod suspects;

use correction::Correction;

pub(super) use jumps::describes_jump_buffer;
pub(super) use suspects::apply;
