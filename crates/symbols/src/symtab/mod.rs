//! Functions from ELF symbol tables.

mod mini;
mod symbols;
mod table;

pub(crate) use symbols::{Candidate, Symbols};
