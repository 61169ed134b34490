//! An executable or library that is already open, and so needs no search.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use unspool_elf::Elf;

/// A file that the recorder holds open. It may be deleted, a memfd, the vDSO, or inside a
/// container.
#[derive(Clone, Debug)]
pub struct Binary {
    /// The file.
    pub elf: Elf,
    /// Its separate debug file, if that has been found already.
    pub debug: Option<(PathBuf, Elf)>,
    /// The root directory of its process, if that can still be reached.
    pub root: Option<PathBuf>,
    /// If `root` is a path under `/proc/self/fd`, that descriptor. It is kept open because its
    /// number could otherwise come to mean another folder.
    pub held_root: Option<Arc<File>>,
}

impl From<Elf> for Binary {
    /// A file under our own root directory.
    fn from(elf: Elf) -> Self {
        Self {
            elf,
            debug: None,
            root: None,
            held_root: None,
        }
    }
}
