//! Keeps a file's bytes within reach, with a bounded number of descriptors.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use unspool_elf::Source;

/// Past this many open files, one that can be found again by its path is closed.
const USUAL_OPEN_FILES: u64 = 512;

/// A file written this recently may well be written again while we record, so a small one is copied to memory.
const FRESH: Duration = Duration::from_secs(3600);
const MAX_SNAPSHOT_BYTES: u64 = 1 << 20;
const ALL_SNAPSHOT_BYTES: u64 = 8 << 20;

/// What changes when a file is replaced or rewritten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version {
    inode: (u64, u64),
    size: u64,
    modified: (i64, i64),
}

impl From<Metadata> for Version {
    fn from(file: Metadata) -> Self {
        Self { inode: (file.dev(), file.ino()), size: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

#[derive(Clone)]
pub(super) enum Content {
    Open { file: Arc<File>, version: Version, snapshot: Option<Source>, _counted: Arc<()> },
    Closed { path: PathBuf, version: Version },
    Memory(Source),
    Lost(String),
}

impl Content {
    pub(super) fn open(&self) -> io::Result<Source> {
        let (file, version) = match self {
            Self::Memory(source) | Self::Open { snapshot: Some(source), .. } => return Ok(source.clone()),
            Self::Open { file, version, .. } => (file.clone(), version),
            Self::Closed { path, version } => (Source::open_regular(path)?.into(), version),
            Self::Lost(cause) => return Err(io::Error::other(cause.clone())),
        };
        if Version::from(file.metadata()?) != *version {
            return Err(io::Error::other("it was changed during the recording"));
        }
        Ok(Source::with_size(version.size, file))
    }

    /// Whether a new mapping of the same inode has these bytes.
    pub(super) fn is_current(&self) -> bool {
        match self {
            Self::Open { file, version, .. } => file.metadata().is_ok_and(|now| *version == now.into()),
            Self::Closed { path, version } => path.metadata().is_ok_and(|now| *version == now.into()),
            Self::Memory(_) | Self::Lost(_) => false,
        }
    }

    pub(super) fn is_at(&self, path: &Path) -> bool {
        let (Self::Open { version, .. } | Self::Closed { version, .. }) = self else { return false };
        path.metadata().is_ok_and(|found| *version == found.into())
    }

    /// Whether it still has a name and these bytes.
    pub(super) fn can_be_mapped(&self) -> bool {
        let is_deleted = matches!(self, Self::Open { file, .. } if file.metadata().is_ok_and(|now| now.nlink() == 0));
        self.is_current() && !is_deleted
    }

    pub(super) fn replace_with_snapshot(&mut self, bytes: Source) {
        if let Self::Open { snapshot, .. } = self {
            *snapshot = Some(bytes);
        }
    }
}

pub(super) struct Descriptors {
    /// Each open file holds a clone.
    count: Arc<()>,
    usual: u64,
    most: u64,
    snapshot_bytes: u64,
    foreign: u64,
}

impl Descriptors {
    pub(super) fn new() -> Self {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        Self {
            count: Arc::new(()),
            usual: USUAL_OPEN_FILES.min(limit / 4),
            most: limit / 2,
            snapshot_bytes: 0,
            foreign: 0,
        }
    }

    pub(super) fn keep(&self, file: File, path: &Path) -> io::Result<Content> {
        let (version, open) = (Version::from(file.metadata()?), Arc::strong_count(&self.count) as u64);
        if open > self.usual && path.metadata().is_ok_and(|found| version == found.into()) {
            return Ok(Content::Closed { path: path.into(), version });
        }
        if open > self.most {
            return Err(io::Error::other("too many files are open; raise `ulimit -n`"));
        }
        Ok(Content::Open { file: file.into(), version, snapshot: None, _counted: self.count.clone() })
    }

    /// Whether one more file in a container may keep its debug file and root directory open.
    pub(super) fn allows_foreign(&mut self) -> bool {
        let has_room = self.foreign + 2 <= self.usual;
        self.foreign += 2 * u64::from(has_room);
        has_room
    }

    /// Takes back what a file was allowed.
    pub(super) fn release(&mut self, content: &Content, had_foreign: bool) {
        self.foreign -= 2 * u64::from(had_foreign);
        if let Content::Open { version, snapshot: Some(_), .. } = content {
            self.snapshot_bytes -= version.size;
        }
    }

    pub(super) fn wants_snapshot(&mut self, content: &Content) -> bool {
        let Content::Open { file, version, snapshot: None, .. } = content else { return false };
        let age = file.metadata().and_then(|file| file.modified()).map(|time| time.elapsed().unwrap_or_default());
        let wanted = age.is_ok_and(|age| age < FRESH)
            && version.size <= MAX_SNAPSHOT_BYTES.min(ALL_SNAPSHOT_BYTES - self.snapshot_bytes);
        self.snapshot_bytes += if wanted { version.size } else { 0 };
        wanted
    }
}
