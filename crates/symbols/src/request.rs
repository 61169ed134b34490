//! What is asked about a file, and the names that come back.

use std::ops::Range;

use unspool_elf::{FileOffset, VirtualAddress};

/// The most inlined calls that are given for one address.
pub(crate) const MAX_INLINE_DEPTH: usize = 256;

/// Some addresses in one segment of a file. Their names are filled in where they stand.
#[derive(Clone, Debug)]
pub struct Request {
    /// Which code they are in.
    pub segment: CodeSegment,
    /// The addresses.
    pub locations: Vec<Location>,
}

/// One executable segment of a file, with all that the file can later be recognised by.
#[derive(Clone, Debug)]
pub struct CodeSegment {
    /// The file's path as its process saw it, or a name in brackets such as `[vdso]`.
    pub path: String,
    /// The file's build id in hexadecimal.
    pub build_id: Option<String>,
    /// See [`unspool_elf::Elf::code_hash`].
    pub code_hash: Option<u64>,
    /// The addresses that the linker gave it.
    pub addresses: Range<u64>,
    /// Where it starts in the file at `path`, which may be an archive.
    pub file_offset: FileOffset,
}

/// An address, and what is known of the code there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The address, as the file's linker gave it.
    pub address: VirtualAddress,
    /// The inlined functions here, innermost first, then the function that holds them. Empty if it
    /// has no name.
    pub lines: Vec<Line>,
    /// If it has no name, how far `address` lies past the start of its function. Zero if that is
    /// not known.
    pub function_offset: u64,
}

impl Location {
    /// An address of which nothing is known yet.
    pub fn new(address: VirtualAddress) -> Self {
        Self {
            address,
            lines: Vec::new(),
            function_offset: 0,
        }
    }

    /// Whether it has a function's name.
    pub fn is_named(&self) -> bool {
        !self.lines.is_empty()
    }

    /// The address where its function starts, or its own if that is not known.
    pub fn function_start(&self) -> u64 {
        self.address.0.saturating_sub(self.function_offset)
    }
}

/// A function and a place in its source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// The demangled name.
    pub function: String,
    /// The source file.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
}

impl Line {
    /// A function whose source is not known.
    pub fn without_source(function: String) -> Self {
        Self {
            function,
            file: None,
            line: None,
        }
    }
}
