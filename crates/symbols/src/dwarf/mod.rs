//! Inlined functions and source lines, from DWARF.

mod reader;
mod split;
mod supplement;

use std::path::Path;

use addr2line::{Context, Location, LookupContinuation, LookupResult};
use gimli::{AbbreviationsCacheStrategy, Dwarf, SectionId};
use rustc_hash::FxHashMap;
use typed_arena::Arena;
use unspool_elf::Elf;
use unspool_profile::{Frame, Line};

use self::reader::{Limits, Reader, Store};
use self::split::SplitUnits;
use crate::alias;
use crate::demangle::demangle;
use crate::locate::{Files, Locator};

/// Locations of variables, macros, types and indexes are the bulk of the rest.
const NEEDED: [SectionId; 9] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];
const MAX_INLINE_DEPTH: usize = 256;

/// An error of the ELF reader or of `gimli`; either is only shown.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Adds what the DWARF in `file` knows to `frames`, each of which has its symbol's name or nothing.
pub(crate) fn add_lines(
    path: &Path,
    file: &Elf,
    files: &Files,
    frames: &mut [&mut Frame],
    locator: &Locator,
) {
    let code = file.sections().iter().filter(|section| section.is_code());
    let limits = Limits::new(code.map(|section| section.address.0).min().unwrap_or(1));
    let store = Store {
        sections: &Arena::new(),
        limits: &limits,
    };
    let note = |error| {
        locator.notes.add(
            path.display(),
            format_args!("cannot read its debug information: {error}"),
        )
    };

    let context = match context(path, file, files, store, locator) {
        Ok(context) => context,
        Err(error) => return note(error),
    };
    let mut lookup = Lookup {
        context,
        split: SplitUnits::new(files, store, locator),
        names: FxHashMap::default(),
    };
    let mut first_error = None;
    for frame in frames {
        match lookup.lines(frame.address, frame.lines.last()) {
            Ok(lines) if lines.is_empty() => {}
            Ok(lines) => frame.lines = lines,
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    lookup.split.note_missing();
    if let Some(error) = first_error {
        note(error);
    }
}

fn context<'a>(
    path: &Path,
    file: &Elf,
    files: &Files,
    store: Store<'a>,
    locator: &Locator,
) -> Result<Context<Reader<'a>>> {
    let load = |file: &Elf| {
        let mut dwarf =
            Dwarf::load(|id| section(file, id, NEEDED.contains(&id).then(|| id.name()), store))?;
        // After dwz, thousands of units share a few tables.
        dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
        Result::Ok(dwarf)
    };
    let mut dwarf = load(file)?;
    if let Some(supplement) = supplement::find(path, file, files, locator) {
        dwarf.set_sup(load(&supplement)?);
    }
    let context = Context::from_dwarf(dwarf)?;
    store.limits.finish_units();
    Ok(context)
}

/// The section called `name`; empty if there is none, or no name.
fn section<'a>(
    file: &Elf,
    id: SectionId,
    name: Option<&str>,
    store: Store<'a>,
) -> Result<Reader<'a>> {
    let bytes = name
        .map(|name| file.section_data(name))
        .transpose()?
        .flatten();
    Ok(store.keep(id, bytes.unwrap_or_default()))
}

struct Lookup<'a> {
    context: Context<Reader<'a>>,
    split: SplitUnits<'a>,
    /// Each demangled name, by the place of its mangled form.
    names: FxHashMap<*const u8, String>,
}

impl Lookup<'_> {
    /// The functions at `address`, innermost first; none if the outermost has no name.
    fn lines(&mut self, address: u64, symbol: Option<&Line>) -> Result<Vec<Line>> {
        // `addr2line` looks at the range from the address to the next one.
        if address == u64::MAX {
            return Ok(Vec::new());
        }
        let mut step = self.context.find_frames(address);
        let mut found = loop {
            match step {
                LookupResult::Output(found) => break found?,
                LookupResult::Load { load, continuation } => {
                    step = continuation.resume(self.split.load(&load))
                }
            }
        };
        let mut chain = Vec::new();
        while let Some(frame) = found.next()? {
            chain.push((
                frame.function.map(|function| function.name.bytes()),
                frame.location,
            ));
        }
        let Some((outer_name, outer_place)) = chain.pop() else {
            return Ok(Vec::new());
        };
        let mut name = |raw: Option<&[u8]>| {
            let raw = raw.filter(|raw| !raw.is_empty())?;
            Some(
                self.names
                    .entry(raw.as_ptr())
                    .or_insert_with(|| demangle(alias::plain(raw)))
                    .clone(),
            )
        };
        // The symbol tells a function's clones and cold parts apart, and reads the same without
        // DWARF.
        let Some(outer) = symbol
            .map(|symbol| symbol.function.clone())
            .or_else(|| name(outer_name))
        else {
            return Ok(Vec::new());
        };
        let inlined = chain
            .into_iter()
            .filter_map(|(raw, place)| Some(line(name(raw)?, place)));
        Ok(inlined
            .take(MAX_INLINE_DEPTH)
            .chain([line(outer, outer_place)])
            .collect())
    }
}

fn line(function: String, place: Option<Location>) -> Line {
    let (file, line) = place
        .map(|place| (place.file, place.line))
        .unwrap_or_default();
    Line {
        function,
        file: file.filter(|file| !file.is_empty()).map(str::to_owned),
        line,
    }
}
