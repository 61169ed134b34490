//! One ELF symbol table, of either class, with its strings.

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
    symbols: Vec<u8>,
    strings: Vec<u8>,
}

impl Table {
    pub(super) fn from_section(file: &Elf, kind: elf::SectionType) -> Result<Option<Self>> {
        let Some(symbols) = file.sections().iter().find(|section| section.kind == kind) else {
            return Ok(None);
        };
        let strings = (file
            .sections()
            .get(symbols.link as usize)
            .filter(|section| section.kind == elf::SHT_STRTAB))
        .ok_or_else(|| Error::Damaged(format!("{} has no string table", symbols.name)))?;
        Ok(Some(Self {
            is_64: file.is_64(),
            symbols: symbols.data(file)?,
            strings: strings.data(file)?,
        }))
    }

    pub(super) fn from_tags(file: &Elf) -> Result<Option<Self>> {
        Ok(Dynamic::read(file)?
            .symbols()?
            .map(|(symbols, strings)| Self {
                is_64: file.is_64(),
                symbols,
                strings,
            }))
    }

    fn symbol_size(is_64: bool) -> usize {
        if is_64 {
            size_of::<elf::Sym64<LE>>()
        } else {
            size_of::<elf::Sym32<LE>>()
        }
    }

    /// The symbols in the code of `file`, which holds this table.
    pub(super) fn code_symbols<'a>(&'a self, file: &'a Elf) -> impl Iterator<Item = Symbol> {
        let size = Self::symbol_size(self.is_64);
        // In a static executable the C library hides public names such as `raise` and `malloc`, and
        // leaves their obscure aliases global. GNU ld lists what it made local last, under a file
        // symbol without a name.
        let is_static = !file
            .sections()
            .iter()
            .any(|section| section.name == ".dynsym" && section.size > size as u64);
        let mut were_global = false;
        self.symbols.chunks_exact(size).filter_map(move |bytes| {
            let (file_name, symbol) = match self.is_64 {
                true => self.decode(object::from_bytes::<elf::Sym64<LE>>(bytes).ok()?.0, file),
                false => self.decode(object::from_bytes::<elf::Sym32<LE>>(bytes).ok()?.0, file),
            };
            were_global = file_name.map_or(were_global, |name| is_static && name.is_empty());
            symbol.map(|symbol| match symbol.binding {
                Binding::Local if were_global => Symbol {
                    binding: Binding::Global,
                    ..symbol
                },
                _ => symbol,
            })
        })
    }

    /// The name of the source file that `symbol` introduces, or what it says about code.
    fn decode(
        &self,
        symbol: &impl Sym<Endian = LE>,
        file: &Elf,
    ) -> (Option<&[u8]>, Option<Symbol>) {
        (
            (symbol.st_type() == elf::STT_FILE).then(|| self.string(symbol.st_name(LE))),
            self.code_symbol(symbol, file),
        )
    }

    fn code_symbol(&self, symbol: &impl Sym<Endian = LE>, file: &Elf) -> Option<Symbol> {
        let (start, size, name): (u64, u64, _) = (
            symbol.st_value(LE).into(),
            symbol.st_size(LE).into(),
            symbol.st_name(LE),
        );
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
        let symbol = self
            .symbols
            .get(index as usize * Self::symbol_size(self.is_64)..)?;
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
    let segment = || {
        file.segments(SegmentKind::Code)
            .map(|code| code.addresses())
            .find(|code| code.contains(&address))
    };
    match section {
        elf::SHN_XINDEX => segment(),
        _ if section == elf::SHN_UNDEF || section.0 >= elf::SHN_LORESERVE => None,
        _ if file.sections().is_empty() => segment(),
        _ => {
            let section = file
                .sections()
                .get(usize::from(section.0))
                .filter(|section| section.is_code())?;
            Some(section.addresses()).filter(|code| code.contains(&address))
        }
    }
}
