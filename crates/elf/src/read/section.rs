//! Section headers. A file's `read_section` gives the contents of one.

use std::ops::Range;

use object::elf;

use crate::{FileOffset, VirtualAddress};

/// A section header.
#[derive(Clone, Debug)]
pub struct Section {
    /// Its name.
    pub name: String,
    /// `sh_type`.
    pub kind: elf::SectionType,
    /// `sh_flags`.
    pub flags: elf::SectionFlags,
    /// Where the linker placed it, if it is loaded.
    pub address: VirtualAddress,
    /// Where it starts in the file.
    pub offset: FileOffset,
    /// Its length in the file, before any decompression.
    pub size: u64,
    /// `sh_link`.
    pub link: u32,
}

impl Section {
    /// Whether its bytes are in this file. A separate debug file keeps the headers of sections that
    /// it leaves out.
    pub fn has_contents(&self) -> bool {
        self.kind != elf::SHT_NOBITS && self.kind != elf::SHT_NULL && self.size > 0
    }

    /// Whether it holds instructions.
    pub fn is_code(&self) -> bool {
        self.flags.0 & elf::SHF_EXECINSTR.0 != 0
    }

    /// The addresses that it covers.
    pub fn addresses(&self) -> Range<u64> {
        self.address.0..self.address.0.saturating_add(self.size)
    }

    /// `.zdebug_x` is the older name of a compressed `.debug_x`.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        match (
            self.name.strip_prefix(".zdebug"),
            name.strip_prefix(".debug"),
        ) {
            (Some(ours), Some(wanted)) => ours == wanted,
            _ => self.name == name,
        }
    }
}
