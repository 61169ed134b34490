//! The threads that build tables, so that the one that drains the rings never does.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use nix::sys::eventfd::{EfdFlags, EventFd};
use unspool_elf::{DebugSearch, Elf, FileOffset, Source};
use unspool_unwind::{Abi, HOST};
use unspool_unwind_build::{Table, compile};

use super::FileId;
use super::handle::{ForeignDebugInfo, foreign_root_path};
use crate::runtime::{Recognised, recognise};
use unspool_linux::bpf::{Arena, PlacedTable};
use unspool_linux::procfs;

/// With two, a large table does not hold up the small ones.
const THREADS: usize = 2;

pub(super) enum Job {
    Table {
        id: FileId,
        source: io::Result<Source>,
        snapshot: bool,
        path: PathBuf,
        user: User,
    },
    Room(usize),
}

/// A thread that has a file mapped, and whether the file came from under another root directory
/// than ours.
#[derive(Clone, Copy)]
pub(super) struct User {
    pub(super) tid: u32,
    pub(super) is_foreign: bool,
}

pub(super) struct Built {
    pub(super) id: FileId,
    pub(super) table: Option<(Table, Option<PlacedTable>)>,
    pub(super) snapshot: Option<Source>,
    pub(super) foreign: Option<ForeignDebugInfo>,
    pub(super) problem: Option<String>,
    pub(super) runtime: Option<Arc<Recognised>>,
}

pub(crate) struct Builder {
    jobs: Sender<Job>,
    results: Receiver<Built>,
    shared: Arc<Shared>,
}

struct Shared {
    jobs: Mutex<Receiver<Job>>,
    done: EventFd,
    arena: Option<Arc<Arena>>,
    debug_folders: Vec<PathBuf>,
}

impl Builder {
    /// With an arena, each table is also placed there.
    pub(crate) fn start(
        arena: Option<Arc<Arena>>,
        debug_folders: Vec<PathBuf>,
    ) -> io::Result<Self> {
        let ((jobs, queue), (report, results)) = (channel(), channel());
        let done = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let shared = Arc::new(Shared {
            jobs: queue.into(),
            done,
            arena,
            debug_folders,
        });
        for _ in 0..THREADS {
            let (shared, report) = (shared.clone(), report.clone());
            std::thread::Builder::new()
                .name("unspool-tables".into())
                .spawn(move || shared.work(&report))?;
        }
        Ok(Self {
            jobs,
            results,
            shared,
        })
    }

    /// Has the arena grown so that `bytes` fit.
    pub(crate) fn make_room(&self, bytes: usize) {
        self.submit(Job::Room(bytes));
    }

    pub(super) fn submit(&self, job: Job) {
        // `shared` holds the receiver, so this cannot fail.
        let _ = self.jobs.send(job);
    }

    pub(super) fn collect(&self) -> Vec<Built> {
        let _ = self.shared.done.read();
        self.results.try_iter().collect()
    }
}

impl AsFd for Builder {
    /// Readable when there is something to collect.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.done.as_fd()
    }
}

/// The root directory of thread `tid`, if that is not ours.
pub(super) fn open_foreign_root(tid: u32) -> Option<Arc<File>> {
    File::open(procfs::foreign_root(tid)?).ok().map(Arc::new)
}

impl Shared {
    fn work(&self, report: &Sender<Built>) {
        let next = || self.jobs.lock().ok()?.recv().ok();
        while let Some(job) = next() {
            match job {
                // Without room, processes stay with the user walker.
                Job::Room(bytes) => drop(self.arena.as_ref().map(|arena| arena.make_room(bytes))),
                Job::Table {
                    id,
                    source,
                    snapshot,
                    path,
                    user,
                } => {
                    let mut built = Built {
                        id,
                        table: None,
                        snapshot: None,
                        foreign: None,
                        problem: None,
                        runtime: None,
                    };
                    let outcome = catch_unwind(AssertUnwindSafe(|| {
                        self.build(&mut built, source?, snapshot, &path, user)
                    }));
                    match outcome {
                        Ok(Ok(())) => {}
                        Ok(Err(error)) => built.problem = Some(error.to_string()),
                        Err(_) => built.problem = Some("reading it failed unexpectedly".into()),
                    }
                    let _ = (report.send(built), self.done.write(1));
                }
            }
        }
    }

    fn build(
        &self,
        built: &mut Built,
        mut source: Source,
        snapshot: bool,
        path: &Path,
        user: User,
    ) -> unspool_elf::Result<()> {
        if snapshot {
            source = Source::from_bytes(source.read(FileOffset(0), source.size())?);
            built.snapshot = Some(source.clone());
        }
        let table = match Elf::parse(source) {
            // Some JIT compilers map their code from a file.
            Err(unspool_elf::Error::NotElf) => Table::default(),
            // An emulator's files describe no stack that we could walk.
            Ok(file) if Abi::of(file.arch()).is_some_and(|abi| abi.sp != HOST.sp) => {
                Table::default()
            }
            file => {
                let file = file?;
                let held = if user.is_foreign {
                    open_foreign_root(user.tid)
                } else {
                    None
                };
                let root = user.is_foreign.then(|| foreign_root_path(held.as_deref()));
                let search = DebugSearch {
                    folders: self.debug_folders.clone(),
                    root,
                };
                let debug = search.find(&file, path);
                let compiled = compile(&file, debug.as_ref().map(|(_, debug)| debug))?;
                built.problem = compiled.sources.iter().find_map(|source| {
                    Some(format!("{}: {}", source.name, source.error.as_ref()?))
                });
                built.runtime = recognise(&file);
                let has_more = debug.is_some() || file.section(".debug_info").is_some();
                built.foreign = search
                    .root
                    .filter(|_| has_more)
                    .map(|_| ForeignDebugInfo { debug, root: held });
                compiled.table
            }
        };
        let placed = self
            .arena
            .as_ref()
            .and_then(|arena| PlacedTable::place(&table, arena).ok());
        built.table = Some((table, placed));
        Ok(())
    }
}
