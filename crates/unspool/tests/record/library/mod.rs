//! The in-process library, through its C interface, and `unspool embed`.

mod crashes;
mod embedded_files;
mod embedded_names;
mod other_targets;
mod packaged;
mod shadow_stacks;
mod support;
mod traces;
