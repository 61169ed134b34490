//! The kernel walker, seen from user space. Its C is in `bpf/` at the top of the repository.
//!
//! [`load`] gives three things:
//!
//! - the [`Program`], which perf events run at each sample;
//! - the [`Publisher`], through which we tell it of processes. Their mappings point to
//!   [`PlacedTable`]s, and both live in the [`Arena`];
//! - the [`Ring`], in which it sends us [`Record`]s.

mod arena;
mod btf;
mod guard;
mod heap;
mod helpers;
mod kernel;
mod kernel_types;
mod keys;
pub mod layout;
mod lessons;
mod loader;
mod mapping;
mod object;
mod operand;
mod prepared;
mod program;
mod publisher;
mod queues;
mod records;
mod restate;
mod ring;
mod ring_buffer;
mod setup;
mod shared_with_c;
mod slabs;
mod survey;
mod syscall;
mod table;

pub use arena::{Arena, SLAB_BYTES, SlabSource};
pub use heap::{HeapNotes, HeapProbe, HeapProgram};
pub use lessons::Lessons;
pub use mapping::MappingRules;
pub use program::{Program, RegisterReader};
pub use publisher::{Publication, Publisher};
pub use records::{
    Decoder, Extras, HandOff, KernelSample, Occasion, Outcome, Record, RuntimeMessage, time_of,
};
pub use ring::Ring;
pub use setup::{KernelWalker, Purpose, load, load_register_reader};
pub use table::PlacedTable;
