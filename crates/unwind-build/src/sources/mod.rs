//! The sources of unwind information. Each adds the functions that it describes to a builder.

pub(crate) mod cfi;
mod corrections;
mod gaps;
pub(crate) mod go;
mod kind;
mod read;
mod sframe;

pub(crate) use kind::{SourceKind, Totals};
pub(crate) use read::read;
