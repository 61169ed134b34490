//! All the symbol tables of a file and its debug file, merged into one map from address to
//! function.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use rustc_hash::FxHashMap;
use unspool_elf::{Elf, Result, VirtualAddress};

use super::mini;
use super::table::{Kind, Symbol, Table};
use crate::alias;
use crate::bounds::Bounds;
use crate::demangle::{Spelling, demangle};
use crate::locate::Files;
use crate::notes::Notes;
use crate::request::Location;

/// These limits are more than real tables need. They keep a damaged one from making each lookup a
/// scan.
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
    pub(crate) spelling: Spelling,
}

/// A function that fits a name which the user gave.
pub(crate) struct Candidate {
    pub(crate) name: String,
    /// It is a GNU indirect function, whose address is that of its resolver.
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
            symbols.add_symtab(binary, &files.path, notes);
            match mini::debug_info(binary) {
                Ok(Some(mini)) => symbols.add_symtab(&mini, &files.path, notes),
                Ok(None) => {}
                Err(error) => notes.add(
                    files.path.display(),
                    format_args!("cannot read .gnu_debugdata: {error}"),
                ),
            }
        }
        if let Some((path, debug)) = &files.debug {
            symbols.add_symtab(debug, path, notes);
        }
        symbols.sort();
        symbols.end_sizeless_symbols();
        symbols.drop_data_and_labels();
        symbols.find_spans();
        symbols
    }

    fn add_symtab(&mut self, file: &Elf, path: &Path, notes: &Notes) {
        self.add(Table::from_section(file, SHT_SYMTAB), file, path, notes);
    }

    /// Adds a table of `file`, and gives its index in `tables`.
    fn add(
        &mut self,
        table: Result<Option<Table>>,
        file: &Elf,
        path: &Path,
        notes: &Notes,
    ) -> Option<usize> {
        let table = match table {
            Ok(table) => table?,
            Err(error) => {
                notes.add(path.display(), format_args!("cannot read symbols: {error}"));
                return None;
            }
        };
        let number = self.tables.len();
        table.for_code_symbols(file, |symbol| {
            self.entries.push(Entry {
                symbol,
                table: number as u8,
            });
        });
        self.tables.push(table);
        Some(number)
    }

    fn sort(&mut self) {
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
    }

    /// Has each symbol without a size reach only to the next address where a symbol starts.
    fn end_sizeless_symbols(&mut self) {
        let mut start = u64::MAX;
        let mut next_start = u64::MAX;
        for Entry { symbol, .. } in self.entries.iter_mut().rev() {
            if symbol.start < start {
                next_start = start;
                start = symbol.start;
            }
            if !symbol.is_sized {
                symbol.end = symbol.end.min(next_start);
            }
        }
    }

    /// A symbol without a size that lies within one with a size is only a label in that function.
    fn drop_data_and_labels(&mut self) {
        let mut covered_to = 0;
        self.entries.retain(|Entry { symbol, .. }| {
            if symbol.is_sized {
                covered_to = symbol.end.max(covered_to);
            }
            let is_label = !symbol.is_sized && symbol.start < covered_to;
            symbol.kind != Kind::Data && !is_label
        });
    }

    fn find_spans(&mut self) {
        // The spans that hold the address which has been reached, outermost first.
        let mut open: Vec<usize> = Vec::new();
        for (index, Entry { symbol, .. }) in self.entries.iter().enumerate() {
            if let Some(last) = self.spans.last()
                && last.start == symbol.start
                && last.end == symbol.end
            {
                continue;
            }
            while let Some(&outer) = open.last()
                && self.spans[outer].end <= symbol.start
            {
                open.pop();
            }
            self.spans.push(Span {
                start: symbol.start,
                end: symbol.end,
                first_entry: index,
                outer: open.last().copied(),
            });
            open.push(self.spans.len() - 1);
        }
    }

    /// The innermost symbol that covers `location`.
    pub(crate) fn name(&mut self, location: &Location, bounds: &mut Bounds) -> Option<String> {
        let span = self.innermost_span(location.address.0)?;
        let symbol = &self.entries[self.spans[span].first_entry].symbol;
        if !symbol.is_sized && self.ends_before(symbol, location, bounds) {
            return None;
        }
        if !self.names.contains_key(&span) {
            self.names.insert(span, self.name_of_span(span)?);
        }
        self.names.get(&span).cloned()
    }

    /// Where each symbol starts and ends.
    pub(crate) fn bounds(&self) -> impl Iterator<Item = u64> {
        self.spans.iter().flat_map(|span| [span.start, span.end])
    }

    /// Where a function with this symbol starts.
    pub(crate) fn address_of(&self, name: &str) -> Option<u64> {
        self.matching(|symbol| symbol == name.as_bytes())
            .into_keys()
            .next()
    }

    fn innermost_span(&self, address: u64) -> Option<usize> {
        let after = self.spans.partition_point(|span| span.start <= address);
        let mut span = after.checked_sub(1)?;
        for _ in 0..MAX_NESTING {
            if address < self.spans[span].end {
                return Some(span);
            }
            span = self.spans[span].outer?;
        }
        None
    }

    /// Whether the function of a symbol without a size ends before `location`. It may seem to reach
    /// that far only because the functions after it have lost their symbols.
    fn ends_before(&self, symbol: &Symbol, location: &Location, bounds: &mut Bounds) -> bool {
        if bounds.has_bound_between(symbol.start, location) {
            return true;
        }
        // Starts that are deduced from instructions can be wrong, so they count only where all but
        // the exported symbols are gone.
        let has_only_exports = self.tables.len() == 1 && self.dynamic.is_some();
        has_only_exports && bounds.deduced_start(location.address.0) > Some(symbol.start)
    }

    fn name_of_span(&self, span: usize) -> Option<String> {
        let first = self.spans[span].first_entry;
        let end = self
            .spans
            .get(span + 1)
            .map_or(self.entries.len(), |next| next.first_entry);
        let name = self.best(self.entries[first..end].iter())?;
        // mold gives its PLT stubs symbols. They are shown like any other stubs, which matters when
        // there is only a debug file, with no code to decode.
        match name
            .strip_suffix(b"$plt")
            .or_else(|| name.strip_suffix(b"$pltgot"))
        {
            Some(target) => Some(demangle(target) + "@plt"),
            None => Some(self.spelling.of(name)),
        }
    }

    /// The indirect function whose resolver is at `address`, or failing that the resolver itself.
    pub(crate) fn indirect_function(
        &self,
        VirtualAddress(address): VirtualAddress,
    ) -> Option<String> {
        let first = self
            .entries
            .partition_point(|entry| entry.symbol.start < address);
        let here = self.entries[first..]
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
        let exact = self.matching(|symbol| symbol == name.as_bytes());
        if !exact.is_empty() {
            return exact;
        }
        self.shown_like(name, |shown| match shown.strip_prefix(name) {
            Some("") => true,
            Some(parameters) => parameters.starts_with('(') && !parameters.contains(".cold"),
            None => false,
        })
    }

    /// The functions whose shown name has the last identifier of `name`, and `fits`.
    pub(crate) fn shown_like(
        &self,
        name: &str,
        fits: impl Fn(&str) -> bool,
    ) -> BTreeMap<u64, Candidate> {
        // A mangled name holds each identifier as it is, so most symbols can be ruled out without
        // demangling them.
        let path = name.split(['(', '<']).next().unwrap_or(name);
        let word = path.rsplit("::").next().unwrap_or(path);
        self.matching(|symbol| {
            String::from_utf8_lossy(symbol).contains(word) && fits(&demangle(symbol))
        })
    }

    fn matching(&self, test: impl Fn(&[u8]) -> bool) -> BTreeMap<u64, Candidate> {
        let mut candidates = BTreeMap::new();
        for entry in &self.entries {
            let name = self.mangled_name(entry);
            if test(name) {
                let candidate = Candidate {
                    name: demangle(name),
                    is_indirect: entry.symbol.kind == Kind::Indirect,
                };
                candidates.insert(entry.symbol.start, candidate);
            }
        }
        candidates
    }

    fn mangled_name(&self, entry: &Entry) -> &[u8] {
        alias::plain(self.tables[usize::from(entry.table)].string(entry.symbol.name))
    }

    /// The dynamic symbol that a relocation refers to by `index`.
    pub(crate) fn dynamic_symbol(&self, index: u32) -> Option<String> {
        let name = self.tables[self.dynamic?].name_of(index)?;
        if name.is_empty() {
            return None;
        }
        Some(demangle(alias::plain(name)))
    }

    /// The name that ranks first among these.
    fn best<'a>(&self, aliases: impl Iterator<Item = &'a Entry>) -> Option<&[u8]> {
        let (name, _) = aliases
            .take(MAX_ALIASES)
            .map(|entry| (self.mangled_name(entry), entry.symbol.binding))
            .filter(|(name, _)| !name.is_empty())
            .min_by_key(|&(name, binding)| alias::rank(name, binding))?;
        Some(name)
    }
}
