//! perf events: those that sample, and those that report tasks and their mappings.
//!
//! Each CPU has a [`Ring`]. [`Events`] of one kind cover a [`Scope`], and write [`Record`]s to the
//! ring of the CPU that they happen on. A [`Trigger`] says which events sample.

mod attributes;
mod clock;
mod counted;
mod counter;
mod event;
mod events;
mod record;
mod registers;
mod ring;
mod ring_buffer;
pub mod tracefs;
mod trigger;
mod uprobe;

pub use attributes::{EventKind, Instruction, Sampling};
pub use clock::now;
pub use counted::{Counted, Source};
pub use counter::Counter;
pub use events::{Events, Scope, Totals};
pub use record::{Change, Record, StackSample, Task};
pub use registers::user_registers;
pub use ring::{Ring, Wake};
pub use trigger::Trigger;
pub(crate) use uprobe::Uprobe;

pub use crate::procfs::Mapped;
