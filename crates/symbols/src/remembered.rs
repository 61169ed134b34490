//! What is kept of a file that must be closed before its frames are in a profile, and may then be
//! out of reach.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use unspool_elf::{Elf, FileOffset, Segment};
use unspool_profile::{Frame, Mapping, MappingId, Profile};

use crate::{Binary, Options, Origin, name_frames};

/// How much is looked up about a frame.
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
    frames: FxHashMap<u64, Frame>,
    /// Whether a debuginfod server could add to the names.
    pub(crate) lacks_dwarf: bool,
    pub(crate) notes: BTreeSet<String>,
}

impl Remembered {
    /// It has no frames yet.
    pub fn new(file: &Elf) -> Self {
        Self {
            segments: file.loads().copied().collect(),
            build_id: file.build_id().map(ToString::to_string),
            code_hash: file.code_hash().ok(),
            ..Self::default()
        }
    }

    /// Names the frames at `offsets` of `binary`, which its process knew as `path`. No server is
    /// asked, since the file is held open meanwhile.
    pub fn learn(
        &mut self,
        binary: Binary,
        path: &Path,
        offsets: &[FileOffset],
        detail: Detail,
        folders: &[PathBuf],
    ) {
        let addresses = offsets
            .iter()
            .filter_map(|&offset| binary.elf.address_of(offset));
        let mut profile = Profile {
            mappings: vec![Mapping {
                path: path.to_string_lossy().into_owned(),
                ..Mapping::default()
            }],
            frames: addresses
                .map(|address| Frame::new(MappingId(0), address.0, Vec::new()))
                .collect(),
            ..Profile::default()
        };
        let options = Options {
            debug_folders: folders.into(),
            skips_dwarf: detail != Detail::Lines,
            ..Options::default()
        };
        let origin = if detail == Detail::Starts {
            Origin::Deferred(binary.elf)
        } else {
            Origin::Open(binary)
        };
        self.notes.extend(name_frames(
            &mut profile,
            &options,
            |_| origin.clone(),
            |_, _| {},
        ));

        for frame in profile.frames {
            self.frames.insert(frame.address, frame);
        }
        let mut lines = self.frames.values().flat_map(|frame| &frame.lines);
        self.lacks_dwarf = detail != Detail::Starts && !lines.any(|line| line.line.is_some());
    }

    /// Gives `frame` what was learnt about its address.
    pub(crate) fn recall(&self, frame: &mut Frame) {
        if let Some(known) = self.frames.get(&frame.address) {
            frame.lines.clone_from(&known.lines);
            frame.function_offset = known.function_offset;
        }
    }
}
