//! What the searches for all files of one naming share: the index of the debug folders, and the
//! debuginfod client.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use unspool_elf::{BuildId, DebugSearch, Elf, Error};

use super::files::Files;
use super::folders::Index;
use super::remote::{Artifact, Remote};
use crate::binary::Binary;
use crate::notes::Notes;
use crate::options::Options;

pub(crate) struct Locator<'a> {
    pub(crate) notes: &'a Notes,
    pub(crate) options: &'a Options,
    index: OnceLock<Index>,
    remote: Option<Box<dyn Remote + 'a>>,
}

impl<'a> Locator<'a> {
    pub(crate) fn new(options: &'a Options, notes: &'a Notes) -> Self {
        Self {
            #[cfg(feature = "debuginfod")]
            remote: Some(Box::new(super::debuginfod::Client::new(options, notes))),
            ..Self::offline(options, notes)
        }
    }

    /// One that asks no server.
    pub(crate) fn offline(options: &'a Options, notes: &'a Notes) -> Self {
        Self {
            notes,
            options,
            index: OnceLock::new(),
            remote: None,
        }
    }

    /// Starts from a binary that is known to be the one that its process had at `path`.
    pub(crate) fn adopt(&self, path: &Path, binary: &Binary) -> Files {
        let mut files = self.nothing_yet(path);
        files.binary = Some(binary.elf.clone());
        files.debug.clone_from(&binary.debug);
        files.search.root.clone_from(&binary.root);
        files
    }

    pub(super) fn nothing_yet(&self, path: &Path) -> Files {
        Files {
            path: path.into(),
            binary: None,
            debug: None,
            copy: None,
            search: DebugSearch {
                folders: self.options.debug_folders.clone(),
                root: None,
            },
        }
    }

    pub(crate) fn download_debug_file(&self, id: &BuildId) -> Option<(PathBuf, Elf)> {
        self.remote.as_ref()?.fetch(id, Artifact::DebugInfo)
    }

    pub(super) fn download_binary(&self, id: &BuildId) -> Option<(PathBuf, Elf)> {
        self.remote.as_ref()?.fetch(id, Artifact::Executable)
    }

    /// The folders are walked when a file is first not where it should be, and only then.
    pub(super) fn index(&self) -> &Index {
        self.index
            .get_or_init(|| Index::scan(&self.options.debug_folders, self.notes))
    }
}

/// The items of `make`, which is called only if a search gets this far.
pub(super) fn lazily<I: IntoIterator>(make: impl FnOnce() -> I) -> impl Iterator<Item = I::Item> {
    std::iter::once_with(make).flatten()
}

/// Whether opening failed only because nothing is at the path, which is not worth a note.
pub(super) fn is_absent(error: &Error) -> bool {
    let Error::Io(error) = error else {
        return false;
    };
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
