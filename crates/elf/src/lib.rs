//! ELF files as a profiler meets them: stripped, deleted, damaged, or rewritten while they are
//! being read.
//!
//! Nothing here maps a file, so a truncated one gives an error and not `SIGBUS`, and no size read
//! from a file is trusted beyond the file's own length.
//!
//! The address types, [`Arch`] and the header of the [`embedded`] section are also the walker's,
//! which has no `std`. So all the rest is behind the default feature `std`.

#![cfg_attr(not(feature = "std"), no_std)]

mod address;
mod arch;
pub mod embedded;
#[cfg(feature = "std")]
mod read;
#[cfg(feature = "std")]
mod rewrite;

pub use address::{FileOffset, VirtualAddress};
pub use arch::Arch;
#[cfg(feature = "std")]
pub use read::{
    BuildId, DebugSearch, Dynamic, Elf, Error, Reach, Result, Section, Segment, SegmentKind,
    Source, ThreadLocalBlock, UsdtProbe, find_member, go, path_of, resolve,
};
#[cfg(feature = "std")]
pub use rewrite::{Rewrite, Strip};
