//! Compressed sections.

use object::read::elf::CompressionHeader;
use object::{CompressedData, CompressionFormat, LittleEndian as LE, elf};

use super::source::check_part_size;
use crate::{Error, Result};

/// Deflate cannot expand further than this, and real debug information stays far below it under
/// zstd too.
const MAX_EXPANSION: u64 = 1032;

/// The kinds of header that compressed contents start with.
pub(super) enum Compression {
    /// That of a section with `SHF_COMPRESSED`, in either class of file.
    Elf32,
    Elf64,
    /// That of a section whose name starts with `.zdebug`.
    Gnu,
}

impl Compression {
    /// Decompresses the `bytes` of the section `name`.
    pub(super) fn decompress(self, name: &str, bytes: &[u8]) -> Result<Vec<u8>> {
        let compressed = match self {
            Self::Elf32 => elf_header::<elf::CompressionHeader32<LE>>(bytes),
            Self::Elf64 => elf_header::<elf::CompressionHeader64<LE>>(bytes),
            Self::Gnu => gnu_header(bytes),
        };
        let largest = (bytes.len() as u64).saturating_mul(MAX_EXPANSION);
        match compressed {
            Some(compressed) if compressed.uncompressed_size <= largest => {
                check_part_size(compressed.uncompressed_size)?;
                Ok(compressed.decompress()?.into_owned())
            }
            _ => Err(Error::Damaged(format!(
                "{name} has a bad compression header"
            ))),
        }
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
