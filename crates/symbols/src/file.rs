//! Names the frames of one file, from each source in turn. A source is read only if frames are left
//! for it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use unspool_elf::go::{self, FunctionTable};
use unspool_elf::{Elf, VirtualAddress};
use unspool_profile::{Frame, Line};

use crate::bounds::Bounds;
use crate::dwarf;
use crate::locate::{Files, Locator};
use crate::notes::Notes;
use crate::plt::Stubs;
use crate::symtab::Symbols;

pub(crate) fn name(mut files: Files, mut frames: Vec<&mut Frame>, locator: &Locator) {
    let go_table = files
        .binary
        .as_ref()
        .and_then(|binary| read_go_table(binary, &files.path, locator.notes));
    if let (Some(binary), Some(table)) = (&files.binary, &go_table) {
        name_go(binary, table, &mut frames);
    }
    frames.retain(|frame| frame.lines.is_empty());
    if frames.is_empty() {
        return;
    }
    locator.find_debug_file(&mut files);
    let mut bounds = Bounds::new(
        files.binary.as_ref(),
        files.debug.as_ref().map(|(_, debug)| debug),
    );
    name_functions(&files, &mut bounds, &mut frames, locator.notes);
    if let Some((path, file)) = files.with_dwarf().filter(|_| !locator.options.skips_dwarf) {
        contain_panic(path, locator.notes, || {
            dwarf::add_lines(path, file, &files, &mut frames, locator)
        });
    }
    frames.retain(|frame| frame.lines.is_empty());
    if let Some(table) = &go_table {
        name_go_without_lines(table, &mut frames);
    }
    for frame in frames.into_iter().filter(|frame| frame.lines.is_empty()) {
        bounds.find_start(frame);
    }
}

/// Names nothing, but tells each frame where its function starts.
pub(crate) fn find_starts(binary: &Elf, path: &Path, frames: Vec<&mut Frame>, notes: &Notes) {
    // The table serves the walk too, so its note cannot wait until the frames are named.
    read_go_table(binary, path, notes);
    let mut bounds = Bounds::new(Some(binary), None);
    for frame in frames {
        bounds.find_start(frame);
    }
}

/// Runs `read`, so that a parser that trips over a damaged file costs only what it had yet to find.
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

/// Go's own table comes first because it survives stripping, so that every build of a program reads
/// the same.
fn name_go(binary: &Elf, table: &FunctionTable, frames: &mut [&mut Frame]) {
    for frame in frames {
        let address = VirtualAddress(frame.address);
        let found = table
            .find(address)
            .map(|function| function.frames(binary, address))
            .unwrap_or_default();
        // Padding has no lines, and neither has the C code that Go's linker places among its own.
        if found
            .iter()
            .all(|found| found.line.is_some() && !found.function.is_empty())
        {
            frame.lines.extend(found.into_iter().map(|found| Line {
                function: found.function.to_owned(),
                file: found.file.map(str::to_owned),
                line: found.line,
            }));
        }
    }
}

/// Inlined code whose tree could not be read still lies in a function that the table names.
fn name_go_without_lines(table: &FunctionTable, frames: &mut [&mut Frame]) {
    for frame in frames {
        let Some(function) = table.find(VirtualAddress(frame.address)) else {
            continue;
        };
        let is_own_code = function
            .frame_sizes()
            .any(|(addresses, _)| addresses.contains(&frame.address));
        if is_own_code && !function.name().is_empty() {
            frame.lines.push(Line {
                function: function.name().to_owned(),
                ..Line::default()
            });
        }
    }
}

/// Gives each frame its outermost function, and takes those in PLT stubs off the list: no source
/// line is theirs.
fn name_functions(files: &Files, bounds: &mut Bounds, frames: &mut Vec<&mut Frame>, notes: &Notes) {
    let mut symbols = Symbols::read(files, notes);
    let mut stubs = files.binary.as_ref().map(Stubs::new);
    frames.retain_mut(|frame| {
        let address = VirtualAddress(frame.address);
        let stub = stubs
            .as_mut()
            .and_then(|stubs| stubs.name(address, &symbols));
        let is_stub = stub.is_some();
        let function = stub.or_else(|| symbols.name(frame, bounds));
        frame.lines.extend(function.map(|function| Line {
            function,
            ..Line::default()
        }));
        !is_stub
    });
}
