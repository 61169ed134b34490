//! Reads `perf.data`. Unlike the formats of `unspool-profile`, it is of use only with the files that
//! were running: its stack copies are walked with their tables, and its addresses named from them.

mod code;
mod kernel;
mod layout;
mod perf_data;
mod perf_map;
mod ranges;
mod spaces;
mod stacks;

pub(crate) use layout::MAGIC;
pub(crate) use perf_data::read;
