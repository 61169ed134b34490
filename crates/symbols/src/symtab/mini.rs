//! MiniDebugInfo: an xz-compressed ELF file in `.gnu_debugdata`, with the function symbols that
//! `.dynsym` lacks.

use std::io::Read;

use lzma_rust2::XzReader;
use unspool_elf::{Elf, Error, Result, Source};

/// The limit for the contents, and for the dictionary that the stream asks for.
const MAX_SIZE: u32 = 256 << 20;
const READS_FURTHER_STREAMS: bool = false;

pub(super) fn debug_info(file: &Elf) -> Result<Option<Elf>> {
    let Some(packed) = file.section_data(".gnu_debugdata")? else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    XzReader::new_mem_limit(&packed[..], READS_FURTHER_STREAMS, MAX_SIZE >> 10)
        .take(MAX_SIZE.into())
        .read_to_end(&mut bytes)?;
    if bytes.len() == MAX_SIZE as usize {
        return Err(Error::Unsupported(format!(
            "it exceeds the limit of {} MiB",
            MAX_SIZE >> 20
        )));
    }
    Elf::parse(Source::from_bytes(bytes)).map(Some)
}
