//! The store's folder, which one writer at a time has locked.

use std::fs::{DirBuilder, File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::connect::FILE;
use crate::error::{Error, Result};

/// Tells a file from another that has taken its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity {
    device: u64,
    inode: u64,
}

impl Identity {
    fn of(metadata: io::Result<Metadata>) -> Option<Self> {
        let metadata = metadata.ok()?;
        Some(Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        })
    }
}

pub(super) struct LockedFolder {
    pub(super) path: PathBuf,
    lock: File,
}

impl LockedFolder {
    /// Locks the folder, after making it for its owner alone if it does not exist.
    pub(super) fn open(path: &Path) -> Result<Self> {
        match DirBuilder::new().recursive(true).mode(0o700).create(path) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                return Err(io::Error::other("it is not a folder").into());
            }
            Err(error) => return Err(error.into()),
        }
        let lock = File::open(path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                path: path.into(),
                lock,
            }),
            Err(TryLockError::WouldBlock) => Err(Error::InUse),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// If the locked folder is no longer at its path, locks the one that is.
    pub(super) fn reopen_if_gone(&mut self) -> Result<()> {
        if Identity::of(self.lock.metadata()) != Identity::of(self.path.metadata()) {
            *self = Self::open(&self.path)?;
        }
        Ok(())
    }

    /// That of the file which is now at the store's path, if there is one.
    pub(super) fn identity_of_store(&self) -> Option<Identity> {
        Identity::of(self.path.join(FILE).metadata())
    }
}
