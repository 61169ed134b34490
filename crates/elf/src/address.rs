//! The ways to point into a file, kept apart by type.

/// A position in a file's bytes. Unwind tables and recorded frames use these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// An address as the linker assigned it, before any load bias. Symbols and debug information use
/// these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VirtualAddress(pub u64);
