//! Names every address of a file. It asks what names a profile's frames, at each address where the
//! answer can change, so a section cannot differ from that.

use std::path::Path;

use unspool_elf::{Elf, SegmentKind, VirtualAddress};

use super::encode::encode;
use super::paths;
use super::rows::Rows;
use crate::binary::Binary;
use crate::demangle::Spelling;
use crate::dwarf::Storage;
use crate::locate::{Files, Locator};
use crate::native::NativeNames;
use crate::notes::{Note, Notes};
use crate::options::Options;
use crate::request::Location;
use crate::workers;

/// So many addresses are named at a time, which bounds the memory for their strings.
const BATCH: usize = 4096;

/// The names of a file, in the form in which they are embedded.
pub struct Collected {
    /// The parts from [`Index`](unspool_elf::embedded::Part::Index) on.
    pub parts: [Vec<u8>; 4],
    /// Whether it had DWARF.
    pub has_lines: bool,
    /// The separate file that they came from, if they did.
    pub debug_file: Option<Elf>,
}

/// The names of `file`, which is at `path`. The error says why some of them could not be read.
pub fn collect_names(file: &Elf, path: &Path, options: &Options) -> Result<Collected, String> {
    let notes = Notes::default();
    let locator = Locator::new(options, &notes);
    let mut files = locator.adopt(path, &Binary::from(file.clone()));
    locator.find_debug_file(&mut files);

    let mut parts = None;
    let has_symbols = [".symtab", ".gnu_debugdata"]
        .iter()
        .any(|name| file.section(name).is_some());
    if has_symbols || files.debug.is_some() || files.with_dwarf().is_some() {
        // A worker has the deep stack that reading DWARF needs.
        let work = |parts: &mut Option<_>| {
            workers::contain_panic(path, &notes, || *parts = name_all(file, &files, &locator));
        };
        workers::run_each(vec![&mut parts], work, |_, _| {});
    }
    drop(locator);
    let is_problem = |note: &Note| matches!(note, Note::Problem(_));
    if let Some(problem) = notes.finish().into_iter().find(is_problem) {
        return Err(problem.to_string());
    }
    Ok(Collected {
        parts: parts.ok_or(
            "it has neither DWARF nor symbols; give the folder of its debug file with --debug-dir",
        )?,
        has_lines: files.with_dwarf().is_some(),
        debug_file: files.debug.map(|(_, file)| file),
    })
}

fn name_all(file: &Elf, files: &Files, locator: &Locator) -> Option<[Vec<u8>; 4]> {
    let storage = Storage::new(files);
    let mut names = NativeNames::new(files, &storage, locator, Spelling::Shortest);
    let mut bounds = names.bounds();
    let code: Vec<_> = file
        .segments(SegmentKind::Code)
        .map(|segment| segment.addresses())
        .collect();
    let first = code.iter().map(|range| range.start).min()?;
    let last = code.iter().map(|range| range.end).max()?;
    if last - first > u32::MAX.into() {
        locator
            .notes
            .add(files.path.display(), "its code spans more than 4 GiB");
        return None;
    }
    bounds.retain(|address| code.iter().any(|range| range.contains(address)));
    bounds.extend(code.iter().flat_map(|range| [range.start, range.end]));
    bounds.sort_unstable();
    bounds.dedup();

    let mut rows = Rows::default();
    for batch in bounds.chunks(BATCH) {
        let mut locations: Vec<_> = batch
            .iter()
            .map(|&at| Location::new(VirtualAddress(at)))
            .collect();
        let is_code =
            |location: &&mut Location| code.iter().any(|range| range.contains(&location.address.0));
        names.name(&mut locations.iter_mut().filter(is_code).collect::<Vec<_>>());
        for location in locations {
            rows.push(location);
        }
    }
    names.note_missing();
    let root = names
        .unit_of_main(&bounds)
        .and_then(|unit| paths::root_of(&unit));
    let paths: Vec<_> = rows
        .files
        .iter()
        .map(|path| paths::relative(path, root.as_deref()))
        .collect();
    Some(encode(&rows, &paths))
}
