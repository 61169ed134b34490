//! Looks addresses up in a file's DWARF, through `addr2line`.

use std::path::Path;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{AbbreviationsCacheStrategy, Dwarf, SectionId};
use rustc_hash::FxHashMap;
use typed_arena::Arena;
use unspool_elf::Elf;

use super::reader::{Limits, Reader};
use super::sections::{Result, Sections};
use super::split::SplitUnits;
use super::supplement;
use crate::alias;
use crate::demangle::demangle;
use crate::locate::{Files, Locator};
use crate::request::{Line, Location};

/// The other sections describe variables, macros and types, or are indexes. They are large, and are
/// not read.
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

/// Adds what the DWARF in `file`, which is at `path`, knows to `locations`. Each of those has its
/// symbol's name or nothing.
pub(crate) fn add_lines(
    path: &Path,
    file: &Elf,
    files: &Files,
    locations: &mut [&mut Location],
    locator: &Locator,
) {
    let code = file.sections().iter().filter(|section| section.is_code());
    let limits = Limits::new(code.map(|section| section.address.0).min().unwrap_or(1));
    let sections = Sections {
        contents: &Arena::new(),
        limits: &limits,
    };
    let note = |error| {
        let problem = format!("cannot read its debug information: {error}");
        locator.notes.add(path.display(), problem);
    };

    let context = match read_context(path, file, files, sections, locator) {
        Ok(context) => context,
        Err(error) => {
            note(error);
            return;
        }
    };
    let mut lookup = Lookup {
        context,
        split: SplitUnits::new(files, sections, locator),
        names: Names::default(),
    };
    let mut first_error = None;
    for location in locations {
        match lookup.lines(location.address.0, location.lines.last()) {
            Ok(lines) if lines.is_empty() => {}
            Ok(lines) => location.lines = lines,
            Err(error) => {
                first_error.get_or_insert(error);
            }
        }
    }
    lookup.split.note_missing();
    if let Some(error) = first_error {
        note(error);
    }
}

fn read_context<'a>(
    path: &Path,
    file: &Elf,
    files: &Files,
    sections: Sections<'a>,
    locator: &Locator,
) -> Result<Context<Reader<'a>>> {
    let mut dwarf = load(file, sections)?;
    if let Some(supplement) = supplement::find(path, file, files, locator) {
        dwarf.set_sup(load(&supplement, sections)?);
    }
    let context = Context::from_dwarf(dwarf)?;
    sections.limits.finish_units();
    Ok(context)
}

fn load<'a>(file: &Elf, sections: Sections<'a>) -> Result<Dwarf<Reader<'a>>> {
    let mut dwarf = Dwarf::load(|id| {
        if NEEDED.contains(&id) {
            sections.load(file, id, id.name())
        } else {
            Ok(sections.empty(id))
        }
    })?;
    // In a file that dwz has compressed, thousands of units share a few tables of abbreviations.
    dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
    Ok(dwarf)
}

struct Lookup<'a> {
    context: Context<Reader<'a>>,
    split: SplitUnits<'a>,
    names: Names,
}

impl Lookup<'_> {
    /// The functions at `address`, innermost first; none if the outermost has no name.
    fn lines(&mut self, address: u64, symbol: Option<&Line>) -> Result<Vec<Line>> {
        // `addr2line` adds one to the address, which would overflow.
        if address == u64::MAX {
            return Ok(Vec::new());
        }
        let mut step = self.context.find_frames(address);
        let mut frames = loop {
            match step {
                LookupResult::Output(frames) => break frames?,
                LookupResult::Load { load, continuation } => {
                    step = continuation.resume(self.split.load(&load));
                }
            }
        };
        let mut inlined = Vec::new();
        while let Some(frame) = frames.next()? {
            inlined.push(frame);
        }
        let Some(outer) = inlined.pop() else {
            return Ok(Vec::new());
        };

        // The symbol is preferred because it tells a function's clones and cold parts apart, and
        // because the function then has one name with and without DWARF.
        let outer_name = match symbol {
            Some(symbol) => Some(symbol.function.clone()),
            None => self.names.of(&outer),
        };
        let Some(outer_name) = outer_name else {
            return Ok(Vec::new());
        };
        let mut lines = Vec::with_capacity(inlined.len().min(MAX_INLINE_DEPTH) + 1);
        for frame in inlined {
            if lines.len() == MAX_INLINE_DEPTH {
                break;
            }
            if let Some(name) = self.names.of(&frame) {
                lines.push(line(name, frame.location));
            }
        }
        lines.push(line(outer_name, outer.location));
        Ok(lines)
    }
}

/// Each demangled name, by where its mangled form lies in memory.
#[derive(Default)]
struct Names(FxHashMap<*const u8, String>);

impl Names {
    fn of(&mut self, frame: &addr2line::Frame<'_, Reader<'_>>) -> Option<String> {
        let mangled = frame.function.as_ref()?.name.bytes();
        if mangled.is_empty() {
            return None;
        }
        let entry = self.0.entry(mangled.as_ptr());
        let name = entry.or_insert_with(|| demangle(alias::plain(mangled)));
        Some(name.clone())
    }
}

fn line(function: String, place: Option<addr2line::Location>) -> Line {
    let Some(place) = place else {
        return Line::without_source(function);
    };
    Line {
        function,
        file: place
            .file
            .filter(|file| !file.is_empty())
            .map(str::to_owned),
        line: place.line,
    }
}
