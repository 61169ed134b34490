//! Compiles a file's unwind information into a compact [`Table`], and walks stacks with such
//! tables.
//!
//! Nothing here touches a kernel interface, so all of it can be tested and fuzzed anywhere.

mod aarch64;
mod abi;
mod builder;
mod compile;
mod functions;
mod generated;
mod parts;
mod retrace;
mod rule;
mod sources;
mod table;
mod walker;
mod x86_64;

pub use abi::{Abi, HOST};
pub use compile::{Compiled, SourceSummary, compile};
pub use functions::{deduce_function_starts, function_ranges};
pub use generated::{Deduction, Slot, Unframed, compile_generated};
pub use parts::cold_part;
pub use rule::{Base, Cfa, GoSwitch, Register, Rule, Saved, Step};
pub use table::{Row, Table};
pub use walker::{
    Cut, End, Frame, MAX_FRAMES, Memory, Registers, RuntimeAddress, Site, Verdict, Walk,
    follows_indirect_call, vet,
};
