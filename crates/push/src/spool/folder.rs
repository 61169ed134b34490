//! The spool's folder, which one agent at a time has locked, and the writing of its files.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::file_name::FileName;

/// A file has this suffix while it is being written.
const UNFINISHED: &str = ".unfinished";

pub(super) struct LockedFolder {
    path: PathBuf,
    _lock: File,
}

/// A batch that is in the folder.
pub(super) struct BatchFile {
    pub(super) name: FileName,
    pub(super) path: PathBuf,
    pub(super) length: u64,
}

impl LockedFolder {
    /// Locks the folder, after making it for its owner alone if it does not exist.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let lock = File::open(path)?;
        if lock.try_lock().is_err() {
            return Err(io::Error::other("another agent is using it"));
        }
        Ok(Self {
            path: path.into(),
            _lock: lock,
        })
    }

    /// The batches of every version. What a killed agent has left half written is deleted.
    pub(super) fn list(&self) -> io::Result<Vec<BatchFile>> {
        let mut batches = Vec::new();
        for file in fs::read_dir(&self.path)? {
            let file = file?;
            let name = file.file_name().to_string_lossy().into_owned();
            if name.ends_with(UNFINISHED) {
                fs::remove_file(file.path())?;
                continue;
            }
            let Some(name) = FileName::parse(&name) else {
                continue;
            };
            let metadata = file.metadata()?;
            if metadata.is_file() {
                batches.push(BatchFile {
                    name,
                    path: file.path(),
                    length: metadata.len(),
                });
            }
        }
        Ok(batches)
    }

    /// Makes a file, which gets its name only once it is whole.
    pub(super) fn write_new(&self, name: &FileName, bytes: &[u8]) -> io::Result<PathBuf> {
        let mut file = tempfile::Builder::new()
            .suffix(UNFINISHED)
            .tempfile_in(&self.path)?;
        file.write_all(bytes)?;
        let path = self.path.join(name.to_string());
        file.persist(&path)?;
        Ok(path)
    }
}

/// Adds all of the bytes to a file, or none.
pub(super) fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().append(true).open(path)?;
    let length = file.metadata()?.len();
    let result = file.write_all(bytes);
    if result.is_err() {
        let _ = file.set_len(length);
    }
    result
}
