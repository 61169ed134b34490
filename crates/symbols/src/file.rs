//! Names the frames of one file, from each source in turn. A source is read only if frames are left for it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use unspool_elf::go::FunctionTable;
use unspool_elf::{Elf, VirtualAddress};
use unspool_profile::{Frame, Line};

use crate::dwarf;
use crate::locate::{Files, Locator};
use crate::notes::Notes;
use crate::plt::Stubs;
use crate::symtab::Symbols;

pub(crate) fn name(mut files: Files, mut frames: Vec<&mut Frame>, locator: &Locator) {
    if let Some(binary) = &files.binary {
        name_go(binary, &mut frames);
    }
    frames.retain(|frame| frame.lines.is_empty());
    if frames.is_empty() {
        return;
    }
    locator.find_debug_file(&mut files);
    name_functions(&files, &mut frames, locator.notes);
    if let Some((path, file)) = files.with_dwarf().filter(|_| !locator.options.skips_dwarf) {
        contain_panic(path, locator.notes, || dwarf::add_lines(path, file, &files, &mut frames, locator));
    }
}

/// Runs `read`, so that a parser that trips over a damaged file costs only what it had yet to find.
pub(crate) fn contain_panic(path: &Path, notes: &Notes, read: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(read)).is_err() {
        notes.add(path.display(), "an internal error stopped its reading; some names are missing");
    }
}

/// Go's own table comes first because it survives stripping, so that every build of a program reads the same.
fn name_go(binary: &Elf, frames: &mut [&mut Frame]) {
    let Some(table) = FunctionTable::read(binary) else { return };
    for frame in frames {
        let address = VirtualAddress(frame.address);
        let found = table.find(address).map(|function| function.frames(binary, address)).unwrap_or_default();
        // Padding has no lines, and neither has the C code that Go's linker places among its own.
        if found.iter().all(|found| found.line.is_some() && !found.function.is_empty()) {
            frame.lines.extend(found.into_iter().map(|found| Line {
                function: found.function.to_owned(),
                file: found.file.map(str::to_owned),
                line: found.line,
            }));
        }
    }
}

/// Gives each frame its outermost function, and takes those in PLT stubs off the list: no source line is theirs.
fn name_functions(files: &Files, frames: &mut Vec<&mut Frame>, notes: &Notes) {
    let mut symbols = Symbols::read(files, notes);
    let mut stubs = files.binary.as_ref().map(Stubs::new);
    frames.retain_mut(|frame| {
        let address = VirtualAddress(frame.address);
        let stub = stubs.as_mut().and_then(|stubs| stubs.name(address, &symbols));
        let is_stub = stub.is_some();
        let function = stub.or_else(|| symbols.name(address));
        frame.lines.extend(function.map(|function| Line { function, ..Line::default() }));
        !is_stub
    });
}
