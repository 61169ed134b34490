//! The files that processes have mapped, and their tables. A file is opened when it is mapped, since its process may
//! be gone a moment later; its table is built when a walk first needs it.

mod builder;
mod content;
mod open;
mod vdso;

pub(crate) use builder::Builder;
pub(crate) use open::is_anonymous;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_elf::{Elf, Source};
use unspool_unwind::Table;

use crate::kernel::PlacedTable;
use crate::perf::Mapped;
use crate::process::procfs;
use crate::runtime::{self, Recognised};
use builder::{Built, Job, User};
use content::{Content, Descriptors};

/// A file that no process has mapped is kept for this many nanoseconds, in case it is run again.
const IDLE_FILE: u64 = 30_000_000_000;

/// A key of [`crate::Recording::files`]. It stands for one file in all parts of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

/// A file that a walk has entered.
#[derive(Clone)]
pub struct SampledFile {
    /// Its path as its process saw it.
    pub path: PathBuf,
    /// Why it has no table, or only part of one.
    pub problem: Option<String>,
    /// Some process still has it mapped.
    pub is_mapped: bool,
    content: Content,
    is_foreign: bool,
    foreign: Option<Arc<ForeignDebugInfo>>,
}

/// The debug information of a file in a container, held open because the container may be gone by the time of naming.
struct ForeignDebugInfo {
    debug: Option<(PathBuf, Elf)>,
    /// The container's root directory, where split DWARF and dwz files are.
    root: Option<File>,
}

/// Where the paths that a file states are looked up. A foreign one whose root is gone gets one that holds nothing.
fn root_path(held: Option<&File>, is_foreign: bool) -> Option<PathBuf> {
    held.map(unspool_elf::path_of).or(is_foreign.then(|| "/proc/0/root".into()))
}

impl SampledFile {
    /// The root directory of its process, if that is not ours.
    pub fn root(&self) -> Option<PathBuf> {
        root_path(self.foreign.as_ref().and_then(|foreign| foreign.root.as_ref()), self.is_foreign)
    }

    /// Its separate debug file, if that was found for a process with another root directory.
    pub fn foreign_debug_file(&self) -> Option<(PathBuf, Elf)> {
        self.foreign.as_ref()?.debug.clone()
    }

    /// Whether anyone could open it by its path now.
    pub fn is_at_its_path(&self) -> bool {
        self.content.is_at(&self.path)
    }

    /// Its bytes, unless they are no longer those that were mapped.
    pub fn open(&self) -> io::Result<Source> {
        self.content.open()
    }
}

/// One version of one file, shared by all its mappings in all processes.
pub(crate) struct MappedFile {
    pub(crate) path: PathBuf,
    content: RefCell<Content>,
    id: Cell<Option<FileId>>,
    pub(crate) table: RefCell<TableState>,
    pub(crate) runtime: OnceCell<Arc<Recognised>>,
    /// When its table was last used in user space, by [`Files::touch`].
    used: Cell<u64>,
    /// That count, and since when it has stood still with the file unmapped.
    idle: Cell<Option<(u64, u64)>>,
    is_foreign: bool,
    foreign: RefCell<Option<Arc<ForeignDebugInfo>>>,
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
    fn new(path: PathBuf, content: Content, is_foreign: bool) -> Rc<Self> {
        Rc::new(Self {
            path,
            content: content.into(),
            id: Cell::new(None),
            table: TableState::Absent.into(),
            runtime: OnceCell::new(),
            used: Cell::new(0),
            idle: Cell::new(None),
            is_foreign,
            foreign: None.into(),
            problem: None.into(),
        })
    }

    pub(crate) fn open(&self) -> io::Result<Source> {
        self.content.borrow().open()
    }
}

pub(crate) struct Files {
    /// By device and inode. A file that is never sampled is closed with its last mapping.
    known: FxHashMap<(u64, u64), Weak<MappedFile>>,
    sampled: BTreeMap<FileId, Rc<MappedFile>>,
    next_id: u32,
    vdso: Option<Rc<MappedFile>>,
    descriptors: Descriptors,
    builder: Builder,
    /// Counts changes to the set of tables, so that a process can tell whether publishing it again would help.
    pub(crate) epoch: u64,
    pub(crate) tables_built: u64,
    /// A file has turned out to hold a runtime, after it was mapped.
    pub(crate) has_new_runtime: bool,
    table_bytes: usize,
    uses: Cell<u64>,
}

impl Files {
    pub(crate) fn new(builder: Builder) -> Self {
        let vdso = vdso::read().map(|image| MappedFile::new(vdso::NAME.into(), Content::Memory(image), false));
        let descriptors = Descriptors::new();
        Self {
            known: FxHashMap::default(),
            sampled: BTreeMap::new(),
            next_id: 0,
            vdso,
            descriptors,
            builder,
            epoch: 0,
            tables_built: 0,
            has_new_runtime: false,
            table_bytes: 0,
            uses: Cell::new(0),
        }
    }

    pub(crate) fn builder(&self) -> &Builder {
        &self.builder
    }

    /// The file behind a mapping that thread `tid` had at `time`; `None` if the mapping is anonymous.
    pub(crate) fn of(&mut self, tid: u32, mapped: &Mapped, time: u64) -> Option<Rc<MappedFile>> {
        if mapped.path == Path::new(vdso::NAME) {
            // A 32-bit process has another.
            return self.vdso.clone().filter(|_| mapped.addresses.start > u32::MAX.into());
        }
        if is_anonymous(mapped) {
            return None;
        }
        let key = (mapped.device, mapped.inode);
        if let Some(file) =
            self.known.get(&key).and_then(Weak::upgrade).filter(|file| file.content.borrow().is_current())
        {
            return Some(file);
        }
        let is_foreign = procfs::foreign_root(tid).is_some();
        let opened = open::mapped_file(tid, mapped, time);
        if opened.as_ref().is_ok_and(|file| open::is_shared_code(mapped, file)) {
            return None;
        }
        let content = opened.and_then(|file| self.descriptors.keep(file, &mapped.path));
        let file = MappedFile::new(
            mapped.path.clone(),
            content.unwrap_or_else(|error| Content::Lost(error.to_string())),
            is_foreign,
        );
        let elf = runtime::is_likely(&mapped.path).then(|| Elf::parse(file.open().ok()?).ok()).flatten();
        if let Some(runtime) = elf.as_ref().and_then(runtime::recognise) {
            file.runtime.get_or_init(|| runtime);
        }
        if self.known.len() == self.known.capacity() {
            self.known.retain(|_, file| file.strong_count() > 0);
            self.known.reserve(self.known.len());
        }
        self.known.insert(key, Rc::downgrade(&file));
        Some(file)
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
            let (id, content) = (self.id_of(file), file.content.borrow());
            let snapshot = self.descriptors.wants_snapshot(&content);
            let user = User { tid, is_foreign: file.is_foreign };
            self.builder.submit(Job::Table { id, source: content.open(), snapshot, path: file.path.clone(), user });
            file.table.replace(TableState::Building);
        }
    }

    /// Takes in the tables that have been built, and says whose they are.
    pub(crate) fn collect_tables(&mut self) -> Vec<FileId> {
        let built = self.builder.collect();
        let install = |Built { id, table, snapshot, foreign, problem, runtime }| {
            let file = &self.sampled[&id];
            file.table.replace(
                table.map_or(TableState::Unreadable, |(table, placed)| TableState::Ready(table, placed.map(Box::new))),
            );
            if foreign.is_some() && file.foreign.borrow().is_none() && self.descriptors.allows_foreign() {
                file.foreign.replace(foreign.map(Arc::new));
            }
            file.problem.replace(problem);
            self.has_new_runtime |= runtime.is_some_and(|runtime| file.runtime.set(runtime).is_ok());
            if let Some(snapshot) = snapshot {
                file.content.borrow_mut().replace_with_snapshot(snapshot);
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

    /// If the tables take more than `limit`, takes those least recently used from their files, with some to spare.
    /// The kernel walker may still be reading them.
    pub(crate) fn evict(&mut self, limit: usize) -> Vec<TableState> {
        if self.table_bytes <= limit {
            return Vec::new();
        }
        let mut loaded: Vec<_> = self.sampled.values().filter(|file| file.table.borrow().bytes() > 0).collect();
        loaded.sort_unstable_by_key(|file| file.used.get());
        self.epoch += 1;
        let take = |file: &Rc<MappedFile>| {
            let table = (self.table_bytes > limit - limit / 8).then(|| file.table.replace(TableState::Absent))?;
            self.table_bytes -= table.bytes();
            Some(table)
        };
        loaded.into_iter().map_while(take).collect()
    }

    pub(crate) fn share_sampled(&self) -> BTreeMap<FileId, SampledFile> {
        let share = |file: &Rc<MappedFile>| SampledFile {
            is_mapped: Rc::strong_count(file) > 1,
            path: file.path.clone(),
            is_foreign: file.is_foreign,
            foreign: file.foreign.borrow().clone(),
            problem: file.problem.borrow().clone(),
            content: file.content.borrow().clone(),
        };
        self.sampled.iter().map(|(&id, file)| (id, share(file))).collect()
    }

    /// Lets go of the files that nothing has mapped or used for a while, or that cannot be mapped again, and says which.
    pub(crate) fn retire(&mut self, now: u64) -> Vec<FileId> {
        let is_due = |_: &FileId, file: &mut Rc<MappedFile>| {
            let is_idle = Rc::strong_count(file) == 1 && !matches!(*file.table.borrow(), TableState::Building);
            let idle = file.idle.get().filter(|idle| idle.0 == file.used.get()).unwrap_or((file.used.get(), now));
            file.idle.set(is_idle.then_some(idle));
            is_idle && (now >= idle.1 + IDLE_FILE || !file.content.borrow().can_be_mapped())
        };
        let retire = |(id, file): (FileId, Rc<MappedFile>)| {
            self.table_bytes -= file.table.borrow().bytes();
            self.descriptors.release(&file.content.borrow(), file.foreign.borrow().is_some());
            id
        };
        self.sampled.extract_if(.., is_due).map(retire).collect()
    }
}
