//! `PT_DYNAMIC`, which leads to symbols and relocations without any section header.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, DynamicTag, Sym32, Sym64};

use crate::{Elf, Error, Result, SegmentKind, VirtualAddress};

/// Far more than the few dozen tags of a real file.
const MAX_SIZE: u64 = 1 << 20;
/// The last chain of a GNU hash table, which holds a few symbols, is looked for in this much.
const MAX_LAST_CHAIN_BYTES: u64 = 1 << 20;
/// The most symbols of one chain that a name is compared with.
const MAX_CHAIN: u64 = 256;

/// A file's dynamic tags.
pub struct Dynamic<'a> {
    file: &'a Elf,
    /// Each tag and its value.
    tags: Vec<(u64, u64)>,
}

/// Where the arrays of `DT_GNU_HASH` are. A bucket holds the index of the first symbol of its
/// chain. A chain has a word for each symbol: its hash, with the lowest bit set if it is the last.
struct GnuHash {
    bucket_count: u64,
    /// The symbols before this index are in no chain.
    first_hashed: u64,
    buckets: u64,
}

impl GnuHash {
    /// The address of the word in a chain for the symbol at `index`.
    fn chain_word(&self, index: u64) -> Option<u64> {
        let position = self.bucket_count + index.checked_sub(self.first_hashed)?;
        self.buckets.checked_add(4 * position)
    }
}

fn ends_chain(word: u64) -> bool {
    word & 1 == 1
}

impl<'a> Dynamic<'a> {
    /// A file without the segment has no tags.
    pub fn read(file: &'a Elf) -> Result<Self> {
        let mut tags = Vec::new();
        if let Some(segment) = file.segments(SegmentKind::Dynamic).next() {
            let bytes = file
                .source()
                .read(segment.offset, segment.size.min(MAX_SIZE))?;
            let width = address_bytes(file);
            for entry in bytes.chunks_exact(2 * width) {
                let (tag, value) = entry.split_at(width);
                // `DT_NULL` ends the list.
                if little_endian(tag) == 0 {
                    break;
                }
                tags.push((little_endian(tag), little_endian(value)));
            }
        }
        Ok(Self { file, tags })
    }

    /// The value of the first such tag.
    pub fn value(&self, wanted: DynamicTag) -> Option<u64> {
        let &(_, value) = self.tags.iter().find(|&&(tag, _)| tag == wanted.0 as u64)?;
        Some(value)
    }

    /// The bytes of the dynamic symbols, and those of their strings.
    pub fn symbols(&self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let (Some(symbols), Some(strings), Some(strings_size)) = (
            self.value(elf::DT_SYMTAB),
            self.value(elf::DT_STRTAB),
            self.value(elf::DT_STRSZ),
        ) else {
            return Ok(None);
        };
        let symbols_size = self.symbol_count()? * self.symbol_size();
        let symbols = self
            .file
            .read_up_to(VirtualAddress(symbols), symbols_size)?;
        let strings = self
            .file
            .read_up_to(VirtualAddress(strings), strings_size)?;
        Ok(Some((symbols, strings)))
    }

    /// The addresses of what a 64-bit file exports as `name`. It takes a few small reads, however
    /// large the file.
    pub fn export(&self, name: &str) -> Option<Range<u64>> {
        match self.value(elf::DT_GNU_HASH) {
            Some(table) => self.export_by_gnu_hash(table, name),
            None => self.export_by_hash(self.value(elf::DT_HASH)?, name),
        }
    }

    fn export_by_gnu_hash(&self, table: u64, name: &str) -> Option<Range<u64>> {
        let table = self.gnu_hash(table).ok()??;
        let hash = u64::from(elf::gnu_hash(name.as_bytes()));
        let first = self.word(table.buckets, hash.checked_rem(table.bucket_count)?)?;
        if first == 0 {
            return None;
        }
        let chain = self.words(table.chain_word(first)?, 4 * MAX_CHAIN).ok()?;
        for (index, word) in (first..).zip(chain) {
            if word | 1 == hash | 1
                && let Some(addresses) = self.definition(index, name)
            {
                return Some(addresses);
            }
            if ends_chain(word) {
                break;
            }
        }
        None
    }

    /// `DT_HASH` has two counts, then the first symbol of each bucket, and then for each symbol the
    /// next one in its chain.
    fn export_by_hash(&self, table: u64, name: &str) -> Option<Range<u64>> {
        let bucket_count = self.word(table, 0)?;
        let bucket = u64::from(elf::hash(name.as_bytes())).checked_rem(bucket_count)?;
        let mut index = self.word(table, 2 + bucket)?;
        for _ in 0..MAX_CHAIN {
            if index == 0 {
                break;
            }
            if let Some(addresses) = self.definition(index, name) {
                return Some(addresses);
            }
            index = self.word(table, 2 + bucket_count + index)?;
        }
        None
    }

    /// Whether the file was linked with glibc, and not with musl.
    pub fn needs_glibc(&self) -> bool {
        self.has_string(|text| text.starts_with(b"GLIBC_"))
    }

    /// Whether it was linked with musl. A small library may need no C library at all.
    pub fn needs_musl(&self) -> bool {
        self.has_string(|text| text == b"libc.so" || text.starts_with(b"libc.musl-"))
    }

    fn has_string(&self, is_wanted: impl Fn(&[u8]) -> bool) -> bool {
        let size = self.value(elf::DT_STRSZ).unwrap_or(0);
        let strings = self.read_in(elf::DT_STRTAB, 0, size).unwrap_or_default();
        strings.split(|&byte| byte == 0).any(is_wanted)
    }

    /// The value of the symbol at `index`, if it is defined here.
    pub(super) fn defined_at(&self, index: u64) -> Option<u64> {
        Some(self.defined_symbol(index)?.st_value.get(LE))
    }

    fn defined_symbol(&self, index: u64) -> Option<Sym64<LE>> {
        let bytes = self.read_in(
            elf::DT_SYMTAB,
            index * self.symbol_size(),
            self.symbol_size(),
        )?;
        let (symbol, _) = object::from_bytes::<Sym64<LE>>(&bytes).ok()?;
        (symbol.st_shndx.get(LE) != elf::SHN_UNDEF).then_some(*symbol)
    }

    /// The addresses of the symbol at `index`, if it is defined here and is called `name`.
    fn definition(&self, index: u64, name: &str) -> Option<Range<u64>> {
        let symbol = self.defined_symbol(index)?;
        let text = self.read_in(
            elf::DT_STRTAB,
            symbol.st_name.get(LE).into(),
            name.len() as u64 + 1,
        )?;
        if text.strip_suffix(&[0])? != name.as_bytes() {
            return None;
        }
        let start = symbol.st_value.get(LE);
        Some(start..start.saturating_add(symbol.st_size.get(LE)))
    }

    /// Reads from `offset` in the table that `tag` points to.
    fn read_in(&self, tag: DynamicTag, offset: u64, length: u64) -> Option<Vec<u8>> {
        let address = self.value(tag)?.checked_add(offset)?;
        self.file.read_up_to(VirtualAddress(address), length).ok()
    }

    fn symbol_size(&self) -> u64 {
        if self.file.is_64() {
            size_of::<Sym64<LE>>() as u64
        } else {
            size_of::<Sym32<LE>>() as u64
        }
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

    /// The last symbol is the one that ends the last chain.
    fn count_by_gnu_hash(&self, table: u64) -> Result<Option<u64>> {
        let Some(table) = self.gnu_hash(table)? else {
            return Ok(None);
        };
        let buckets = self.words(table.buckets, 4 * table.bucket_count)?;
        let last_start = buckets.into_iter().max().unwrap_or(0);
        let exports_nothing = last_start == 0 || last_start < table.first_hashed;
        if exports_nothing {
            if table.first_hashed > 1 {
                return Ok(Some(table.first_hashed));
            }
            return Ok(Some(self.count_by_layout()));
        }
        let Some(last_chain) = table.chain_word(last_start) else {
            return Ok(None);
        };
        let chain = self.words(last_chain, MAX_LAST_CHAIN_BYTES)?;
        let last = chain.into_iter().position(ends_chain);
        Ok(last.map(|last| last_start + last as u64 + 1))
    }

    /// GNU ld writes a fixed, empty hash table for a file that exports nothing, and the strings
    /// after the symbols.
    fn count_by_layout(&self) -> u64 {
        let symbols = self.value(elf::DT_SYMTAB).unwrap_or(0);
        let strings = self.value(elf::DT_STRTAB).unwrap_or(0);
        strings.saturating_sub(symbols) / self.symbol_size()
    }

    /// Reads the header at `address`. A Bloom filter lies between it and the buckets.
    fn gnu_hash(&self, address: u64) -> Result<Option<GnuHash>> {
        const HEADER_BYTES: u64 = 16;
        let [bucket_count, first_hashed, filter_words, _] = self.words(address, HEADER_BYTES)?[..]
        else {
            return Ok(None);
        };
        let filter_bytes = filter_words * address_bytes(self.file) as u64;
        let buckets = address.checked_add(HEADER_BYTES + filter_bytes);
        Ok(buckets.map(|buckets| GnuHash {
            bucket_count,
            first_hashed,
            buckets,
        }))
    }

    /// The word at `index` in the array of 32-bit words at `address`.
    fn word(&self, address: u64, index: u64) -> Option<u64> {
        let words = self.words(address.checked_add(4 * index)?, 4).ok()?;
        words.first().copied()
    }

    /// The 32-bit words in `length` bytes from `address`, or fewer where its segment ends.
    fn words(&self, address: u64, length: u64) -> Result<Vec<u64>> {
        let bytes = self.file.read_up_to(VirtualAddress(address), length)?;
        let (words, _) = bytes.as_chunks();
        Ok(words
            .iter()
            .map(|&word| u32::from_le_bytes(word).into())
            .collect())
    }
}

fn address_bytes(file: &Elf) -> usize {
    if file.is_64() { 8 } else { 4 }
}

/// A number of up to 8 bytes.
fn little_endian(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}
