//! What has been read of one process's perf map and jitdump.

use std::fs::File;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::Thread;
use std::time::Instant;

use unspool_linux::perf;
use unspool_unwind::Rule;

use super::dialect::Dialect;
use super::entries::Entries;
use crate::native_code::NotReady;

/// The perf map and the jitdump of one process. A clone is the same log.
#[derive(Clone)]
pub struct CodeLog(pub(super) Arc<Shared>);

/// The log of the process that another was forked from.
#[derive(Clone)]
pub(crate) struct Inherited {
    pub(crate) log: CodeLog,
    /// Later entries are not the child's.
    pub(crate) forked_at: u64,
}

/// What the sampler's thread shares with the thread that reads the files.
pub(super) struct Shared {
    /// This is never locked during a system call on a file.
    contents: Mutex<Contents>,
    /// Is notified when `read_until` has advanced.
    pub(super) progress: Condvar,
    pub(super) inherited: Option<Inherited>,
    pub(super) dialect: OnceLock<&'static Dialect>,
    reading_thread: Option<Thread>,
    /// The files are to be looked at now, and not when their time comes.
    pub(super) is_urgent: AtomicBool,
    /// Its process has ended.
    pub(super) has_ended: AtomicBool,
    /// Nothing more will be read.
    pub(super) is_closed: AtomicBool,
}

#[derive(Default)]
pub(super) struct Contents {
    pub(super) entries: Entries,
    /// For the user.
    pub(super) problems: Vec<String>,
    /// What to tell the user of the perf map's lines that were skipped.
    pub(super) bad_lines: Option<String>,
    /// A jitdump that the reading thread has yet to take.
    pub(super) new_jitdump: Option<File>,
    /// All that was written before this time has been read.
    pub(super) read_until: u64,
    /// A sample has been told [`NotReady`], and the sampler must be woken once there is progress.
    pub(super) has_waiting_sample: bool,
}

impl CodeLog {
    pub(super) fn new(inherited: Option<Inherited>, reading_thread: Option<Thread>) -> Self {
        Self(Arc::new(Shared {
            contents: Mutex::default(),
            progress: Condvar::new(),
            inherited,
            dialect: OnceLock::new(),
            reading_thread,
            is_urgent: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        }))
    }

    /// Differs from that of any other log that exists now.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Whether its process has ended, and all that it wrote has been read.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed.load(SeqCst) && self.0.has_ended.load(SeqCst)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Contents> {
        let contents = self.0.contents.lock();
        contents.unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the reading thread look at the files at once.
    pub(super) fn hurry(&self) {
        if !self.0.is_urgent.swap(true, SeqCst)
            && let Some(thread) = &self.0.reading_thread
        {
            thread.unpark();
        }
    }

    fn is_read_until(&self, contents: &Contents, time: u64) -> bool {
        let is_read = contents.new_jitdump.is_none() && contents.read_until >= time;
        is_read || self.0.is_closed.load(SeqCst)
    }

    /// Waits until all that has been written so far is read, but not past `deadline`.
    pub(super) fn catch_up(&self, deadline: Instant) {
        // The last line of a process that has ended is taken only when its log is closed.
        let has_ended = self.0.has_ended.load(SeqCst);
        let time = if has_ended { u64::MAX } else { perf::now() };
        self.hurry();
        let patience = deadline.saturating_duration_since(Instant::now());
        let is_behind = |contents: &mut Contents| !self.is_read_until(contents, time);
        let progress = &self.0.progress;
        drop(progress.wait_timeout_while(self.lock(), patience, is_behind));
    }

    /// Says which runtime writes the files. The first answer holds.
    pub(crate) fn set_dialect(&self, dialect: &'static Dialect) {
        self.0.dialect.get_or_init(|| dialect);
    }

    pub(crate) fn add_jitdump(&self, file: File) {
        self.lock().new_jitdump = Some(file);
        self.hurry();
    }

    /// The rule that an unwind record of the jitdump gave for `address` at `time`.
    pub(crate) fn rule_at(&self, address: u64, time: u64) -> Result<Rule, NotReady> {
        let mut contents = self.lock();
        let has_jitdump = contents.new_jitdump.is_some() || contents.entries.dumped.is_some();
        // The code may have been made a moment before the sample.
        if has_jitdump && !self.is_read_until(&contents, time) {
            contents.has_waiting_sample = true;
            self.hurry();
            return Err(NotReady);
        }
        if let Some(rule) = contents.entries.rule_at(address, time) {
            return Ok(rule);
        }
        drop(contents);
        match &self.0.inherited {
            Some(parent) => parent.log.rule_at(address, parent.forked_at),
            None => Ok(Rule::Missing),
        }
    }
}
