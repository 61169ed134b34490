//! DWARF call frame information (DWARF 5, section 6.4), in `.eh_frame` and `.debug_frame`.
//!
//! A section is a list of records. An FDE has the instructions that give one function's rules, and
//! a CIE has what many FDEs share.
//!
//! gimli decodes all but the [usual] records. Finding the [records] is done here, so that a damaged
//! one costs only itself, and so is running their instructions, because only a few registers
//! matter.

mod expression;
mod in_place;
mod interpreter;
mod machine;
mod records;
mod sections;
mod state;
mod states;
mod types;
mod usual;

pub use in_place::MappedCfi;
pub(crate) use sections::{read_debug_frame, read_eh_frame, read_generated};
use types::{Bytes, Cie};
