//! Folded stacks: a line `thread name;root;...;leaf COUNT` for each stack.

mod counts;
mod field;
mod line;
mod prose;
mod read;
mod write;

pub(super) use field::{field, last_field};
pub(super) use read::read;
pub(super) use write::write;
