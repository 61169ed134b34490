//! The files that processes have mapped, and their tables. A file is opened when it is mapped,
//! since its process may be gone a moment later; its table is built when a walk first needs it. It
//! is closed early if nothing else keeps its file system from being unmounted.

mod builder;
mod closer;
mod content;
mod handle;
mod holding;
mod members;
mod mounts;
mod open;

pub(crate) use builder::Builder;
pub(crate) use open::is_anonymous;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_elf::{FileOffset, Source};
use unspool_linux::vdso;
use unspool_symbols::{Origin, Remembered};
use unspool_unwind_build::Table;

use crate::Options;
use crate::runtime::Recognised;
use builder::{Built, Job, User};
use closer::Closer;
use content::{Content, Descriptors};
use handle::{Handle, Place};
use members::Members;
use mounts::Mounts;
use unspool_linux::bpf::PlacedTable;
use unspool_linux::perf::Mapped;

/// A file that no process has mapped is kept for this many nanoseconds, in case it is run again.
const IDLE_FILE: u64 = 30_000_000_000;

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
        self.handle.is_at_its_path()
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

/// One version of one file, shared by all its mappings in all processes.
pub(crate) struct MappedFile {
    pub(crate) path: PathBuf,
    handle: Arc<Handle>,
    /// For a member of an archive, where it starts there.
    start: u64,
    /// A member is found through its archive, and so keeps that known.
    _archive: Option<Rc<MappedFile>>,
    members: RefCell<Members>,
    id: Cell<Option<FileId>>,
    pub(crate) table: RefCell<TableState>,
    pub(crate) runtime: OnceCell<Arc<Recognised>>,
    /// When its table was last used in user space, by [`Files::touch`].
    used: Cell<u64>,
    /// That count, and since when it has stood still with the file unmapped.
    idle: Cell<Option<(u64, u64)>>,
    problem: RefCell<Option<String>>,
}

pub(crate) enum TableState {
    Absent,
    Building,
    Ready(Table, Option<Box<PlacedTable>>),
    Unreadable,
}

impl TableState {
    /// The memory that it takes, ours and the kernel's.
    fn bytes(&self) -> usize {
        match self {
            Self::Ready(table, placed) => table.bytes() * (1 + usize::from(placed.is_some())),
            _ => 0,
        }
    }
}

impl MappedFile {
    fn new(path: PathBuf, content: Content) -> Self {
        Self {
            handle: Handle::new(path.clone(), content),
            path,
            start: 0,
            _archive: None,
            members: RefCell::default(),
            id: Cell::new(None),
            table: TableState::Absent.into(),
            runtime: OnceCell::new(),
            used: Cell::new(0),
            idle: Cell::new(None),
            problem: None.into(),
        }
    }

    pub(crate) fn open(&self) -> io::Result<Source> {
        self.handle.open()
    }

    /// What to take from an address in `mapped` to get its offset in this file.
    pub(crate) fn bias(&self, mapped: &Mapped) -> u64 {
        mapped
            .addresses
            .start
            .wrapping_sub(mapped.offset - self.start)
    }

    /// Notes that a frame is at `offset`, in case it must be named before the file is closed.
    pub(crate) fn note_frame(&self, offset: FileOffset) {
        let mut state = self.handle.lock();
        if state.place != Place::Permanent {
            state.unnamed.insert(offset);
        }
    }

    fn place(&self) -> Place {
        self.handle.lock().place
    }
}

pub(crate) struct Files {
    /// By device and inode. A file that is never sampled is closed with its last mapping.
    known: FxHashMap<(u64, u64), Weak<MappedFile>>,
    sampled: BTreeMap<FileId, Rc<MappedFile>>,
    next_id: u32,
    vdso: Option<Rc<MappedFile>>,
    descriptors: Descriptors,
    mounts: Mounts,
    closer: Closer,
    builder: Builder,
    /// Counts changes to the set of tables, so that a process can tell whether publishing it again
    /// would help.
    pub(crate) epoch: u64,
    pub(crate) tables_built: u64,
    /// A file has turned out to hold a runtime, after it was mapped.
    pub(crate) has_new_runtime: bool,
    table_bytes: usize,
    uses: Cell<u64>,
}

impl Files {
    pub(crate) fn new(builder: Builder, options: &Options) -> io::Result<Self> {
        let vdso = vdso::read()
            .map(|image| Rc::new(MappedFile::new(vdso::NAME.into(), Content::Memory(image))));
        Ok(Self {
            known: FxHashMap::default(),
            sampled: BTreeMap::new(),
            next_id: 0,
            vdso,
            descriptors: Descriptors::new(),
            mounts: Mounts::new(),
            closer: Closer::start(options)?,
            builder,
            epoch: 0,
            tables_built: 0,
            has_new_runtime: false,
            table_bytes: 0,
            uses: Cell::new(0),
        })
    }

    pub(crate) fn builder(&self) -> &Builder {
        &self.builder
    }

    /// Keeps `file` until it is [retired](Self::retire).
    pub(crate) fn id_of(&mut self, file: &Rc<MappedFile>) -> FileId {
        file.id.get().unwrap_or_else(|| {
            let id = FileId(self.next_id);
            self.next_id = self.next_id.wrapping_add(1);
            file.id.set(Some(id));
            self.sampled.insert(id, file.clone());
            id
        })
    }

    /// Has the table of `file` built, unless that is under way. Thread `tid` has it mapped.
    pub(crate) fn request_table(&mut self, file: &Rc<MappedFile>, tid: u32) {
        if matches!(*file.table.borrow(), TableState::Absent) {
            let id = self.id_of(file);
            let state = file.handle.lock();
            let snapshot = self.descriptors.wants_snapshot(&state.content);
            let user = User {
                tid,
                is_foreign: state.is_foreign,
            };
            let path = file.path.clone();
            self.builder.submit(Job::Table {
                id,
                source: state.content.open(),
                snapshot,
                path,
                user,
            });
            file.table.replace(TableState::Building);
        }
    }

    /// Takes in the tables that have been built, and says whose they are.
    pub(crate) fn collect_tables(&mut self) -> Vec<FileId> {
        let built = self.builder.collect();
        let install = |Built {
                           id,
                           table,
                           snapshot,
                           foreign,
                           problem,
                           runtime,
                       }| {
            let file = &self.sampled[&id];
            file.table
                .replace(table.map_or(TableState::Unreadable, |(table, placed)| {
                    TableState::Ready(table, placed.map(Box::new))
                }));
            if let Some(foreign) = foreign {
                self.keep_foreign(file, foreign);
            }
            file.problem.replace(problem);
            self.has_new_runtime |=
                runtime.is_some_and(|runtime| file.runtime.set(runtime).is_ok());
            if let Some(snapshot) = snapshot {
                file.handle.lock().content.set_snapshot(snapshot);
            }
            self.table_bytes += file.table.borrow().bytes();
            self.epoch += 1;
            self.tables_built += 1;
            id
        };
        built.into_iter().map(install).collect()
    }

    /// Notes that the table of `file` is in use.
    pub(crate) fn touch(&self, file: &MappedFile) {
        self.uses.update(|uses| uses + 1);
        file.used.set(self.uses.get());
    }

    /// If the tables take more than `limit`, takes those least recently used from their files, with
    /// some to spare. The kernel walker may still be reading them.
    pub(crate) fn evict(&mut self, limit: usize) -> Vec<TableState> {
        if self.table_bytes <= limit {
            return Vec::new();
        }
        let mut loaded: Vec<_> = self
            .sampled
            .values()
            .filter(|file| file.table.borrow().bytes() > 0)
            .collect();
        loaded.sort_unstable_by_key(|file| file.used.get());
        self.epoch += 1;
        let take = |file: &Rc<MappedFile>| {
            let table = (self.table_bytes > limit - limit / 8)
                .then(|| file.table.replace(TableState::Absent))?;
            self.table_bytes -= table.bytes();
            Some(table)
        };
        loaded.into_iter().map_while(take).collect()
    }

    pub(crate) fn share_sampled(&self) -> BTreeMap<FileId, SampledFile> {
        let share = |file: &Rc<MappedFile>| SampledFile {
            is_mapped: Rc::strong_count(file) > 1,
            path: file.path.clone(),
            start: file.start,
            problem: file.problem.borrow().clone(),
            handle: file.handle.clone(),
        };
        self.sampled
            .iter()
            .map(|(&id, file)| (id, share(file)))
            .collect()
    }

    /// Lets go of the files that nothing has mapped or used for a while, or that cannot be mapped
    /// again, and says which.
    pub(crate) fn retire(&mut self, now: u64) -> Vec<FileId> {
        let is_due = |_: &FileId, file: &mut Rc<MappedFile>| {
            let is_idle = Rc::strong_count(file) == 1
                && !matches!(*file.table.borrow(), TableState::Building);
            let idle = file
                .idle
                .get()
                .filter(|idle| idle.0 == file.used.get())
                .unwrap_or((file.used.get(), now));
            file.idle.set(is_idle.then_some(idle));
            is_idle && (now >= idle.1 + IDLE_FILE || !file.handle.lock().content.can_be_mapped())
        };
        let retire = |(id, file): (FileId, Rc<MappedFile>)| {
            self.table_bytes -= file.table.borrow().bytes();
            self.descriptors
                .release_snapshot(&file.handle.lock().content);
            id
        };
        self.sampled.extract_if(.., is_due).map(retire).collect()
    }
}
