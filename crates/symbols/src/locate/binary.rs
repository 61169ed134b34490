//! Finds a recorded binary again, perhaps on another machine.

use std::path::{Path, PathBuf};

use unspool_elf::{BuildId, Elf, Error, Reach, Source, find_member};

use super::files::{Files, has_dwarf};
use super::locator::{Locator, is_absent, lazily};
use crate::request::CodeSegment;

/// How a file differs from the one that was recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mismatch {
    BuildId,
    Damaged,
    Code,
}

impl Mismatch {
    fn find(file: &Elf, id: Option<&BuildId>, code_hash: Option<u64>) -> Option<Self> {
        if file.build_id() != id {
            return Some(Self::BuildId);
        }
        let recorded = code_hash?;
        match file.code_hash() {
            Ok(own) if own == recorded => None,
            Ok(_) => Some(Self::Code),
            Err(_) => Some(Self::Damaged),
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::BuildId => "its build id differs",
            Self::Damaged => "it is damaged",
            Self::Code => "its code differs",
        }
    }
}

impl Locator<'_> {
    /// The binary that has `segment`, or failing that its debug file. What is missing or does not
    /// match is noted.
    pub(crate) fn search(&self, segment: &CodeSegment) -> Option<Files> {
        let id = segment.build_id.as_deref().and_then(BuildId::from_hex);
        if id.is_none() && segment.code_hash.is_none() {
            let problem = "not named: the profile has no build id or code hash to know it by";
            self.notes.add(&segment.path, problem);
            return None;
        }
        let mut files = self.nothing_yet(Path::new(&segment.path));

        let mut binary = None;
        let mut is_id_shared = false;
        for (path, file) in self.candidate_binaries(&files, segment, id.as_ref()) {
            let Some(mismatch) = Mismatch::find(&file, id.as_ref(), segment.code_hash) else {
                binary = Some((path, file));
                break;
            };
            if mismatch == Mismatch::Code {
                is_id_shared = true;
            }
            // Without a build id, many unrelated files are tried. Only one with the recorded
            // file's name is worth a note.
            if id.is_some() || path.file_name() == files.path.file_name() {
                let problem = format!("does not match the recorded file: {}", mismatch.describe());
                self.notes.add(path.display(), problem);
            }
        }
        if let Some((path, file)) = binary {
            files.binary = Some(file);
            if path != files.path {
                files.copy = Some(path);
            }
            return Some(files);
        }

        // A debug file has no code to check. If another build has this build id too, nothing shows
        // which of them a debug file is for.
        if let Some(id) = &id
            && !is_id_shared
        {
            files.debug = self.debug_file_alone(&files, id);
        }
        let with_id = id
            .map(|id| format!(" with build id {id}"))
            .unwrap_or_default();
        if files.debug.is_none() {
            let remedy = "give the folder of a copy with --debug-dir";
            let problem = format!("not named: no file{with_id} matches; {remedy}");
            self.notes.add(&segment.path, problem);
            return None;
        }
        let problem = format!("only the debug file{with_id} was found, so PLT stubs are not named");
        self.notes.add(&segment.path, problem);
        Some(files)
    }

    /// What a server has for a segment whose binary is out of reach.
    pub(crate) fn downloaded_debug_file_alone(&self, segment: &CodeSegment) -> Option<Files> {
        let id = BuildId::from_hex(segment.build_id.as_deref()?)?;
        let mut files = self.nothing_yet(Path::new(&segment.path));
        files.debug = Some(self.download_debug_file(&id)?);
        Some(files)
    }

    /// The files with code that may be the recorded one, the cheapest to find first.
    fn candidate_binaries(
        &self,
        files: &Files,
        segment: &CodeSegment,
        id: Option<&BuildId>,
    ) -> impl Iterator<Item = (PathBuf, Elf)> {
        let scanned = lazily(move || match id {
            Some(id) => self.index().with_build_id(id),
            None => self.index().with_segment(&segment.addresses),
        });
        let paths = self.likely_paths(files, id).into_iter().chain(scanned);
        let local = paths.filter_map(|path| self.open_candidate(path, segment));
        let remote = lazily(move || self.download_binary(id?));
        local.chain(remote).filter(|(_, file)| file.has_code())
    }

    /// The places that can be tried without scanning a folder.
    fn likely_paths(&self, files: &Files, id: Option<&BuildId>) -> Vec<PathBuf> {
        let mut paths = vec![files.path.clone()];
        let relative = files.path.strip_prefix("/").unwrap_or(&files.path);
        for folder in &self.options.debug_folders {
            paths.push(folder.join(relative));
        }
        // The recorded file may be an archive, which the index of ELF files would not have.
        for folder in &self.options.debug_folders {
            if let Some(archive) = archive_in(folder, &files.path) {
                paths.push(archive);
            }
        }
        if let Some(id) = id {
            paths.extend(files.search.build_id_paths(id, ""));
            // These folders hold unstripped binaries under the names of debug files too.
            paths.extend(files.search.build_id_paths(id, ".debug"));
        }
        paths
    }

    fn open_candidate(&self, path: PathBuf, segment: &CodeSegment) -> Option<(PathBuf, Elf)> {
        match open_file_or_member(&path, segment) {
            Ok(file) => Some((path, file)),
            Err(error) if is_absent(&error) => None,
            Err(error) => {
                self.notes.add(path.display(), error);
                None
            }
        }
    }

    /// A debug file with this build id: the first with DWARF, or else the first with symbols.
    fn debug_file_alone(&self, files: &Files, id: &BuildId) -> Option<(PathBuf, Elf)> {
        let stated = files.search.build_id_paths(id, ".debug");
        let paths = stated
            .into_iter()
            .chain(lazily(|| self.index().with_build_id(id)));
        let local = paths.filter_map(|path| Elf::open(&path).ok().map(|file| (path, file)));
        let mut symbols_only = None;
        for (path, file) in local.chain(lazily(|| self.download_debug_file(id))) {
            // A file with code has been tried as the binary already, and did not match.
            if file.build_id() != Some(id) || file.has_code() {
                continue;
            }
            if has_dwarf(&file) {
                return Some((path, file));
            }
            symbols_only.get_or_insert((path, file));
        }
        symbols_only
    }
}

/// The file in `folder` with the name of `recorded`, unless that is an ELF file.
fn archive_in(folder: &Path, recorded: &Path) -> Option<PathBuf> {
    let path = folder.join(recorded.file_name()?);
    match Elf::open(&path) {
        Err(Error::NotElf) => Some(path),
        _ => None,
    }
}

/// The member of the file at `path` that has its code where `segment` had, or else the file itself.
fn open_file_or_member(path: &Path, segment: &CodeSegment) -> unspool_elf::Result<Elf> {
    let file = Source::open(path)?;
    let start = segment.file_offset.0;
    let length = segment
        .addresses
        .end
        .saturating_sub(segment.addresses.start);
    match find_member(&file, start..start.saturating_add(length), Reach::Far) {
        Some(member) => Elf::parse(file.part(member)),
        None => Elf::parse(file),
    }
}
