//! `PT_DYNAMIC`, which leads to symbols and relocations without any section header.

use object::elf::{self, DynamicTag};
use unspool_elf::{Elf, Error, Result, SegmentKind, VirtualAddress};

use super::table::Table;

/// Far more than the few dozen tags of a real file.
const MAX_SIZE: u64 = 1 << 20;
/// The last chain of a GNU hash table holds a few symbols.
const MAX_CHAIN_BYTES: u64 = 1 << 20;

pub(crate) struct Dynamic<'a> {
    file: &'a Elf,
    tags: Vec<(u64, u64)>,
}

impl<'a> Dynamic<'a> {
    /// A file without the segment has no tags.
    pub(crate) fn read(file: &'a Elf) -> Result<Self> {
        let Some(segment) = file.segments(SegmentKind::Dynamic).next() else {
            return Ok(Self { file, tags: Vec::new() });
        };
        let bytes = file.source().read(segment.offset, segment.size.min(MAX_SIZE))?;
        let word = if file.is_64() { 8 } else { 4 };
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let tags = bytes.chunks_exact(2 * word).map(|pair| (number(&pair[..word]), number(&pair[word..])));
        Ok(Self { file, tags: tags.take_while(|&(tag, _)| tag != 0).collect() })
    }

    pub(crate) fn value(&self, wanted: DynamicTag) -> Option<u64> {
        self.tags.iter().find(|&&(tag, _)| tag == wanted.0 as u64).map(|&(_, value)| value)
    }

    pub(super) fn symbols(&self) -> Result<Option<Table>> {
        let [Some(symbols), Some(strings), Some(strings_size)] =
            [elf::DT_SYMTAB, elf::DT_STRTAB, elf::DT_STRSZ].map(|tag| self.value(tag))
        else {
            return Ok(None);
        };
        let is_64 = self.file.is_64();
        let size = self.symbol_count()? * Table::symbol_size(is_64) as u64;
        Ok(Some(Table {
            is_64,
            symbols: self.file.read_up_to(VirtualAddress(symbols), size)?,
            strings: self.file.read_up_to(VirtualAddress(strings), strings_size)?,
        }))
    }

    /// No tag states the number of symbols; a hash table implies it.
    fn symbol_count(&self) -> Result<u64> {
        let count = match (self.value(elf::DT_HASH), self.value(elf::DT_GNU_HASH)) {
            // `nbucket`, then `nchain`, which has one entry for each symbol.
            (Some(table), _) => self.words(table, 8)?.get(1).copied(),
            (None, Some(table)) => self.count_by_gnu_hash(table)?,
            (None, None) => None,
        };
        count.ok_or_else(|| Error::Damaged("its dynamic symbols have no hash table".into()))
    }

    /// Buckets hold the first symbol of each chain, and the word of a chain's last symbol is odd.
    fn count_by_gnu_hash(&self, table: u64) -> Result<Option<u64>> {
        let [bucket_count, first_hashed, filter_words, _] = self.words(table, 16)?[..] else { return Ok(None) };
        let buckets = table.wrapping_add(16 + filter_words * if self.file.is_64() { 8 } else { 4 });
        let last_start = self.words(buckets, 4 * bucket_count)?.into_iter().max().unwrap_or(0);
        if last_start == 0 || last_start < first_hashed {
            return Ok(Some(if first_hashed > 1 { first_hashed } else { self.count_by_layout() }));
        }
        let chain =
            self.words(buckets.wrapping_add(4 * (bucket_count + last_start - first_hashed)), MAX_CHAIN_BYTES)?;
        Ok(chain.iter().position(|word| word & 1 == 1).map(|last| last_start + last as u64 + 1))
    }

    /// GNU ld writes a fixed, empty hash table for a file that exports nothing, and the strings after the symbols.
    fn count_by_layout(&self) -> u64 {
        let [symbols, strings] = [elf::DT_SYMTAB, elf::DT_STRTAB].map(|tag| self.value(tag).unwrap_or(0));
        strings.saturating_sub(symbols) / Table::symbol_size(self.file.is_64()) as u64
    }

    fn words(&self, address: u64, length: u64) -> Result<Vec<u64>> {
        let bytes = self.file.read_up_to(VirtualAddress(address), length)?;
        Ok(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).into()).collect())
    }
}
