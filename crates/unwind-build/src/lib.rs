//! Compiles a file's unwind information into a compact [`Table`], which `unspool-unwind` walks
//! stacks with.
//!
//! [`compile`] has each of the `sources` describe its functions to a `builder`, which settles their
//! overlaps and encodes the `table`. Where no source describes some code, its `instructions` are
//! read, by `x86_64` or `aarch64`.
//!
//! The parts of walking that need an allocator or a file are here too: a [`Walk`] that keeps its
//! frames, [`vet`], which checks them against their code, and rules for `generated` code.
//!
//! Nothing here touches a kernel interface, so all of it can be tested and fuzzed anywhere.

mod aarch64;
mod ahead;
mod architectures;
mod builder;
mod code_reader;
mod compile;
mod functions;
mod generated;
mod in_place;
mod instructions;
mod outline;
mod retrace;
mod sources;
mod symbolic;
mod table;
mod vet;
mod walk;
mod x86_64;

pub use ahead::{Ahead, Landmark, Upcoming};
pub use compile::{Compiled, SourceSummary, compile};
pub use functions::{deduce_function_starts, function_ranges};
pub use generated::{Deduction, compile_generated};
pub use in_place::{LONGEST_TRAMPOLINE, ends_with_call, is_signal_trampoline};
pub use instructions::{Flow, LONGEST_CALL, Slot, Unframed};
pub use outline::Outline;
pub use sources::cfi::MappedCfi;
pub use sources::go::GoLabelOffsets;
pub use table::{EmbeddedTable, Row, Table};
pub use vet::{Site, Verdict, follows_indirect_call, vet};
pub use walk::{GrowingWalk, Walk};
