//! Gives `addr2line` only the units that an address needs, as long as there are few addresses.
//!
//! It starts by reading the abbreviations and the file names of every unit, which is most of the cost of
//! naming one stack. But it skips a unit whose abbreviations cannot be read. So a partial context has an
//! empty `.debug_abbrev`, and one table of that in its cache. The units that LLVM has optimised together
//! refer to each other, and also share their table.

use std::ops::Range;
use std::sync::Arc;

use addr2line::Context;
use gimli::{
    AbbreviationsCache, AbbreviationsCacheStrategy, DebugAbbrevOffset, DebugAranges,
    DebugInfoOffset, Dwarf, Result, SectionId,
};
use rustc_hash::{FxHashMap, FxHashSet};
use unspool_elf::Elf;

use super::reader::Reader;
use super::sections::Sections;

/// Each partial context passes over the headers of all units. Past this many, the whole one is cheaper.
pub(super) const MAX_PARTIAL: usize = 32;

pub(super) struct Contexts<'a> {
    pub(super) dwarf: Dwarf<Reader<'a>>,
    sections: Sections<'a>,
    /// What `.debug_aranges` lists.
    listed: Vec<(Range<u64>, DebugInfoOffset)>,
    /// By the table of their units. `None` stands for the units that are not listed.
    partial: FxHashMap<Option<DebugAbbrevOffset>, Context<Reader<'a>>>,
    whole: Option<Result<Context<Reader<'a>>>>,
}

impl<'a> Contexts<'a> {
    /// `dwarf` is that of `file`.
    pub(super) fn new(dwarf: Dwarf<Reader<'a>>, file: &Elf, sections: Sections<'a>) -> Self {
        let list = sections.load(file, SectionId::DebugAranges, ".debug_aranges");
        let listed = sections
            .limits
            .read_units(|| read_ranges(list.ok()?.into()).ok());
        Self {
            dwarf,
            sections,
            listed: listed.unwrap_or_default(),
            partial: FxHashMap::default(),
            whole: None,
        }
    }

    /// The context of all units.
    pub(super) fn whole(&mut self) -> Result<&Context<Reader<'a>>> {
        let whole = self.whole.get_or_insert_with(|| {
            let mut dwarf = copy_of(&self.dwarf);
            // In a file that dwz has compressed, thousands of units share a few tables.
            dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
            context_of(dwarf, self.sections)
        });
        whole.as_ref().map_err(|error| *error)
    }

    /// A context with the unit at `address`, unless the whole one is to be used. A lookup in it fails if
    /// it is led to a unit that the context lacks.
    pub(super) fn partial(&mut self, address: u64) -> Option<&Context<Reader<'a>>> {
        if self.whole.is_some() || self.dwarf.sup.is_some() || self.partial.len() == MAX_PARTIAL {
            return None;
        }
        let listed = &self.listed;
        let mut holders = listed.iter().filter(|(range, _)| range.contains(&address));
        let table = match (holders.next(), holders.next()) {
            (Some(&(_, unit)), None) => {
                let header = self.dwarf.debug_info.header_from_offset(unit).ok()?;
                Some(header.debug_abbrev_offset())
            }
            (None, _) if !listed.is_empty() => None,
            // The linker has merged equal functions, or the compiler writes no such list.
            _ => return None,
        };
        if !self.partial.contains_key(&table) {
            let tables = match table {
                Some(table) => FxHashSet::from_iter([table]),
                None => tables_of_unlisted(&self.dwarf, listed).ok()?,
            };
            let mut dwarf = copy_of(&self.dwarf);
            dwarf.debug_abbrev = self.sections.empty(SectionId::DebugAbbrev).into();
            for offset in tables {
                let parsed = self.dwarf.debug_abbrev.abbreviations(offset).ok()?;
                dwarf
                    .abbreviations_cache
                    .set::<Reader>(offset, Arc::new(parsed));
            }
            self.partial
                .insert(table, context_of(dwarf, self.sections).ok()?);
        }
        self.partial.get(&table)
    }
}

/// It shares the sections, and has an empty cache.
fn copy_of<'a>(dwarf: &Dwarf<Reader<'a>>) -> Dwarf<Reader<'a>> {
    Dwarf {
        sup: dwarf.sup.clone(),
        abbreviations_cache: AbbreviationsCache::new(),
        ..*dwarf
    }
}

fn context_of<'a>(dwarf: Dwarf<Reader<'a>>, sections: Sections<'a>) -> Result<Context<Reader<'a>>> {
    sections.limits.read_units(|| Context::from_dwarf(dwarf))
}

fn read_ranges(list: DebugAranges<Reader<'_>>) -> Result<Vec<(Range<u64>, DebugInfoOffset)>> {
    let mut listed = Vec::new();
    let mut headers = list.headers();
    while let Some(header) = headers.next()? {
        let mut entries = header.entries();
        while let Some(entry) = entries.next().transpose() {
            // rustc lists variables too, and some at addresses that overflow.
            let Ok(entry) = entry else { continue };
            let range = entry.range();
            // That is where a linker leaves the functions that it has discarded.
            if range.begin != 0 {
                listed.push((range.begin..range.end, header.debug_info_offset()));
            }
        }
    }
    Ok(listed)
}

/// A unit that is not listed, but shares its table with one that is, has no code.
fn tables_of_unlisted(
    dwarf: &Dwarf<Reader<'_>>,
    listed: &[(Range<u64>, DebugInfoOffset)],
) -> Result<FxHashSet<DebugAbbrevOffset>> {
    let listed: FxHashSet<_> = listed.iter().map(|&(_, unit)| unit).collect();
    let (mut tables, mut of_listed) = (FxHashSet::default(), FxHashSet::default());
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        tables.insert(header.debug_abbrev_offset());
        if header
            .debug_info_offset()
            .is_some_and(|unit| listed.contains(&unit))
        {
            of_listed.insert(header.debug_abbrev_offset());
        }
    }
    Ok(&tables - &of_listed)
}
