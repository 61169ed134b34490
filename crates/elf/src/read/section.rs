//! Sections, and their three forms of compression.

use std::ops::Range;

use object::read::elf::CompressionHeader;
use object::{CompressedData, CompressionFormat, LittleEndian as LE, elf};

use super::source::check_part_size;
use crate::{Elf, Error, FileOffset, Result, VirtualAddress};

/// Deflate cannot expand further than this, and real debug information stays far below it under
/// zstd too.
const MAX_EXPANSION: u64 = 1032;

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

    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.name == name
            || self
                .name
                .strip_prefix(".zdebug")
                .is_some_and(|rest| Some(rest) == name.strip_prefix(".debug"))
    }

    /// Its contents in `file`, decompressed.
    pub fn data(&self, file: &Elf) -> Result<Vec<u8>> {
        let raw = file.source().read(self.offset, self.size)?;
        let compressed = match self.flags.0 & elf::SHF_COMPRESSED.0 {
            0 if self.name.starts_with(".zdebug") => gnu_header(&raw),
            0 => return Ok(raw),
            _ if file.is_64() => elf_header::<elf::CompressionHeader64<LE>>(&raw),
            _ => elf_header::<elf::CompressionHeader32<LE>>(&raw),
        };
        let compressed = (compressed
            .filter(|data| data.uncompressed_size <= self.size.saturating_mul(MAX_EXPANSION)))
        .ok_or_else(|| Error::Damaged(format!("{} has a bad compression header", self.name)))?;
        check_part_size(compressed.uncompressed_size)?;
        Ok(compressed.decompress()?.into_owned())
    }
}

fn elf_header<H: CompressionHeader<Endian = LE>>(raw: &[u8]) -> Option<CompressedData<'_>> {
    let (header, data) = object::from_bytes::<H>(raw).ok()?;
    let format = match header.ch_type(LE) {
        elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
        elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
        _ => return None,
    };
    Some(CompressedData {
        format,
        data,
        uncompressed_size: header.ch_size(LE).into(),
    })
}

fn gnu_header(raw: &[u8]) -> Option<CompressedData<'_>> {
    let (size, data) = raw.strip_prefix(b"ZLIB")?.split_first_chunk()?;
    Some(CompressedData {
        format: CompressionFormat::Zlib,
        data,
        uncompressed_size: u64::from_be_bytes(*size),
    })
}
