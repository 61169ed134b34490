//! Inlined functions and source lines, from DWARF.

mod lines;
mod reader;
mod sections;
mod split;
mod supplement;

pub(crate) use lines::add_lines;
