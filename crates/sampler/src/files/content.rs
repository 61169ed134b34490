//! Keeps a file's bytes within reach, with a bounded number of descriptors.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use unspool_elf::Source;

/// Past this many open files, one that can be found again by its path is closed.
const USUAL_OPEN_FILES: u64 = 512;

/// A file written this recently may well be written again while we record, so a small one is copied
/// to memory.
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
        Self {
            inode: (file.dev(), file.ino()),
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
        }
    }
}

#[derive(Clone)]
pub(super) enum Content {
    Stored(Stored),
    Memory(Source),
    Lost(String),
}

/// One version of a file, or of a member of an archive.
#[derive(Clone)]
pub(super) struct Stored {
    path: PathBuf,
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
    _counted: Arc<()>,
}

impl Stored {
    fn length(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    fn metadata(&self) -> io::Result<Metadata> {
        match &self.descriptor {
            Some(descriptor) => descriptor.file.metadata(),
            None => self.path.metadata(),
        }
    }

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
}

impl Content {
    pub(super) fn open(&self) -> io::Result<Source> {
        match self {
            Self::Stored(stored) => stored.open(),
            Self::Memory(source) => Ok(source.clone()),
            Self::Lost(cause) => Err(io::Error::other(cause.clone())),
        }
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

    /// Whether `found` is the metadata of this very version.
    pub(super) fn matches(&self, found: io::Result<Metadata>) -> bool {
        let (Self::Stored(stored), Ok(found)) = (self, found) else {
            return false;
        };
        stored.version == found.into()
    }

    /// Whether a new mapping of the same inode has these bytes.
    pub(super) fn is_current(&self) -> bool {
        matches!(self, Self::Stored(stored) if self.matches(stored.metadata()))
    }

    /// Whether it still has a name and these bytes.
    pub(super) fn can_be_mapped(&self) -> bool {
        let Self::Stored(stored) = self else {
            return false;
        };
        stored
            .metadata()
            .is_ok_and(|now| now.nlink() > 0 && stored.version == now.into())
    }

    pub(super) fn set_snapshot(&mut self, bytes: Source) {
        if let Self::Stored(stored) = self {
            stored.snapshot = Some(bytes);
        }
    }

    pub(super) fn close(&mut self) {
        if let Self::Stored(stored) = self {
            stored.descriptor = None;
        }
    }
}

pub(super) struct Descriptors {
    /// Each open file holds a clone.
    count: Arc<()>,
    /// And each pair of a debug file and a root directory holds one of this.
    foreign: Arc<()>,
    usual: u64,
    most: u64,
    snapshot_bytes: u64,
}

impl Descriptors {
    pub(super) fn new() -> Self {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        Self {
            count: Arc::new(()),
            foreign: Arc::new(()),
            usual: USUAL_OPEN_FILES.min(limit / 4),
            most: limit / 2,
            snapshot_bytes: 0,
        }
    }

    pub(super) fn keep(&self, file: File, path: &Path) -> io::Result<Content> {
        let version = Version::from(file.metadata()?);
        let stored = Stored {
            path: path.into(),
            version,
            offsets: 0..version.size,
            descriptor: None,
            snapshot: None,
        };
        let mut content = Content::Stored(stored);
        self.attach(&mut content, file)?;
        Ok(content)
    }

    /// Has `content` read through `file` from now on, unless descriptors are scarce and its path
    /// will do.
    pub(super) fn attach(&self, content: &mut Content, file: File) -> io::Result<()> {
        content.close();
        let open = Arc::strong_count(&self.count) as u64;
        if open > self.usual && content.is_current() {
            return Ok(());
        }
        if open > self.most {
            return Err(io::Error::other(
                "too many files are open; raise `ulimit -n`",
            ));
        }
        if let Content::Stored(stored) = content {
            stored.descriptor = Some(Descriptor {
                file: file.into(),
                _counted: self.count.clone(),
            });
        }
        Ok(())
    }

    /// Leave for one more file in a container to keep its debug file and root directory open, until
    /// this is dropped.
    pub(super) fn allow_foreign(&self) -> Option<Arc<()>> {
        (2 * Arc::strong_count(&self.foreign) as u64 <= self.usual).then(|| self.foreign.clone())
    }

    /// Takes back the room of a file's snapshot.
    pub(super) fn release_snapshot(&mut self, content: &Content) {
        if let Content::Stored(
            stored @ Stored {
                snapshot: Some(_), ..
            },
        ) = content
        {
            self.snapshot_bytes -= stored.length();
        }
    }

    pub(super) fn wants_snapshot(&mut self, content: &Content) -> bool {
        let Content::Stored(
            stored @ Stored {
                descriptor: Some(_),
                snapshot: None,
                ..
            },
        ) = content
        else {
            return false;
        };
        let age = stored
            .metadata()
            .and_then(|file| file.modified())
            .map(|time| time.elapsed().unwrap_or_default());
        let wanted = age.is_ok_and(|age| age < FRESH)
            && stored.length() <= MAX_SNAPSHOT_BYTES.min(ALL_SNAPSHOT_BYTES - self.snapshot_bytes);
        if wanted {
            self.snapshot_bytes += stored.length();
        }
        wanted
    }
}
