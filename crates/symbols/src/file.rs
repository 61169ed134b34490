//! Names the addresses of one file, from each source in turn: Go's table, an embedded section,
//! PLT stubs, symbol tables and DWARF. A source is read only if addresses are left for it.

use std::path::Path;

use unspool_elf::Elf;
use unspool_elf::embedded::{Embedded, NAME};
use unspool_elf::go::{self, FunctionTable};

use crate::bounds::Bounds;
use crate::demangle::Spelling;
use crate::dwarf::Storage;
use crate::embedded::EmbeddedNames;
use crate::locate::{Files, Locator};
use crate::native::NativeNames;
use crate::notes::Notes;
use crate::request::{Line, Location};

pub(crate) fn name(mut files: Files, mut locations: Vec<&mut Location>, locator: &Locator) {
    // Go's own table comes first because it survives stripping, so that every build of a program
    // reads the same.
    let mut go_table = None;
    if let Some(binary) = &files.binary {
        go_table = read_go_table(binary, &files.path, locator.notes);
        if let Some(table) = &go_table {
            name_go(binary, table, &mut locations);
        }
    }
    locations.retain(|location| !location.is_named());
    if locations.is_empty() {
        return;
    }

    let is_done = files.binary.as_ref().is_some_and(|binary| {
        name_from_section(binary, &files.path, &mut locations, locator.notes)
    });
    if !is_done {
        locator.find_debug_file(&mut files);
    }
    let storage = Storage::new(&files);
    let mut bounds = Bounds::new(files.binary.as_ref(), None);
    if !is_done {
        // A section that was made from symbols alone adds nothing to a debug file.
        if files.debug.is_some() {
            for location in &mut locations {
                location.lines.clear();
            }
        }
        locations.retain(|location| !location.is_named());
        let mut names = NativeNames::new(&files, &storage, locator, Spelling::Shown);
        names.name(&mut locations);
        names.note_missing();
        bounds = names.functions;
    }

    locations.retain(|location| !location.is_named());
    if let Some(table) = &go_table {
        name_go_without_lines(table, &mut locations);
    }
    for location in locations {
        if !location.is_named() {
            bounds.find_start(location);
        }
    }
}

/// Names nothing, but finds where the function of each location starts.
pub(crate) fn find_starts(binary: &Elf, path: &Path, locations: Vec<&mut Location>, notes: &Notes) {
    // This is only for its note. A Go table that is not understood has cost the recording its
    // stacks too, so the user must hear of it now, and not when the profile is named.
    read_go_table(binary, path, notes);
    let mut bounds = Bounds::new(Some(binary), None);
    for location in locations {
        bounds.find_start(location);
    }
}

fn read_go_table(binary: &Elf, path: &Path, notes: &Notes) -> Option<FunctionTable> {
    let table = FunctionTable::read(binary);
    if let Some(problem) = go::not_understood(binary, table.as_ref()) {
        notes.add(path.display(), problem);
    }
    table
}

fn name_go(binary: &Elf, table: &FunctionTable, locations: &mut [&mut Location]) {
    for location in locations {
        let Some(function) = table.find(location.address) else {
            continue;
        };
        let frames = function.frames(binary, location.address);
        // Padding has no lines, and neither has the C code that Go's linker places among its own.
        let is_go_code = frames
            .iter()
            .all(|frame| frame.line.is_some() && !frame.function.is_empty());
        if !is_go_code {
            continue;
        }
        for frame in frames {
            location.lines.push(Line {
                function: frame.function.to_owned(),
                file: frame.file.map(str::to_owned),
                line: frame.line,
            });
        }
    }
}

/// Inlined code whose tree could not be read still lies in a function that the table names.
fn name_go_without_lines(table: &FunctionTable, locations: &mut [&mut Location]) {
    for location in locations {
        let Some(function) = table.find(location.address) else {
            continue;
        };
        let is_own_code = function
            .frame_sizes()
            .any(|(addresses, _)| addresses.contains(&location.address.0));
        if is_own_code && !function.name().is_empty() {
            location
                .lines
                .push(Line::without_source(function.name().to_owned()));
        }
    }
}

/// Names `locations` from the section that has been embedded in `binary`. That is the end of it if
/// this gives true: the section is sound, and was made from DWARF.
fn name_from_section(
    binary: &Elf,
    path: &Path,
    locations: &mut [&mut Location],
    notes: &Notes,
) -> bool {
    let mut name = || -> Result<bool, String> {
        let Some(bytes) = binary.embedded().map_err(|error| error.to_string())? else {
            return Ok(false);
        };
        let section = Embedded::parse(&bytes).map_err(|problem| problem.to_string())?;
        let names = EmbeddedNames(section);
        for location in locations.iter_mut() {
            let lines = names.lines_at(location.address);
            location.lines = lines.map_err(|problem| problem.to_string())?;
        }
        Ok(section.has_lines)
    };
    name().unwrap_or_else(|problem| {
        notes.add(
            path.display(),
            format_args!("cannot read {NAME}: {problem}"),
        );
        for location in locations {
            location.lines.clear();
        }
        false
    })
}
