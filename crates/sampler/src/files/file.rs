//! One file that processes have mapped.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use unspool_elf::{FileOffset, Source};
use unspool_linux::bpf::PlacedTable;
use unspool_linux::perf::Mapped;
use unspool_runtimes::RuntimeFile;
use unspool_symbols::{Origin, Remembered};
use unspool_unwind_build::Table;

use super::code::CodeCache;
use super::content::Content;
use super::handle::{Handle, Hold};
use super::members::Members;
use super::usage::Usage;

/// A key of [`crate::Recording::files`]. It stands for one file in all parts of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

/// A file that a walk has entered. Keeping one does not keep its file system busy.
#[derive(Clone)]
pub struct SampledFile {
    /// Its path as its process saw it. For a member of an archive, that is the archive's.
    pub path: PathBuf,
    /// Where it starts in the file at that path. The offsets of its frames count from here.
    pub start: u64,
    /// Why it has no table, or only part of one.
    pub problem: Option<String>,
    /// Some process still has it mapped.
    pub is_mapped: bool,
    handle: Arc<Handle>,
}

impl SampledFile {
    /// Whether anyone could open it by its path now.
    pub fn is_at_its_path(&self) -> bool {
        self.handle.content().is_at_its_path()
    }

    /// Its bytes, unless they are out of reach or no longer those that were mapped.
    pub fn open(&self) -> io::Result<Source> {
        self.handle.open()
    }

    /// What was noted of it before it was closed, if it has been.
    pub fn remembered(&self) -> Option<Arc<Remembered>> {
        self.handle.lock().remembered.clone()
    }

    /// Where the names of its frames are to come from. The result may hold the file open, so it is
    /// not to be kept.
    pub fn origin(&self) -> Origin {
        self.handle.origin()
    }
}

/// One version of one file, shared by all its mappings in all processes. A member of an archive is
/// a file of its own.
pub(crate) struct MappedFile {
    pub(crate) id: FileId,
    pub(crate) path: PathBuf,
    pub(crate) table: RefCell<TableState>,
    /// The language runtime that it holds.
    pub(crate) runtime: OnceCell<Arc<RuntimeFile>>,
    pub(super) handle: Arc<Handle>,
    /// The device that jobs for this file wait for.
    pub(super) device: u64,
    /// For a member of an archive, where it starts there.
    pub(super) start: u64,
    /// A member is found through its archive, and so keeps that known.
    pub(super) archive: Option<Rc<MappedFile>>,
    pub(super) members: RefCell<Members<MappedFile>>,
    pub(super) code: RefCell<CodeCache>,
    pub(super) problem: RefCell<Option<String>>,
    /// When the last sample that entered it was taken; `None` until one has.
    pub(super) used_at: Cell<Option<u64>>,
    /// How many samples have entered it of late.
    pub(super) usage: Cell<Usage>,
    /// When it was first seen to be mapped by no process.
    pub(super) unmapped_since: Cell<Option<u64>>,
    /// It has been mapped anew since unused files were last swept away.
    pub(super) was_mapped_again: Cell<bool>,
    /// The memory that is set aside for a copy of it.
    pub(super) snapshot_bytes: Cell<u64>,
}

pub(crate) enum TableState {
    /// No walk has needed it yet, or it was evicted.
    Absent,
    Building,
    Ready {
        table: Arc<Table>,
        /// The kernel walker's copy, if that walker runs and had room for one.
        placed: Option<Box<PlacedTable>>,
    },
    Unreadable,
}

impl TableState {
    /// The memory that it takes, ours and the kernel's.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Ready {
                table,
                placed: None,
            } => table.bytes(),
            Self::Ready {
                table,
                placed: Some(_),
            } => 2 * table.bytes(),
            Self::Absent | Self::Building | Self::Unreadable => 0,
        }
    }
}

impl MappedFile {
    pub(super) fn new(id: FileId, path: PathBuf, device: u64, content: Content) -> Self {
        Self {
            id,
            handle: Handle::new(path.clone(), content),
            path,
            table: TableState::Absent.into(),
            runtime: OnceCell::new(),
            device,
            start: 0,
            archive: None,
            members: RefCell::default(),
            code: RefCell::default(),
            problem: None.into(),
            used_at: None.into(),
            usage: Cell::default(),
            unmapped_since: None.into(),
            was_mapped_again: false.into(),
            snapshot_bytes: 0.into(),
        }
    }

    pub(crate) fn has_table(&self) -> bool {
        matches!(*self.table.borrow(), TableState::Ready { .. })
    }

    /// Notes that a sample from `time` has entered it.
    pub(crate) fn note_use(&self, time: u64) {
        self.used_at.set(self.used_at.get().max(Some(time)));
    }

    /// Notes that a frame is at `offset`, in case it must be named before the file is closed.
    pub(super) fn note_frame(&self, offset: FileOffset) {
        let mut state = self.handle.lock();
        if state.hold != Hold::Harmless {
            state.unnamed.insert(offset);
        }
    }

    /// What to take from an address in `mapped` to get its offset in this file.
    pub(super) fn bias(&self, mapped: &Mapped) -> u64 {
        mapped
            .addresses
            .start
            .wrapping_sub(mapped.offset - self.start)
    }

    pub(super) fn hold(&self) -> Hold {
        self.handle.lock().hold
    }

    /// Whether anything refers to it other than the list of all files: a mapping, or a member.
    pub(super) fn is_mapped(self: &Rc<Self>) -> bool {
        Rc::strong_count(self) > 1
    }

    pub(crate) fn share(self: &Rc<Self>) -> SampledFile {
        SampledFile {
            path: self.path.clone(),
            start: self.start,
            problem: self.problem.borrow().clone(),
            is_mapped: self.is_mapped(),
            handle: self.handle.clone(),
        }
    }
}
