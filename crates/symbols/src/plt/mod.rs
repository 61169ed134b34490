//! Names PLT stubs, which have no symbols. Linkers differ in the order and size of stubs, so each
//! is decoded, and named after the relocation of the GOT slot that it jumps through.

mod aarch64;
mod code;
mod got;
mod relocations;
mod stubs;
mod x86_64;

pub use got::{GotEntry, got_entries};
pub(crate) use stubs::Stubs;
