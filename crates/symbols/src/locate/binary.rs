//! Finds a recorded binary again, perhaps on another machine.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use unspool_elf::{BuildId, Elf, Error, Reach, Source, find_member};
use unspool_profile::Mapping;

use super::debuginfod::Artifact;
use super::{Files, Locator, has_dwarf, later, under};

impl Locator<'_> {
    /// The binary of `mapping`, or failing that its debug file. What is missing or does not match
    /// is noted.
    pub(crate) fn search(&self, mapping: &Mapping) -> Option<Files> {
        let id = mapping.build_id.as_deref().and_then(BuildId::from_hex);
        if id.is_none() && mapping.code_hash.is_none() {
            self.notes.add(
                &mapping.path,
                "not named: the profile has no build id or code hash to know it by",
            );
            return None;
        }
        let mut files = self.nothing_yet(mapping, None);
        let mut id_is_shared = false;
        let found = self
            .binaries(&files, mapping, id.as_ref())
            .find(|(path, file)| {
                let difference = if file.build_id() != id.as_ref() {
                    "its build id differs"
                } else {
                    match mapping
                        .code_hash
                        .map(|hash| file.code_hash().map(|own| own == hash))
                    {
                        None | Some(Ok(true)) => return true,
                        Some(Err(_)) => "it is damaged",
                        Some(Ok(false)) => {
                            id_is_shared = true;
                            "its code differs"
                        }
                    }
                };
                // Among files without a build id, only a namesake was ever likely to be the one.
                if id.is_some() || path.file_name() == files.path.file_name() {
                    self.notes.add(
                        path.display(),
                        format_args!("does not match the recorded file: {difference}"),
                    );
                }
                false
            });
        if let Some((path, binary)) = found {
            return Some(Files {
                copy: (path != files.path).then_some(path),
                binary: Some(binary),
                ..files
            });
        }
        // A debug file has no code to check, so a build id that another build has too proves
        // nothing about it.
        files.debug = id
            .as_ref()
            .filter(|_| !id_is_shared)
            .and_then(|id| self.debug_file_alone(&files, id));
        let id = id
            .map(|id| format!(" with build id {id}"))
            .unwrap_or_default();
        let problem = match files.debug {
            Some(_) => format!("only the debug file{id} was found, so PLT stubs are not named"),
            None => format!(
                "not named: no file{id} matches; give the folder of a copy with --debug-dir"
            ),
        };
        self.notes.add(&mapping.path, problem);
        files.debug.is_some().then_some(files)
    }

    /// What a server has for a mapping whose binary is out of reach.
    pub(crate) fn downloaded_debug_file_alone(&self, mapping: &Mapping) -> Option<Files> {
        let id = BuildId::from_hex(mapping.build_id.as_deref()?)?;
        Some(Files {
            debug: Some(self.download_debug_file(&id)?),
            ..self.nothing_yet(mapping, None)
        })
    }

    fn binaries(
        &self,
        files: &Files,
        mapping: &Mapping,
        id: Option<&BuildId>,
    ) -> impl Iterator<Item = (PathBuf, Elf)> {
        let stated = std::iter::once(files.path.clone())
            .chain(
                self.options
                    .debug_folders
                    .iter()
                    .map(|folder| under(folder, &files.path)),
            )
            // The index holds only ELF files, and this may be an archive.
            .chain(
                self.options
                    .debug_folders
                    .iter()
                    .filter_map(|folder| archive_in(folder, &files.path)),
            )
            .chain(
                id.into_iter()
                    .flat_map(|id| files.search.build_id_paths(id, "")),
            )
            // These folders hold unstripped binaries under the names of debug files too.
            .chain(
                id.into_iter()
                    .flat_map(|id| files.search.build_id_paths(id, ".debug")),
            );
        let scanned = later(move || match id {
            Some(id) => self.index().with_build_id(id),
            None => self.index().with_segment(mapping.start..mapping.end),
        });
        let local = stated
            .chain(scanned)
            .filter_map(|path| match open_mapped(&path, mapping) {
                Ok(file) => Some((path, file)),
                Err(Error::Io(error))
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    None
                }
                Err(error) => {
                    self.notes.add(path.display(), error);
                    None
                }
            });
        local
            .chain(later(move || self.client.fetch(id?, Artifact::Executable)))
            .filter(|(_, file)| file.has_code())
    }

    fn debug_file_alone(&self, files: &Files, id: &BuildId) -> Option<(PathBuf, Elf)> {
        let paths = files
            .search
            .build_id_paths(id, ".debug")
            .into_iter()
            .chain(later(|| self.index().with_build_id(id)));
        let local = paths.filter_map(|path| Elf::open(&path).ok().map(|file| (path, file)));
        let candidates = local.chain(later(|| self.download_debug_file(id)));
        let mut symbols_only = None;
        // One that has code was judged as a binary, and refused.
        for (path, file) in
            candidates.filter(|(_, file)| file.build_id() == Some(id) && !file.has_code())
        {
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
    matches!(Elf::open(&path), Err(Error::NotElf)).then_some(path)
}

/// The member of the file at `path` that has its code where `mapping` had, or else the file itself.
fn open_mapped(path: &Path, mapping: &Mapping) -> unspool_elf::Result<Elf> {
    let file = Source::open(path)?;
    let mapped = mapping.file_offset
        ..mapping
            .file_offset
            .saturating_add(mapping.end.saturating_sub(mapping.start));
    match find_member(&file, mapped, Reach::Far) {
        Some(member) => Elf::parse(file.part(member)),
        None => Elf::parse(file),
    }
}
