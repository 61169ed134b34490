//! Adds the `.unspool` section to a linked file, and removes its debug information.
//!
//! No code or data moves. The section gets a loadable segment after all the others, and the table of
//! program headers grows where it is: `strip` and kernels before 5.18 expect it there.

mod headers;
mod plan;
mod room;
mod sections;

pub use plan::{Rewrite, Strip};
