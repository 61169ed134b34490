//! Reads `perf.data`. Unlike the formats of `unspool-profile`, it is of use only with the files that
//! were running: its stack copies are walked with their tables, and its addresses named from them.

mod code;
mod perf_data;
mod stacks;

pub(crate) use perf_data::{MAGIC, read};
