//! Gives each wait its length and a stack.
//!
//! perf's records tell exactly when each thread leaves a CPU and comes back. The stack is taken as
//! it leaves, but not every time in a storm. The time of a wait that has none goes to the thread's
//! next wait of about the same length that has one, so a thread's total is exact and the shares are
//! fair. A wait that is still going can instead be read from the [`stopped`] thread.
//!
//! The kernel walker also reports each wake-up. That divides a wait into the time for which its thread
//! was blocked, which has a waker, and the time for which it lacked only a CPU.

mod charge;
mod ledger;
mod stopped;
#[cfg(test)]
mod tests;
mod wait;

pub(crate) use charge::{Charge, Phase, SampleIds, Waker};
pub(crate) use ledger::{Ticket, Waits};
pub(crate) use stopped::{
    Stopped, copy_waiting_stack, kernel_functions, read_stopped, registers_in_proc, saved_registers,
};
