//! Has workers build tables, and keeps those within a limit.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use unspool_linux::bpf::Arena;

use super::backing::Awaited;
use super::eviction::in_order_of_eviction;
use super::file::{FileId, MappedFile, TableState};
use super::holder::Holder;
use super::table_job::{BuiltTable, TableJob};
use super::workers::{Waker, Workers};

/// A build that has taken this long is more likely to be waiting for its file than working.
const SLOW_BUILD: Duration = Duration::from_secs(1);
/// The memory for copies of all the files that may be rewritten in place.
const ALL_SNAPSHOT_BYTES: u64 = 8 << 20;
/// No file has this device, so a job that uses no file system can queue under it.
const NO_DEVICE: u64 = u64::MAX;

pub(crate) struct Tables {
    /// Counts changes to the set of tables, so that a process can tell whether publishing it again
    /// would help.
    pub(crate) epoch: u64,
    pub(crate) built: u64,
    /// A file has turned out to hold a runtime, after it was mapped.
    pub(crate) has_new_runtime: bool,
    pub(super) workers: Workers,
    waker: Waker,
    arena: Option<Arc<Arena>>,
    debug_folders: Vec<PathBuf>,
    building: usize,
    table_bytes: usize,
    snapshot_bytes: u64,
    report: Sender<(FileId, BuiltTable)>,
    reports: Receiver<(FileId, BuiltTable)>,
}

impl Tables {
    /// With an arena, each table is placed there too. The builders take the caller's priority.
    pub(crate) fn start(
        arena: Option<Arc<Arena>>,
        debug_folders: Vec<PathBuf>,
        waker: Waker,
    ) -> io::Result<Self> {
        let (report, reports) = channel();
        Ok(Self {
            epoch: 0,
            built: 0,
            has_new_runtime: false,
            workers: Workers::start("unspool-tables", SLOW_BUILD)?,
            waker,
            arena,
            debug_folders,
            building: 0,
            table_bytes: 0,
            snapshot_bytes: 0,
            report,
            reports,
        })
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.building > 0
    }

    /// Has the arena grown so that `bytes` fit, which waits for an RCU grace period.
    pub(crate) fn make_room(&self, bytes: usize) {
        let Some(arena) = self.arena.clone() else {
            return;
        };
        self.workers.submit(NO_DEVICE, move || {
            // Without room, processes stay with the user walker.
            let _ = arena.make_room(bytes);
        });
    }

    /// Has the table of `file` built, unless that is done or under way. Thread `tid` has it mapped.
    pub(super) fn request(&mut self, file: &MappedFile, tid: u32) {
        if !matches!(*file.table.borrow(), TableState::Absent) {
            return;
        }
        let content = file.handle.content();
        let mut takes_snapshot = false;
        if let Some(bytes) = content.size_for_snapshot()
            && self.snapshot_bytes + bytes <= ALL_SNAPSHOT_BYTES
        {
            takes_snapshot = true;
            self.snapshot_bytes += bytes;
            file.snapshot_bytes.update(|earlier| earlier + bytes);
        }
        let job = TableJob {
            content,
            path: file.path.clone(),
            takes_snapshot,
            foreign_thread: file.handle.lock().is_foreign.then_some(tid),
            debug_folders: self.debug_folders.clone(),
            arena: self.arena.clone(),
        };
        let id = file.id;
        let report = self.report.clone();
        let waker = self.waker.clone();
        self.workers.submit(file.device, move || {
            // Nobody listens if the recording is over.
            let _ = report.send((id, job.run()));
            waker.wake();
        });
        file.table.replace(TableState::Building);
        self.building += 1;
    }

    /// Takes the tables that have been built, and adds them to `done`.
    pub(super) fn collect(&mut self, holder: &Holder, done: &mut Vec<Awaited>) {
        while let Ok((id, built)) = self.reports.try_recv() {
            self.building -= 1;
            done.push(Awaited::Table(id));
            if let Some(file) = holder.files.get(&id) {
                self.install(file, built, holder);
            }
        }
    }

    fn install(&mut self, file: &MappedFile, built: BuiltTable, holder: &Holder) {
        let state = match built.table {
            Some(table) => TableState::Ready {
                table: table.into(),
                placed: built.placed.map(Box::new),
            },
            None => TableState::Unreadable,
        };
        self.table_bytes += state.bytes();
        self.epoch += 1;
        self.built += 1;
        file.table.replace(state);
        file.problem.replace(built.problem);
        if let Some(snapshot) = built.snapshot {
            file.handle.lock().content.set_snapshot(snapshot);
        }
        if let Some(foreign) = built.foreign {
            holder.keep_foreign(file, foreign);
        }
        if let Some(runtime) = built.runtime
            && file.runtime.set(runtime).is_ok()
        {
            self.has_new_runtime = true;
        }
    }

    /// The memory that tables take, ours and the kernel's.
    pub(crate) fn bytes(&self) -> usize {
        self.table_bytes
    }

    /// Takes the least useful tables from their files, until the rest fit `limit` with some to spare.
    pub(super) fn evict(&mut self, holder: &Holder, limit: usize, now: u64) -> Vec<TableState> {
        let mut evicted = Vec::new();
        for file in in_order_of_eviction(holder.files.values(), now) {
            if self.table_bytes > limit - limit / 8 {
                let table = file.table.replace(TableState::Absent);
                self.table_bytes -= table.bytes();
                evicted.push(table);
            }
        }
        self.epoch += 1;
        evicted
    }

    /// Takes back the memory of a file that is being dropped.
    pub(super) fn forget(&mut self, file: &MappedFile) {
        self.table_bytes -= file.table.borrow().bytes();
        self.snapshot_bytes -= file.snapshot_bytes.get();
    }
}
