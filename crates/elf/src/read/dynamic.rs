//! `PT_DYNAMIC`, which leads to symbols and relocations without any section header.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, DynamicTag, Sym32, Sym64};

use crate::{Elf, Error, Result, SegmentKind, VirtualAddress};

/// Far more than the few dozen tags of a real file.
const MAX_SIZE: u64 = 1 << 20;
/// The last chain of a GNU hash table holds a few symbols.
const MAX_CHAIN_BYTES: u64 = 1 << 20;

/// The longest chain of a hash table that is followed.
const MAX_CHAIN: u64 = 256;

/// A file's dynamic tags.
pub struct Dynamic<'a> {
    file: &'a Elf,
    tags: Vec<(u64, u64)>,
}

impl<'a> Dynamic<'a> {
    /// A file without the segment has no tags.
    pub fn read(file: &'a Elf) -> Result<Self> {
        let Some(segment) = file.segments(SegmentKind::Dynamic).next() else {
            return Ok(Self {
                file,
                tags: Vec::new(),
            });
        };
        let bytes = file
            .source()
            .read(segment.offset, segment.size.min(MAX_SIZE))?;
        let word = if file.is_64() { 8 } else { 4 };
        let number = |bytes: &[u8]| {
            bytes
                .iter()
                .rev()
                .fold(0, |number, &byte| number << 8 | u64::from(byte))
        };
        let tags = bytes
            .chunks_exact(2 * word)
            .map(|pair| (number(&pair[..word]), number(&pair[word..])));
        Ok(Self {
            file,
            tags: tags.take_while(|&(tag, _)| tag != 0).collect(),
        })
    }

    /// The value of the first such tag.
    pub fn value(&self, wanted: DynamicTag) -> Option<u64> {
        self.tags
            .iter()
            .find(|&&(tag, _)| tag == wanted.0 as u64)
            .map(|&(_, value)| value)
    }

    /// The bytes of the dynamic symbols, and those of their strings.
    pub fn symbols(&self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let [Some(symbols), Some(strings), Some(strings_size)] =
            [elf::DT_SYMTAB, elf::DT_STRTAB, elf::DT_STRSZ].map(|tag| self.value(tag))
        else {
            return Ok(None);
        };
        let symbols = self.file.read_up_to(
            VirtualAddress(symbols),
            self.symbol_count()? * self.symbol_size(),
        )?;
        Ok(Some((
            symbols,
            self.file
                .read_up_to(VirtualAddress(strings), strings_size)?,
        )))
    }

    /// The addresses of what a 64-bit file exports as `name`. It takes a few small reads, however
    /// large the file.
    pub fn export(&self, name: &str) -> Option<Range<u64>> {
        let word = |address: u64| self.words(address, 4).ok()?.first().copied();
        if let Some(table) = self.value(elf::DT_GNU_HASH) {
            let [bucket_count, first_hashed, filter_words, _] = self.words(table, 16).ok()?[..]
            else {
                return None;
            };
            let (buckets, hash) = (
                table.checked_add(16 + 8 * filter_words)?,
                u64::from(elf::gnu_hash(name.as_bytes())),
            );
            let first = word(buckets.checked_add(4 * hash.checked_rem(bucket_count)?)?)
                .filter(|&first| first != 0)?;
            let chain =
                buckets.checked_add(4 * (bucket_count + first.checked_sub(first_hashed)?))?;
            let chain = self.words(chain, 4 * MAX_CHAIN).ok()?;
            let chain = chain.split_inclusive(|entry| entry & 1 == 1).next()?;
            return (first..)
                .zip(chain)
                .filter(|&(_, entry)| entry | 1 == hash | 1)
                .find_map(|(index, _)| self.defined(index, name));
        }
        let table = self.value(elf::DT_HASH)?;
        let (bucket_count, entry) = (word(table)?, |index: u64| {
            word(table.checked_add(8 + 4 * index)?)
        });
        let first = entry(u64::from(elf::hash(name.as_bytes())).checked_rem(bucket_count)?);
        let chain = std::iter::successors(first, |index| entry(bucket_count + index));
        chain
            .take(MAX_CHAIN as usize)
            .take_while(|&index| index != 0)
            .find_map(|index| self.defined(index, name))
    }

    fn defined(&self, index: u64, name: &str) -> Option<Range<u64>> {
        let read = |tag, offset: u64, length| {
            self.file
                .read_up_to(
                    VirtualAddress(self.value(tag)?.checked_add(offset)?),
                    length,
                )
                .ok()
        };
        let bytes = read(
            elf::DT_SYMTAB,
            index * self.symbol_size(),
            self.symbol_size(),
        )?;
        let (symbol, _) = object::from_bytes::<Sym64<LE>>(&bytes).ok()?;
        let text = read(
            elf::DT_STRTAB,
            symbol.st_name.get(LE).into(),
            name.len() as u64 + 1,
        )?;
        let (start, is_defined) = (
            symbol.st_value.get(LE),
            symbol.st_shndx.get(LE) != elf::SHN_UNDEF,
        );
        (is_defined && text.strip_suffix(&[0])? == name.as_bytes())
            .then(|| start..start.saturating_add(symbol.st_size.get(LE)))
    }

    fn symbol_size(&self) -> u64 {
        (if self.file.is_64() {
            size_of::<Sym64<LE>>()
        } else {
            size_of::<Sym32<LE>>()
        }) as u64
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
        let [bucket_count, first_hashed, filter_words, _] = self.words(table, 16)?[..] else {
            return Ok(None);
        };
        let buckets = table.wrapping_add(16 + filter_words * if self.file.is_64() { 8 } else { 4 });
        let last_start = self
            .words(buckets, 4 * bucket_count)?
            .into_iter()
            .max()
            .unwrap_or(0);
        if last_start == 0 || last_start < first_hashed {
            return Ok(Some(if first_hashed > 1 {
                first_hashed
            } else {
                self.count_by_layout()
            }));
        }
        let chain = self.words(
            buckets.wrapping_add(4 * (bucket_count + last_start - first_hashed)),
            MAX_CHAIN_BYTES,
        )?;
        Ok(chain
            .iter()
            .position(|word| word & 1 == 1)
            .map(|last| last_start + last as u64 + 1))
    }

    /// GNU ld writes a fixed, empty hash table for a file that exports nothing, and the strings
    /// after the symbols.
    fn count_by_layout(&self) -> u64 {
        let [symbols, strings] =
            [elf::DT_SYMTAB, elf::DT_STRTAB].map(|tag| self.value(tag).unwrap_or(0));
        strings.saturating_sub(symbols) / self.symbol_size()
    }

    fn words(&self, address: u64, length: u64) -> Result<Vec<u64>> {
        let bytes = self.file.read_up_to(VirtualAddress(address), length)?;
        Ok(bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_le_bytes(word).into())
            .collect())
    }
}
