//! Everything that reads a file.

mod build_id;
mod compression;
mod confine;
mod debug_file;
mod dynamic;
mod error;
mod file;
pub mod go;
mod headers;
mod member;
mod relocate;
mod section;
mod segment;
mod source;
mod thread_local;
mod usdt;

pub use build_id::BuildId;
pub use confine::{path_of, resolve};
pub use debug_file::DebugSearch;
pub use dynamic::Dynamic;
pub use error::{Error, Result};
pub use file::Elf;
pub use member::{Reach, find_member};
pub use section::Section;
pub use segment::{Segment, SegmentKind};
pub use source::Source;
pub use thread_local::ThreadLocalBlock;
pub use usdt::UsdtProbe;
