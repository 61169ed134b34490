//! Keeps a file's bytes within reach, with a bounded number of descriptors.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::resource::{Resource, getrlimit};
use unspool_elf::{FileOffset, Source};
use unspool_linux::file_status::FileStatus;
use unspool_linux::page_cache;

/// Past this many open files, one that can be found again by its path is closed.
const USUAL_OPEN_FILES: usize = 512;

/// A file written this recently may well be written again while we record, so a small one is copied
/// to memory.
const FRESH: Duration = Duration::from_secs(3600);
const MAX_SNAPSHOT_BYTES: u64 = 1 << 20;

/// What changes when a file is replaced or rewritten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version {
    device: u64,
    inode: u64,
    size: u64,
    /// Seconds since 1970, and nanoseconds.
    modified: (i64, i64),
}

impl From<Metadata> for Version {
    fn from(file: Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
        }
    }
}

impl From<FileStatus> for Version {
    fn from(file: FileStatus) -> Self {
        Self {
            device: file.device,
            inode: file.inode,
            size: file.size,
            modified: file.modified,
        }
    }
}

/// The way to a file's bytes. Dropping the last clone closes the file, which can wait for its file
/// system.
#[derive(Clone)]
pub(super) enum Content {
    Stored(Stored),
    Memory(Source),
    /// The file could not be opened, for this reason.
    Lost(Arc<str>),
}

/// One version of a file, or of a member of an archive.
#[derive(Clone)]
pub(super) struct Stored {
    path: Arc<Path>,
    version: Version,
    /// The whole file, or the member.
    offsets: Range<u64>,
    /// Without it, the file is opened by its path.
    descriptor: Option<Descriptor>,
    snapshot: Option<Source>,
}

#[derive(Clone)]
struct Descriptor {
    file: Arc<File>,
    _permit: Arc<Permit>,
}

impl Stored {
    fn open(&self) -> io::Result<Source> {
        if let Some(snapshot) = &self.snapshot {
            return Ok(snapshot.clone());
        }
        let file = match &self.descriptor {
            Some(descriptor) => descriptor.file.clone(),
            None => Source::open_regular(&self.path)?.into(),
        };
        if Version::from(file.metadata()?) != self.version {
            return Err(io::Error::other("it was changed during the recording"));
        }
        Ok(Source::with_size(self.version.size, file).part(self.offsets.clone()))
    }

    /// What the kernel last knew of the open file. This asks nothing of a disk or a server.
    fn cached_status(&self) -> Option<FileStatus> {
        FileStatus::of(&self.descriptor.as_ref()?.file).ok()
    }
}

/// These may wait for a file system.
impl Content {
    pub(super) fn open(&self) -> io::Result<Source> {
        match self {
            Self::Stored(stored) => stored.open(),
            Self::Memory(source) => Ok(source.clone()),
            Self::Lost(cause) => Err(io::Error::other(cause.to_string())),
        }
    }

    /// Whether a new mapping of the same inode has these bytes.
    pub(super) fn is_current(&self) -> bool {
        let Self::Stored(stored) = self else {
            return false;
        };
        let now = match &stored.descriptor {
            Some(descriptor) => descriptor.file.metadata(),
            None => stored.path.metadata(),
        };
        now.is_ok_and(|now| stored.version == now.into())
    }

    /// Whether opening its path would give these bytes.
    pub(super) fn is_at_its_path(&self) -> bool {
        let Self::Stored(stored) = self else {
            return false;
        };
        stored
            .path
            .metadata()
            .is_ok_and(|now| stored.version == now.into())
    }
}

/// These never wait.
impl Content {
    pub(super) fn version(&self) -> Option<Version> {
        match self {
            Self::Stored(stored) => Some(stored.version),
            Self::Memory(_) | Self::Lost(_) => None,
        }
    }

    /// Like [`Content::is_current`], but false where only the file system could tell. The kernel's
    /// cached status will do: a process that opens a file to map it brings that up to date.
    pub(super) fn is_surely_current(&self) -> bool {
        let Self::Stored(stored) = self else {
            return false;
        };
        stored
            .cached_status()
            .is_some_and(|now| stored.version == now.into())
    }

    /// Fills `bytes` from `offset`, if they are in memory. The file may have been rewritten since it
    /// was mapped.
    pub(super) fn read_at_once(&self, offset: FileOffset, bytes: &mut [u8]) -> bool {
        match self {
            Self::Memory(source)
            | Self::Stored(Stored {
                snapshot: Some(source),
                ..
            }) => source.read_into(offset, bytes).is_ok(),
            Self::Stored(Stored {
                descriptor: Some(descriptor),
                offsets,
                ..
            }) => {
                let start = offsets.start.saturating_add(offset.0);
                start.saturating_add(bytes.len() as u64) <= offsets.end
                    && page_cache::read(&descriptor.file, start, bytes)
            }
            Self::Stored(_) | Self::Lost(_) => false,
        }
    }

    /// Whether it is known that no process can map these bytes again.
    pub(super) fn is_surely_gone(&self) -> bool {
        let Self::Stored(stored) = self else {
            return true;
        };
        stored
            .cached_status()
            .is_some_and(|now| now.links == 0 || stored.version != now.into())
    }

    /// The member at these offsets of the file.
    pub(super) fn member(&self, offsets: Range<u64>) -> Self {
        match self {
            Self::Stored(stored) => Self::Stored(Stored {
                offsets,
                snapshot: None,
                ..stored.clone()
            }),
            Self::Memory(source) => Self::Memory(source.part(offsets)),
            Self::Lost(_) => self.clone(),
        }
    }

    /// The same bytes, read from now on through the descriptor of `other`, which is of the same
    /// version.
    pub(super) fn through(&self, other: &Self) -> Self {
        let mut content = self.clone();
        if let (Self::Stored(ours), Self::Stored(theirs)) = (&mut content, other) {
            ours.descriptor.clone_from(&theirs.descriptor);
        }
        content
    }

    /// The same bytes, read from now on by their path.
    pub(super) fn closed(&self) -> Self {
        let mut content = self.clone();
        if let Self::Stored(stored) = &mut content {
            stored.descriptor = None;
        }
        content
    }

    /// The size of the file, if it is worth copying to memory and has not been.
    pub(super) fn size_for_snapshot(&self) -> Option<u64> {
        let Self::Stored(stored) = self else {
            return None;
        };
        if stored.descriptor.is_none() || stored.snapshot.is_some() {
            return None;
        }
        let (seconds, _) = stored.version.modified;
        let modified = UNIX_EPOCH.checked_add(Duration::from_secs(seconds.try_into().ok()?))?;
        let age = SystemTime::now()
            .duration_since(modified)
            .unwrap_or_default();
        let size = stored.offsets.end - stored.offsets.start;
        (age < FRESH && size <= MAX_SNAPSHOT_BYTES).then_some(size)
    }

    pub(super) fn set_snapshot(&mut self, bytes: Source) {
        if let Self::Stored(stored) = self {
            stored.snapshot = Some(bytes);
        }
    }
}

/// Leave to keep something open. It is given back by dropping it.
pub(super) struct Permit {
    _counted: Arc<()>,
}

/// Counts the descriptors that are kept.
pub(super) struct Descriptors {
    /// Each open file's permit holds a clone.
    files: Arc<()>,
    /// So does the permit of each pair of a debug file and a root directory.
    foreign: Arc<()>,
    usual: usize,
    most: usize,
}

impl Descriptors {
    pub(super) fn new() -> Self {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft as usize);
        Self {
            files: Arc::new(()),
            foreign: Arc::new(()),
            usual: USUAL_OPEN_FILES.min(limit / 4),
            most: limit / 2,
        }
    }

    /// Keeps `file` open, unless descriptors are scarce and its path will do. This may wait for a
    /// file system.
    pub(super) fn keep(&self, file: File, path: &Path) -> io::Result<Content> {
        let version = Version::from(file.metadata()?);
        let stored = Stored {
            path: path.into(),
            version,
            offsets: 0..version.size,
            descriptor: None,
            snapshot: None,
        };
        let open = Arc::strong_count(&self.files);
        let by_path = Content::Stored(stored.clone());
        if open > self.usual && by_path.is_at_its_path() {
            return Ok(by_path);
        }
        if open > self.most {
            return Err(io::Error::other(
                "too many files are open; raise `ulimit -n`",
            ));
        }
        let permit = Permit {
            _counted: self.files.clone(),
        };
        let descriptor = Descriptor {
            file: file.into(),
            _permit: permit.into(),
        };
        Ok(Content::Stored(Stored {
            descriptor: Some(descriptor),
            ..stored
        }))
    }

    /// Leave for one more file in a container to keep its debug file and root directory open.
    pub(super) fn allow_foreign(&self) -> Option<Permit> {
        if 2 * Arc::strong_count(&self.foreign) > self.usual {
            return None;
        }
        Some(Permit {
            _counted: self.foreign.clone(),
        })
    }
}
