//! Walks a thread's stack, one frame at a time, by the rules of an unwind table.
//!
//! - A [`Rule`] says how to get from one frame's registers to its caller's.
//! - A [`TableView`] finds the rule for an instruction. `unspool-unwind-build` makes the tables.
//! - [`step`] carries out one rule, and [`Frames`] repeats that down to the stack's root.
//! - A [`ShadowStack`] has the callers that a walk has missed, if the processor keeps one.
//!
//! Nothing here allocates, takes a lock or panics, so a signal handler may walk its own stack.
//! Stacks of either [`Architecture`] can be walked on any host.

#![no_std]

pub mod aarch64;
mod abi;
mod architecture;
mod display;
mod end;
mod frame;
mod frame_record;
mod memory;
mod recursion;
mod registers;
mod rule;
mod shadow;
mod step;
mod stored;
pub mod table;
mod walk;
pub mod x86_64;

pub use abi::{Abi, SignalFrame};
pub use architecture::{Aarch64, Architecture, HOST, Host, X86_64};
pub use end::{Cut, End, MAX_FRAMES};
pub use frame::{Frame, RuntimeAddress};
pub use memory::Memory;
pub use recursion::Recursion;
pub use registers::{RegisterSet, Registers};
pub use rule::{Base, Cfa, GoSwitch, Register, Rule, Saved, Step};
pub use shadow::{ShadowEntry, ShadowStack};
pub use step::step;
pub use stored::StoredRule;
pub use table::TableView;
pub use walk::Frames;
