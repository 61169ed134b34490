//! Inlined functions and source lines, from DWARF.

mod bounds;
mod contexts;
mod lines;
mod reader;
mod sections;
mod split;
mod supplement;

pub(crate) use lines::{Lookup, UnitPlace};
pub(crate) use sections::Storage;
