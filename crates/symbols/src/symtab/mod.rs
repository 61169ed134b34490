//! All the symbol tables of a file and its debug file, merged into one map from address to
//! function.

mod mini;
mod table;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use rustc_hash::FxHashMap;
use unspool_elf::{Elf, Result, VirtualAddress};
use unspool_profile::Frame;

use self::table::{Kind, Symbol, Table};
use crate::alias;
use crate::bounds::Bounds;
use crate::demangle::demangle;
use crate::locate::Files;
use crate::notes::Notes;

/// More than real tables need; they keep a damaged one from making each lookup a scan.
const MAX_NESTING: usize = 64;
const MAX_ALIASES: usize = 4096;

#[derive(Default)]
pub(crate) struct Symbols {
    tables: Vec<Table>,
    /// Which of `tables` relocations refer to.
    dynamic: Option<usize>,
    /// By start, and the longest first.
    entries: Vec<Entry>,
    /// The runs of `entries` that cover the same addresses.
    spans: Vec<Span>,
    /// The name of each span that has been hit.
    names: FxHashMap<usize, String>,
}

pub(crate) struct Candidate {
    pub(crate) name: String,
    pub(crate) is_indirect: bool,
}

struct Entry {
    symbol: Symbol,
    table: u8,
}

struct Span {
    start: u64,
    end: u64,
    first_entry: usize,
    /// The latest span that was still open at `start`.
    outer: Option<usize>,
}

impl Symbols {
    /// Reads every table there is. One that is damaged is noted, and the others still serve.
    pub(crate) fn read(files: &Files, notes: &Notes) -> Self {
        let mut symbols = Self::default();
        if let Some(binary) = &files.binary {
            let dynamic = match Table::from_section(binary, SHT_DYNSYM) {
                Ok(Some(table)) => Ok(Some(table)),
                Ok(None) | Err(_) => Table::from_tags(binary),
            };
            symbols.dynamic = symbols.add(dynamic, binary, &files.path, notes);
            symbols.add(
                Table::from_section(binary, SHT_SYMTAB),
                binary,
                &files.path,
                notes,
            );
            match mini::debug_info(binary) {
                Ok(Some(mini)) => {
                    _ = symbols.add(
                        Table::from_section(&mini, SHT_SYMTAB),
                        &mini,
                        &files.path,
                        notes,
                    )
                }
                Ok(None) => {}
                Err(error) => notes.add(
                    files.path.display(),
                    format_args!("cannot read .gnu_debugdata: {error}"),
                ),
            }
        }
        if let Some((path, debug)) = &files.debug {
            symbols.add(Table::from_section(debug, SHT_SYMTAB), debug, path, notes);
        }
        symbols.index();
        symbols
    }

    fn add(
        &mut self,
        table: Result<Option<Table>>,
        file: &Elf,
        path: &Path,
        notes: &Notes,
    ) -> Option<usize> {
        let note = |error| notes.add(path.display(), format_args!("cannot read symbols: {error}"));
        let table = table.map_err(note).ok()??;
        let number = self.tables.len();
        self.entries
            .extend(table.code_symbols(file).map(|symbol| Entry {
                symbol,
                table: number as u8,
            }));
        self.tables.push(table);
        Some(number)
    }

    fn index(&mut self) {
        self.entries
            .sort_unstable_by_key(|Entry { symbol, table }| {
                (
                    symbol.start,
                    !symbol.is_sized,
                    Reverse(symbol.end),
                    *table,
                    symbol.name,
                )
            });
        // A symbol without a size reaches the next one, unless it is only a label in or on a symbol
        // that has a size.
        let (mut next, mut following) = (u64::MAX, u64::MAX);
        for Entry { symbol, .. } in self.entries.iter_mut().rev() {
            if symbol.start < following {
                (next, following) = (following, symbol.start);
            }
            if !symbol.is_sized {
                symbol.end = symbol.end.min(next);
            }
        }
        let mut covered = 0;
        self.entries.retain(|Entry { symbol, .. }| {
            if symbol.is_sized {
                covered = symbol.end.max(covered);
            }
            symbol.kind != Kind::Data && (symbol.is_sized || symbol.start >= covered)
        });

        let mut open: Vec<usize> = Vec::new();
        for (
            first_entry,
            &Entry {
                symbol: Symbol { start, end, .. },
                ..
            },
        ) in self.entries.iter().enumerate()
        {
            if self
                .spans
                .last()
                .is_none_or(|last| (last.start, last.end) != (start, end))
            {
                while open
                    .pop_if(|&mut outer| self.spans[outer].end <= start)
                    .is_some()
                {}
                self.spans.push(Span {
                    start,
                    end,
                    first_entry,
                    outer: open.last().copied(),
                });
                open.push(self.spans.len() - 1);
            }
        }
    }

    /// The innermost symbol that covers the address of `frame`.
    pub(crate) fn name(&mut self, frame: &Frame, bounds: &mut Bounds) -> Option<String> {
        let address = frame.address;
        let last = self
            .spans
            .partition_point(|span| span.start <= address)
            .checked_sub(1);
        let mut outwards =
            std::iter::successors(last, |&span| self.spans[span].outer).take(MAX_NESTING);
        let span = outwards.find(|&span| address < self.spans[span].end)?;
        // The functions after a symbol without a size may have lost their own symbols.
        let symbol = &self.entries[self.spans[span].first_entry].symbol;
        if !symbol.is_sized && bounds.separate(symbol.start, frame) {
            return None;
        }
        // Instructions are weaker evidence, so they count only where all but the exported symbols
        // are gone.
        let has_only_exports = self.tables.len() == 1 && self.dynamic.is_some();
        if !symbol.is_sized
            && has_only_exports
            && bounds.deduced_start(address) > Some(symbol.start)
        {
            return None;
        }
        if !self.names.contains_key(&span) {
            let end = self
                .spans
                .get(span + 1)
                .map_or(self.entries.len(), |next| next.first_entry);
            let name = self.best(self.entries[self.spans[span].first_entry..end].iter())?;
            // mold labels its stubs, and in a debug file alone nothing else tells them apart.
            let stub = name
                .strip_suffix(b"$plt")
                .or_else(|| name.strip_suffix(b"$pltgot"));
            self.names.insert(
                span,
                stub.map_or_else(|| demangle(name), |target| demangle(target) + "@plt"),
            );
        }
        self.names.get(&span).cloned()
    }

    /// The indirect function whose resolver is at `address`, or failing that the resolver itself.
    pub(crate) fn indirect_function(
        &self,
        VirtualAddress(address): VirtualAddress,
    ) -> Option<String> {
        let from = &self.entries[self
            .entries
            .partition_point(|entry| entry.symbol.start < address)..];
        let here = from
            .iter()
            .take(MAX_ALIASES)
            .take_while(|entry| entry.symbol.start == address);
        let indirect = here
            .clone()
            .filter(|entry| entry.symbol.kind == Kind::Indirect);
        self.best(indirect)
            .or_else(|| self.best(here))
            .map(demangle)
    }

    /// By address, the functions with the symbol `name`, or else those that a profile would call
    /// so.
    pub(crate) fn called(&self, name: &str) -> BTreeMap<u64, Candidate> {
        let fits = |shown: &str| {
            let rest = shown
                .strip_prefix(name)
                .filter(|rest| !rest.contains(".cold"));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        };
        Some(self.matching(|symbol| symbol == name.as_bytes()))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| self.shown_like(name, fits))
    }

    /// The functions whose shown name has the last identifier of `name`, and `fits`.
    pub(crate) fn shown_like(
        &self,
        name: &str,
        fits: impl Fn(&str) -> bool,
    ) -> BTreeMap<u64, Candidate> {
        // A mangled name holds each identifier as it is.
        let word = name
            .split(['(', '<'])
            .next()
            .unwrap_or(name)
            .rsplit("::")
            .next()
            .unwrap_or(name);
        self.matching(|symbol| {
            String::from_utf8_lossy(symbol).contains(word) && fits(&demangle(symbol))
        })
    }

    fn matching(&self, test: impl Fn(&[u8]) -> bool) -> BTreeMap<u64, Candidate> {
        let candidate = |Entry { symbol, table }: &Entry| {
            let text = Some(alias::plain(
                self.tables[usize::from(*table)].string(symbol.name),
            ))
            .filter(|text| test(text))?;
            Some((
                symbol.start,
                Candidate {
                    name: demangle(text),
                    is_indirect: symbol.kind == Kind::Indirect,
                },
            ))
        };
        self.entries.iter().filter_map(candidate).collect()
    }

    /// The dynamic symbol that a relocation refers to by `index`.
    pub(crate) fn dynamic_symbol(&self, index: u32) -> Option<String> {
        let name = self.tables[self.dynamic?].name_of(index)?;
        (!name.is_empty()).then(|| demangle(alias::plain(name)))
    }

    fn best<'a>(&self, aliases: impl Iterator<Item = &'a Entry>) -> Option<&[u8]> {
        let name = |entry: &Entry| {
            alias::plain(self.tables[usize::from(entry.table)].string(entry.symbol.name))
        };
        let named = aliases
            .take(MAX_ALIASES)
            .map(|entry| (name(entry), entry.symbol.binding));
        Some(
            named
                .filter(|(name, _)| !name.is_empty())
                .min_by_key(|&(name, binding)| alias::rank(name, binding))?
                .0,
        )
    }
}
