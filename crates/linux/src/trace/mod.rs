//! Stops threads with ptrace, as a debugger does. Each thread that is traced belongs to the thread of
//! ours that has seized it, and goes free when that ends.

mod hold;
mod request;
#[cfg_attr(not(target_arch = "x86_64"), path = "resume_nothing.rs")]
mod resume;
mod supervisor;

pub use hold::Held;
pub use request::{ThreadRegisters, registers_of};
pub use supervisor::{Event, Supervisor};
