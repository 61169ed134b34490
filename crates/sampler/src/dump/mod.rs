//! Takes one stack of every thread of some processes, with no perf event.
//!
//! The tables of all their files are built first. So a thread is stopped, if it must be at all, only for
//! the copy of its stack, and a runtime's frames are read at once.
//!
//! `thread.rs` gets a thread's registers, `copy.rs` its stacks, and `goroutines.rs` those that Go has
//! parked. `run.rs` passes them all through the pipeline.

mod copy;
mod goroutines;
mod run;
mod thread;

pub use run::{GOROUTINE_LABEL, STATUS_LABEL, SYSTEM_CALL_LABEL, dump};
pub use thread::Stopping;
