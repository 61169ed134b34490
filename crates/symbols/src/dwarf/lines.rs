//! Looks addresses up in a file's DWARF, through `addr2line`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use addr2line::{Context, Frame, LookupContinuation, LookupResult};
use gimli::{Dwarf, SectionId};
use rustc_hash::{FxHashMap, FxHashSet};
use unspool_elf::Elf;

use super::bounds::add_bounds;
use super::contexts::{Contexts, MAX_PARTIAL};
use super::reader::{Limits, Reader};
use super::sections::{Result, Sections, Storage};
use super::split::{SplitUnits, as_path};
use super::supplement;
use crate::alias;
use crate::demangle::Spelling;
use crate::locate::{Files, Locator};
use crate::notes::Notes;
use crate::request::{Line, Location, MAX_INLINE_DEPTH};
use crate::workers::contain_panic;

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

/// The DWARF of one file. It keeps the units that it has parsed.
pub(crate) struct Lookup<'a> {
    contexts: Contexts<'a>,
    split: SplitUnits<'a>,
    names: Names,
    limits: &'a Limits,
    /// The file that has it, for notes.
    path: &'a Path,
    notes: &'a Notes,
}

/// Where a unit was compiled, and from what.
pub(crate) struct UnitPlace {
    pub(crate) folder: PathBuf,
    pub(crate) source: PathBuf,
}

impl UnitPlace {
    /// Whether it is not of the toolchain, whose start files and libraries may have DWARF too.
    pub(crate) fn is_of_project(&self) -> bool {
        self.folder.is_absolute() && !self.folder.starts_with("/rustc")
    }
}

fn note(notes: &Notes, path: &Path, error: impl Display) {
    notes.add(
        path.display(),
        format_args!("cannot read its debug information: {error}"),
    );
}

fn read_sections<'a>(
    path: &Path,
    file: &Elf,
    files: &Files,
    sections: Sections<'a>,
    locator: &Locator,
) -> Result<Contexts<'a>> {
    let mut dwarf = load(file, sections)?;
    if let Some(supplement) = supplement::find(path, file, files, locator) {
        dwarf.set_sup(load(&supplement, sections)?);
    }
    Ok(Contexts::new(dwarf, file, sections))
}

fn load<'a>(file: &Elf, sections: Sections<'a>) -> Result<Dwarf<Reader<'a>>> {
    Dwarf::load(|id| {
        if NEEDED.contains(&id) {
            sections.load(file, id, id.name())
        } else {
            Ok(sections.empty(id))
        }
    })
}

/// The result of a lookup, for which split units are loaded as they are needed.
fn complete<'a, L>(mut step: LookupResult<L>, split: &mut SplitUnits<'a>) -> L::Output
where
    L: LookupContinuation<Buf = Reader<'a>>,
{
    loop {
        match step {
            LookupResult::Output(output) => return output,
            LookupResult::Load { load, continuation } => {
                step = continuation.resume(split.load(&load));
            }
        }
    }
}

impl<'a> Lookup<'a> {
    /// `None` if `files` have no DWARF, or if it cannot be read, which is noted.
    pub(crate) fn open(
        files: &'a Files,
        storage: &'a Storage,
        locator: &'a Locator<'a>,
        spelling: Spelling,
    ) -> Option<Self> {
        let (path, file) = files.with_dwarf()?;
        let sections = storage.sections();
        let mut contexts = None;
        contain_panic(path, locator.notes, || {
            match read_sections(path, file, files, sections, locator) {
                Ok(read) => contexts = Some(read),
                Err(error) => note(locator.notes, path, error),
            }
        });
        Some(Self {
            contexts: contexts?,
            split: SplitUnits::new(files, sections, locator),
            names: Names {
                known: FxHashMap::default(),
                spelling,
            },
            limits: sections.limits,
            path,
            notes: locator.notes,
        })
    }

    /// Adds what it knows to `locations`. Each of those has its symbol's name or nothing.
    pub(crate) fn add_lines(&mut self, locations: &mut [&mut Location]) {
        self.limits.renew();
        let mut first_error = None;
        contain_panic(self.path, self.notes, || {
            if locations.len() > MAX_PARTIAL {
                let _ = self.contexts.whole();
            }
            for location in locations {
                match self.lines(location.address.0, location.lines.last()) {
                    Ok(lines) if lines.is_empty() => {}
                    Ok(lines) => location.lines = lines,
                    Err(error) => {
                        first_error.get_or_insert(error);
                    }
                }
            }
        });
        if let Some(error) = first_error {
            note(self.notes, self.path, error);
        }
    }

    pub(crate) fn note_missing(&self) {
        self.split.note_missing();
    }

    /// Adds every address at which a line, a function or an inlined call starts or ends.
    pub(crate) fn add_bounds(&mut self, bounds: &mut Vec<u64>) {
        if let Err(error) = self.try_add_bounds(bounds) {
            note(self.notes, self.path, error);
        }
    }

    fn try_add_bounds(&mut self, bounds: &mut Vec<u64>) -> gimli::Result<()> {
        self.limits.renew();
        // `addr2line` skips a unit that it cannot read, and the names there would be lost.
        let mut headers = self.contexts.dwarf.units();
        while let Some(header) = headers.next()? {
            self.contexts.dwarf.unit(header)?;
        }
        let context = self.contexts.whole()?;
        context.parse_lines()?;
        let mut seen = FxHashSet::default();
        for (start, length, _) in context.find_location_range(0, u64::MAX - 1)? {
            bounds.extend([start, start.saturating_add(length)]);
            if let Some(unit) = complete(context.find_dwarf_and_unit(start), &mut self.split)
                && seen.insert(std::ptr::from_ref(unit.unit))
            {
                add_bounds(unit, bounds)?;
            }
        }
        Ok(())
    }

    pub(crate) fn unit_at(&mut self, address: u64) -> Option<UnitPlace> {
        let unit = complete(
            self.contexts.whole().ok()?.find_dwarf_and_unit(address),
            &mut self.split,
        )?;
        Some(UnitPlace {
            folder: as_path(unit.comp_dir).into(),
            source: as_path(unit.name).into(),
        })
    }

    /// The functions at `address`, innermost first; none if the outermost has no name.
    fn lines(&mut self, address: u64, symbol: Option<&Line>) -> Result<Vec<Line>> {
        // `addr2line` adds one to the address, which would overflow.
        if address == u64::MAX {
            return Ok(Vec::new());
        }
        let (split, names) = (&mut self.split, &mut self.names);
        if let Some(partial) = self.contexts.partial(address)
            && let Ok(frames) = frames_at(address, partial, split)
        {
            return Ok(names.lines_of(frames, symbol));
        }
        let frames = frames_at(address, self.contexts.whole()?, split)?;
        Ok(names.lines_of(frames, symbol))
    }
}

/// Innermost first.
fn frames_at<'c, 'a>(
    address: u64,
    context: &'c Context<Reader<'a>>,
    split: &mut SplitUnits<'a>,
) -> Result<Vec<Frame<'c, Reader<'a>>>> {
    let mut found = complete(context.find_frames(address), split)?;
    let mut frames = Vec::new();
    while let Some(frame) = found.next()? {
        frames.push(frame);
    }
    Ok(frames)
}

struct Names {
    /// By where the mangled form lies in memory.
    known: FxHashMap<*const u8, String>,
    spelling: Spelling,
}

impl Names {
    fn lines_of(
        &mut self,
        mut inlined: Vec<Frame<'_, Reader<'_>>>,
        symbol: Option<&Line>,
    ) -> Vec<Line> {
        let Some(outer) = inlined.pop() else {
            return Vec::new();
        };

        // The symbol is preferred because it tells a function's clones and cold parts apart, and
        // because the function then has one name with and without DWARF.
        let outer_name = match symbol {
            Some(symbol) => Some(symbol.function.clone()),
            None => self.of(&outer),
        };
        let Some(outer_name) = outer_name else {
            return Vec::new();
        };
        let mut lines = Vec::with_capacity(inlined.len().min(MAX_INLINE_DEPTH) + 1);
        for frame in inlined {
            if lines.len() == MAX_INLINE_DEPTH {
                break;
            }
            if let Some(name) = self.of(&frame) {
                lines.push(line(name, frame.location));
            }
        }
        lines.push(line(outer_name, outer.location));
        lines
    }

    fn of(&mut self, frame: &Frame<'_, Reader<'_>>) -> Option<String> {
        let mangled = frame.function.as_ref()?.name.bytes();
        if mangled.is_empty() {
            return None;
        }
        let entry = self.known.entry(mangled.as_ptr());
        let name = entry.or_insert_with(|| self.spelling.of(alias::plain(mangled)));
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
