//! Folded stacks: `thread name;root;...;leaf COUNT`.

mod line;
mod read;
mod write;

pub(crate) use read::read;
pub(crate) use write::{Folded, write};

const KERNEL_SUFFIX: &str = "_[k]";
const INLINED_SUFFIX: &str = "_[i]";
const JIT_SUFFIX: &str = "_[j]";
