//! Finds a binary's debug file, and says why if it names one that is not to be had.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use unspool_elf::{Elf, Error};

use super::{Files, Locator, has_dwarf, later};

/// Where a distribution installs its packages.
const PACKAGED: [&str; 6] = ["/usr", "/lib", "/lib32", "/lib64", "/bin", "/sbin"];

impl Locator<'_> {
    /// Looks for DWARF if `files` has none yet, and settles for a symbol table.
    pub(crate) fn find_debug_file(&self, files: &mut Files) {
        let Some(binary) = files
            .binary
            .as_ref()
            .filter(|_| files.with_dwarf().is_none())
        else {
            return;
        };
        let mut refused = None;
        let mut check = |path: PathBuf, file: unspool_elf::Result<Elf>, is_stated: bool| {
            let problem = match file {
                Ok(file) if file.sections().is_empty() && !binary.sections().is_empty() => {
                    "is damaged".to_owned()
                }
                Ok(file) if !file.adds_to(binary) => return None,
                Ok(file) if binary.is_described_by(&file) => return Some((path, file)),
                Ok(_) => "does not match".to_owned(),
                Err(Error::Io(error))
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    return None;
                }
                Err(error) => format!("cannot be read: {error}"),
            };
            if is_stated {
                refused.get_or_insert(format!("its debug file {} {problem}", path.display()));
            }
            None
        };

        let places = std::iter::once(&files.path).chain(&files.copy);
        let stated = places
            .flat_map(|place| files.search.candidates(binary, place))
            .map(|path| (path, true));
        let scanned = later(|| self.scanned_debug_files(binary))
            .map(|path| (path, binary.build_id().is_some()));
        let local = stated
            .chain(scanned)
            .map(|(path, is_stated)| (Elf::open(&path), path, is_stated));
        let remote = later(|| self.download_debug_file(binary.build_id()?))
            .map(|(path, file)| (Ok(file), path, true));
        let mut best = files.debug.take();
        for found in local
            .chain(remote)
            .filter_map(|(file, path, is_stated)| check(path, file, is_stated))
        {
            if has_dwarf(&found.1) {
                best = Some(found);
                break;
            }
            best.get_or_insert(found);
        }

        match (&best, refused, binary.debug_link()) {
            (None, Some(problem), _) => self.notes.add(files.path.display(), problem),
            (None, None, Some((name, _))) => self.note_missing(&files.path, &name),
            _ => {}
        }
        files.debug = best;
    }

    fn scanned_debug_files(&self, binary: &Elf) -> Vec<PathBuf> {
        let Some(id) = binary.build_id() else {
            return self.index().with_entry_point(binary.entry());
        };
        let mut paths = self.index().with_build_id(id);
        // If builds share the id, the link's checksum tells their debug files apart.
        if paths.len() > 1 {
            paths.sort_by_cached_key(|path| {
                !Elf::open(path).is_ok_and(|file| !file.has_code() && binary.links_to(&file))
            });
        }
        paths
    }

    fn note_missing(&self, path: &Path, link: &Path) {
        if PACKAGED.iter().any(|folder| path.starts_with(folder)) && !path.starts_with("/usr/local")
        {
            self.notes
                .add_without_package(path.file_name().unwrap_or_default().display());
        } else {
            self.notes.add_missing_link(link.display());
        }
    }
}
