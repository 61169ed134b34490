//! ELF files as a profiler meets them: stripped, deleted, damaged, or rewritten while they are
//! being read.
//!
//! Nothing here maps a file, so a truncated one gives an error and not `SIGBUS`, and no size read
//! from a file is trusted beyond the file's own length.

mod address;
mod confine;
mod debug_file;
mod dynamic;
mod file;
pub mod go;
mod headers;
mod member;
mod section;
mod source;

pub use address::{BuildId, FileOffset, VirtualAddress};
pub use confine::{path_of, resolve};
pub use debug_file::DebugSearch;
pub use dynamic::Dynamic;
pub use file::{Arch, Elf, Segment, SegmentKind};
pub use member::{Reach, find_member};
pub use section::Section;
pub use source::Source;

/// Why a file, or a part of it, could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The file does not start with the ELF magic number.
    #[error("not an ELF file")]
    NotElf,
    /// The file contradicts itself or ends early.
    #[error("damaged ELF file: {0}")]
    Damaged(String),
    /// The file is valid, but of a kind or size that we do not read.
    #[error("unsupported ELF file: {0}")]
    Unsupported(String),
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// The result of reading a file.
pub type Result<T> = std::result::Result<T, Error>;
