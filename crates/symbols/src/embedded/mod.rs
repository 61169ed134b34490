//! The names in a `.unspool` section. `docs/embedding.md` is the specification.
//!
//! | File | Job |
//! | --- | --- |
//! | `collect.rs` | Names every address of a file, from its symbols and its DWARF |
//! | `paths.rs` | Makes the paths of source files relative |
//! | `rows.rs` | Keeps those names, each string and each chain of inlined calls once |
//! | `encode.rs`, `decode.rs`, `opcodes.rs` | Write and search the blocks |
//! | `texts.rs` | Writes and searches the lists of functions and of files |

mod collect;
mod decode;
mod encode;
mod opcodes;
mod paths;
mod rows;
mod texts;

pub use collect::{Collected, collect_names};
pub use decode::EmbeddedNames;
