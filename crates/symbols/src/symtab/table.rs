//! One ELF symbol table, of either class, with its strings.

use std::borrow::Cow;
use std::ffi::CStr;
use std::ops::Range;

use object::read::elf::Sym;
use object::{LittleEndian as LE, elf};
use unspool_elf::{Dynamic, Elf, Error, Result, SegmentKind};

use crate::alias::{self, Binding};

/// A name is cut here, so that a table without terminators is not searched to its end for each
/// symbol.
const MAX_NAME: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Function,
    /// `STT_GNU_IFUNC`: the address is that of a resolver.
    Indirect,
    /// Constants among the code. They name nothing, but end a symbol that has no size.
    Data,
}

/// A symbol that lies in code.
#[derive(Clone, Copy)]
pub(super) struct Symbol {
    pub(super) start: u64,
    /// Without a size, the end of its section.
    pub(super) end: u64,
    pub(super) is_sized: bool,
    pub(super) kind: Kind,
    pub(super) binding: Binding,
    /// An offset for [`Table::string`].
    pub(super) name: u32,
}

pub(super) struct Table {
    is_64: bool,
    symbols: Cow<'static, [u8]>,
    strings: Cow<'static, [u8]>,
}

impl Table {
    pub(super) fn from_section(file: &Elf, kind: elf::SectionType) -> Result<Option<Self>> {
        let Some(symbols) = file.sections().iter().find(|section| section.kind == kind) else {
            return Ok(None);
        };
        let strings = match file.sections().get(symbols.link as usize) {
            Some(section) if section.kind == elf::SHT_STRTAB => section,
            _ => {
                return Err(Error::Damaged(format!(
                    "{} has no string table",
                    symbols.name
                )));
            }
        };
        Ok(Some(Self {
            is_64: file.is_64(),
            symbols: file.borrow_section(symbols)?,
            strings: file.borrow_section(strings)?,
        }))
    }

    /// The dynamic symbols, found through the dynamic tags and so without section headers.
    pub(super) fn from_tags(file: &Elf) -> Result<Option<Self>> {
        let Some((symbols, strings)) = Dynamic::read(file)?.symbols()? else {
            return Ok(None);
        };
        Ok(Some(Self {
            is_64: file.is_64(),
            symbols: symbols.into(),
            strings: strings.into(),
        }))
    }

    fn symbol_size(&self) -> usize {
        if self.is_64 {
            size_of::<elf::Sym64<LE>>()
        } else {
            size_of::<elf::Sym32<LE>>()
        }
    }

    /// Passes `take` each symbol in the code of `file`, which holds this table.
    pub(super) fn for_code_symbols(&self, file: &Elf, take: impl FnMut(Symbol)) {
        if self.is_64 {
            self.decode::<elf::Sym64<LE>>(file, take);
        } else {
            self.decode::<elf::Sym32<LE>>(file, take);
        }
    }

    fn decode<Raw: Sym<Endian = LE>>(&self, file: &Elf, mut take: impl FnMut(Symbol)) {
        let size = self.symbol_size();
        let is_static = !file
            .sections()
            .iter()
            .any(|section| section.name == ".dynsym" && section.size > size as u64);
        // In a static executable, the C library's public names such as `raise` and `malloc` are
        // made local, while their obscure aliases stay global and so would win. GNU ld lists what
        // it made local under a file symbol with no name, and those are counted as global again.
        let mut were_global = false;
        for bytes in self.symbols.chunks_exact(size) {
            let Ok((raw, _)) = object::from_bytes::<Raw>(bytes) else {
                continue;
            };
            if raw.st_type() == elf::STT_FILE {
                were_global = is_static && self.string(raw.st_name(LE)).is_empty();
            } else if let Some(mut symbol) = self.code_symbol(raw, file) {
                if were_global && symbol.binding == Binding::Local {
                    symbol.binding = Binding::Global;
                }
                take(symbol);
            }
        }
    }

    fn code_symbol(&self, symbol: &impl Sym<Endian = LE>, file: &Elf) -> Option<Symbol> {
        let start: u64 = symbol.st_value(LE).into();
        let size: u64 = symbol.st_size(LE).into();
        let name = symbol.st_name(LE);
        let kind = match symbol.st_type() {
            elf::STT_FUNC => Kind::Function,
            elf::STT_NOTYPE if name != 0 && !alias::is_assembler_mark(self.string(name)) => {
                Kind::Function
            }
            elf::STT_GNU_IFUNC => Kind::Indirect,
            elf::STT_OBJECT => Kind::Data,
            _ => return None,
        };
        let binding = match symbol.st_bind() {
            elf::STB_LOCAL => Binding::Local,
            elf::STB_WEAK => Binding::Weak,
            _ => Binding::Global,
        };
        let code = code_around(file, symbol.st_shndx(LE), start)?;
        let end = if size == 0 {
            code.end
        } else {
            code.end.min(start.saturating_add(size))
        };
        Some(Symbol {
            start,
            end,
            is_sized: size != 0,
            kind,
            binding,
            name,
        })
    }

    /// The name of the symbol at `index`, defined or not.
    pub(super) fn name_of(&self, index: u32) -> Option<&[u8]> {
        // `st_name` comes first in both classes.
        let symbol = self.symbols.get(index as usize * self.symbol_size()..)?;
        Some(self.string(u32::from_le_bytes(*symbol.first_chunk()?)))
    }

    pub(super) fn string(&self, offset: u32) -> &[u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        let rest = &rest[..rest.len().min(MAX_NAME)];
        CStr::from_bytes_until_nul(rest).map_or(rest, CStr::to_bytes)
    }
}

/// The section of code that holds a symbol, or its segment where the section cannot be told.
fn code_around(file: &Elf, section: elf::SymbolSection, address: u64) -> Option<Range<u64>> {
    let is_extended = section == elf::SHN_XINDEX;
    let is_special = section == elf::SHN_UNDEF || section.0 >= elf::SHN_LORESERVE;
    if is_special && !is_extended {
        return None;
    }
    if is_extended || file.sections().is_empty() {
        let mut segments = file
            .segments(SegmentKind::Code)
            .map(|code| code.addresses());
        return segments.find(|code| code.contains(&address));
    }
    let section = file.sections().get(usize::from(section.0))?;
    let addresses = section.addresses();
    if section.is_code() && addresses.contains(&address) {
        Some(addresses)
    } else {
        None
    }
}
