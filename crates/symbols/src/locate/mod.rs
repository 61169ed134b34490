//! Finds binaries and debug files: where they say they are, in the user's folders, then on servers.

mod binary;
mod companions;
mod debug_file;
mod debuginfod;
mod folders;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use unspool_elf::{BuildId, DebugSearch, Elf};
use unspool_profile::Mapping;

use self::debuginfod::{Artifact, Client};
use self::folders::Index;
use crate::notes::Notes;
use crate::{Binary, Options};

/// What has been found for one recorded file: the binary, its debug file, or both.
pub(crate) struct Files {
    /// The path that its process knew.
    pub(crate) path: PathBuf,
    pub(crate) binary: Option<Elf>,
    pub(crate) debug: Option<(PathBuf, Elf)>,
    /// Where the binary was found, if that is elsewhere.
    copy: Option<PathBuf>,
    search: DebugSearch,
}

impl Files {
    /// The file that has DWARF.
    pub(crate) fn with_dwarf(&self) -> Option<(&Path, &Elf)> {
        let binary = self
            .binary
            .as_ref()
            .map(|binary| (self.copy.as_deref().unwrap_or(&self.path), binary));
        let debug = self
            .debug
            .as_ref()
            .map(|(path, debug)| (path.as_path(), debug));
        binary
            .into_iter()
            .chain(debug)
            .find(|(_, file)| has_dwarf(file))
    }
}

/// The search for all the files of one profile.
pub(crate) struct Locator<'a> {
    pub(crate) notes: &'a Notes,
    pub(crate) options: &'a Options,
    index: OnceLock<Index>,
    client: Client<'a>,
}

impl<'a> Locator<'a> {
    pub(crate) fn new(options: &'a Options, notes: &'a Notes) -> Self {
        Self {
            notes,
            options,
            index: OnceLock::new(),
            client: Client::new(options, notes),
        }
    }

    /// Starts from a file that is known to be the right one.
    pub(crate) fn adopt(&self, mapping: &Mapping, binary: Binary) -> Files {
        Files {
            binary: Some(binary.elf),
            debug: binary.debug,
            ..self.nothing_yet(mapping, binary.root)
        }
    }

    pub(crate) fn download_debug_file(&self, id: &BuildId) -> Option<(PathBuf, Elf)> {
        self.client.fetch(id, Artifact::DebugInfo)
    }

    fn nothing_yet(&self, mapping: &Mapping, root: Option<PathBuf>) -> Files {
        let search = DebugSearch {
            folders: self.options.debug_folders.clone(),
            root,
        };
        Files {
            path: mapping.path.clone().into(),
            binary: None,
            debug: None,
            copy: None,
            search,
        }
    }

    /// The folders are walked when a file is first not where it should be, and only then.
    fn index(&self) -> &Index {
        self.index
            .get_or_init(|| Index::scan(&self.options.debug_folders, self.notes))
    }
}

fn has_dwarf(file: &Elf) -> bool {
    file.section(".debug_info").is_some()
}

/// The items of `make`, which is called only if the search gets this far.
fn later<I: IntoIterator>(make: impl FnOnce() -> I) -> impl Iterator<Item = I::Item> {
    std::iter::once_with(make).flatten()
}

/// `path` as seen from outside `root`.
fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}
