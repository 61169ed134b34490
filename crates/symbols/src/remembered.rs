//! What is kept of a file that must be closed before the recording ends, so that its file system
//! can be unmounted. The file may be out of reach when its addresses are named.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use unspool_elf::{Elf, FileOffset, Segment};

use crate::binary::Binary;
use crate::locate::Locator;
use crate::notes::{Note, Notes};
use crate::options::Options;
use crate::request::Location;
use crate::{file, workers};

/// How much is looked up about an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Only where its function starts.
    Starts,
    /// Its function.
    Functions,
    /// Its function, line and inlined calls.
    Lines,
}

/// All that a profile needs of one file. The default is that of a file which is not ELF.
#[derive(Clone, Debug, Default)]
pub struct Remembered {
    /// Its `PT_LOAD` headers.
    pub segments: Vec<Segment>,
    /// Its build id in hexadecimal.
    pub build_id: Option<String>,
    /// See [`Elf::code_hash`].
    pub code_hash: Option<u64>,
    /// By address.
    locations: FxHashMap<u64, Location>,
    /// Whether a debuginfod server could add to the names.
    pub(crate) lacks_dwarf: bool,
    pub(crate) notes: BTreeSet<Note>,
}

impl Remembered {
    /// It has no names yet.
    pub fn new(file: &Elf) -> Self {
        Self {
            segments: file.loads().copied().collect(),
            build_id: file.build_id().map(ToString::to_string),
            code_hash: file.code_hash().ok(),
            ..Self::default()
        }
    }

    /// Names the code at `offsets` of `binary`, which its process knew as `path`. No server is
    /// asked, since the file is held open meanwhile.
    pub fn learn(
        &mut self,
        binary: Binary,
        path: &Path,
        offsets: &[FileOffset],
        detail: Detail,
        folders: &[PathBuf],
    ) {
        let mut locations: Vec<Location> = offsets
            .iter()
            .filter_map(|&offset| binary.elf.address_of(offset))
            .map(Location::new)
            .collect();
        let options = Options {
            debug_folders: folders.into(),
            skips_dwarf: detail != Detail::Lines,
            ..Options::default()
        };
        if !locations.is_empty() {
            let notes = Notes::default();
            let locator = Locator::new(&options, &notes);
            let job = locations.iter_mut().collect();
            let work = |job| look_up(&binary, path, job, detail, &locator);
            // A worker has the deep stack that reading DWARF needs.
            workers::run_each(vec![job], work, |_, _| {});
            drop(locator);
            self.notes.extend(notes.finish());
        }

        for location in locations {
            self.locations.insert(location.address.0, location);
        }
        let mut lines = self.locations.values().flat_map(|location| &location.lines);
        self.lacks_dwarf = detail != Detail::Starts && !lines.any(|line| line.line.is_some());
    }

    /// Gives `location` what was learnt about its address.
    pub(crate) fn recall(&self, location: &mut Location) {
        if let Some(known) = self.locations.get(&location.address.0) {
            location.clone_from(known);
        }
    }
}

fn look_up(
    binary: &Binary,
    path: &Path,
    locations: Vec<&mut Location>,
    detail: Detail,
    locator: &Locator,
) {
    workers::contain_panic(path, locator.notes, || match detail {
        Detail::Starts => file::find_starts(&binary.elf, path, locations, locator.notes),
        Detail::Functions | Detail::Lines => {
            file::name(locator.adopt(path, binary), locations, locator);
        }
    });
}
