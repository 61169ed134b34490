//! An executable or a library that belongs to a runtime.

use std::ops::Range;

use unspool_elf::{Dynamic, Elf, FileOffset, Segment};

use crate::runtime::Build;

/// A runtime's entry in the list of all.
pub(crate) struct RuntimeKind {
    /// The number that it has in `bpf/runtimes/list.h`.
    pub(crate) number: u32,
    /// Which files are worth looking at as soon as they are mapped. Any other waits for its first sample.
    pub(crate) file_names: FileNames,
    /// What a file holds of this runtime, going by what it exports. This runs on a worker thread.
    pub(crate) recognise: fn(&Elf, &Dynamic<'_>) -> Option<Contents>,
}

/// What a runtime's files are called.
pub(crate) enum FileNames {
    /// They usually start in one of these ways, after any `lib`.
    Starting(&'static [&'static str]),
    /// Anything, and a sample need never be in one.
    Any,
}

/// What a file holds of a runtime.
pub enum Contents {
    /// The runtime itself.
    Runtime(Box<dyn Build>),
    /// A library with this name, which the runtime finds with [`crate::Sample::module`].
    Module(&'static str),
}

/// A file that belongs to a runtime.
pub struct RuntimeFile {
    /// The runtime's number in `bpf/runtimes/list.h`.
    pub number: u32,
    /// What the file holds.
    pub contents: Contents,
    /// Its first segment of code, by whose mapping a process gets the runtime.
    pub code: Segment,
}

impl RuntimeFile {
    /// The load bias, if a mapping at `addresses` that starts at `offset` in the file holds the
    /// start of its code.
    pub fn bias(&self, addresses: &Range<u64>, offset: FileOffset) -> Option<u64> {
        let into_mapping = self.code.offset.0.checked_sub(offset.0)?;
        if into_mapping >= addresses.end - addresses.start {
            return None;
        }
        Some((addresses.start + into_mapping).wrapping_sub(self.code.address.0))
    }
}
