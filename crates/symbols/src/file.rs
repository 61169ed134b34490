//! Names the addresses of one file, from each source in turn: Go's table, PLT stubs, symbol tables
//! and DWARF. A source is read only if addresses are left for it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use unspool_elf::Elf;
use unspool_elf::go::{self, FunctionTable};

use crate::bounds::Bounds;
use crate::dwarf;
use crate::locate::{Files, Locator};
use crate::notes::Notes;
use crate::plt::Stubs;
use crate::request::{Line, Location};
use crate::symtab::Symbols;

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

    locator.find_debug_file(&mut files);
    let debug = files.debug.as_ref().map(|(_, debug)| debug);
    let mut bounds = Bounds::new(files.binary.as_ref(), debug);
    let mut locations = name_functions(&files, &mut bounds, locations, locator.notes);
    if !locator.options.skips_dwarf
        && let Some((path, file)) = files.with_dwarf()
    {
        contain_panic(path, locator.notes, || {
            dwarf::add_lines(path, file, &files, &mut locations, locator);
        });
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

/// Runs `read`, so that a parser that panics on a damaged file costs only what it had yet to find.
pub(crate) fn contain_panic(path: &Path, notes: &Notes, read: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(read)).is_err() {
        notes.add(
            path.display(),
            "an internal error stopped its reading; some names are missing",
        );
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

/// Gives each location its outermost function. Returns those that may have source lines, which are
/// all but the PLT stubs.
fn name_functions<'a>(
    files: &Files,
    bounds: &mut Bounds,
    locations: Vec<&'a mut Location>,
    notes: &Notes,
) -> Vec<&'a mut Location> {
    let mut symbols = Symbols::read(files, notes);
    let mut stubs = files.binary.as_ref().map(Stubs::new);
    let mut outside_stubs = Vec::with_capacity(locations.len());
    for location in locations {
        if let Some(stubs) = &mut stubs
            && let Some(stub) = stubs.name(location.address, &symbols)
        {
            location.lines.push(Line::without_source(stub));
            continue;
        }
        if let Some(function) = symbols.name(location, bounds) {
            location.lines.push(Line::without_source(function));
        }
        outside_stubs.push(location);
    }
    outside_stubs
}
