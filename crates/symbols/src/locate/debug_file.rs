//! Finds a binary's debug file, and says why if it names one that is not to be had.

use std::path::{Path, PathBuf};

use unspool_elf::Elf;

use super::files::{Files, has_dwarf};
use super::locator::{Locator, is_absent, lazily};

/// Where a distribution installs its packages.
const PACKAGED: [&str; 6] = ["/usr", "/lib", "/lib32", "/lib64", "/bin", "/sbin"];

/// A file that may be a binary's debug file.
struct Candidate {
    path: PathBuf,
    file: unspool_elf::Result<Elf>,
    /// The binary's link or build id led to it, so it is worth a note if it is of no use.
    is_expected: bool,
}

enum Verdict {
    Matches(Elf),
    /// It is not there, or has nothing that the binary lacks.
    Useless,
    /// With the reason, as in "is damaged".
    Refused(String),
}

impl Locator<'_> {
    /// Looks for DWARF if `files` has none yet, and settles for a symbol table.
    pub(crate) fn find_debug_file(&self, files: &mut Files) {
        let Some(binary) = &files.binary else {
            return;
        };
        if files.with_dwarf().is_some() {
            return;
        }

        let mut best = files.debug.take();
        let mut first_refusal = None;
        for candidate in self.candidate_debug_files(files, binary) {
            let path = candidate.path;
            match judge(candidate.file, binary) {
                Verdict::Matches(file) if has_dwarf(&file) => {
                    best = Some((path, file));
                    break;
                }
                Verdict::Matches(file) => {
                    best.get_or_insert((path, file));
                }
                Verdict::Refused(reason) if candidate.is_expected => {
                    let problem = format!("its debug file {} {reason}", path.display());
                    first_refusal.get_or_insert(problem);
                }
                Verdict::Refused(_) | Verdict::Useless => {}
            }
        }

        if best.is_none() {
            if let Some(problem) = first_refusal {
                self.notes.add(files.path.display(), problem);
            } else if let Some((name, _)) = binary.debug_link() {
                self.note_missing(&files.path, &name);
            }
        }
        files.debug = best;
    }

    /// In order: where the binary says, in the debug folders, and on a server.
    fn candidate_debug_files(
        &self,
        files: &Files,
        binary: &Elf,
    ) -> impl Iterator<Item = Candidate> {
        let places = std::iter::once(&files.path).chain(&files.copy);
        let stated = places
            .flat_map(|place| files.search.candidates(binary, place))
            .map(|path| Candidate {
                file: Elf::open(&path),
                path,
                is_expected: true,
            });
        let scanned = lazily(|| self.scanned_debug_files(binary)).map(|path| Candidate {
            file: Elf::open(&path),
            path,
            is_expected: binary.build_id().is_some(),
        });
        let remote =
            lazily(|| self.download_debug_file(binary.build_id()?)).map(|(path, file)| Candidate {
                file: Ok(file),
                path,
                is_expected: true,
            });
        stated.chain(scanned).chain(remote)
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
        let is_packaged = PACKAGED.iter().any(|folder| path.starts_with(folder));
        if is_packaged && !path.starts_with("/usr/local") {
            let name = path.file_name().unwrap_or_default();
            self.notes.add_missing_debug_package(name.display());
        } else {
            self.notes.add_missing_debug_file(link.display());
        }
    }
}

fn judge(file: unspool_elf::Result<Elf>, binary: &Elf) -> Verdict {
    let file = match file {
        Ok(file) => file,
        Err(error) if is_absent(&error) => return Verdict::Useless,
        Err(error) => return Verdict::Refused(format!("cannot be read: {error}")),
    };
    if file.sections().is_empty() && !binary.sections().is_empty() {
        Verdict::Refused("is damaged".into())
    } else if !file.adds_to(binary) {
        Verdict::Useless
    } else if binary.is_described_by(&file) {
        Verdict::Matches(file)
    } else {
        Verdict::Refused("does not match".into())
    }
}
