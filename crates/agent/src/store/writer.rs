//! The only thread that touches the store. It writes the [backlog](super::backlog) in order, and
//! tries each change until the store takes it. A change is one transaction, so a try that fails
//! leaves nothing behind.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use unspool_linux::this_process::trim_allocator;
use unspool_profile::{FrameId, Profile};
use unspool_store::{Error, Result, Retention, Writer};

use super::backlog::{Change, Entry};
use crate::message::{Message, Reply};
use crate::metrics::Metrics;
use crate::report::{ReportOnce, Reporter};

const BETWEEN_TRIES: Duration = Duration::from_secs(1);
/// At the end, a store that fails is tried for this long more.
const LAST_TRIES: Duration = Duration::from_secs(2);

/// The folder that an agent keeps its profiles in.
pub struct Store {
    folder: PathBuf,
    retention: Retention,
    /// `None` until it can be opened.
    writer: Option<Writer>,
}

impl Store {
    /// Opens the store, and makes it if need be. One that is locked or whose disk is full is opened
    /// later instead: that may pass, and must not keep the agent from sampling and pushing.
    pub fn open(folder: &Path, retention: Retention) -> anyhow::Result<Self> {
        let writer = match Writer::open(folder) {
            Ok(writer) => Some(writer),
            Err(Error::Locked | Error::Full) => None,
            Err(error) => {
                return Err(error).context(format!("cannot use the store in {}", folder.display()));
            }
        };
        Ok(Self {
            folder: folder.into(),
            retention,
            writer,
        })
    }

    /// The writer of the store that is at its path now.
    fn writer(&mut self, reporter: &Reporter) -> Result<&mut Writer> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => Writer::open(&self.folder)?,
        };
        let writer = self.writer.insert(writer);
        if writer.reopen_if_gone()? {
            reporter.note("the store was deleted or moved; profiles go to the one at its path");
        }
        Ok(writer)
    }
}

pub(super) struct WriterThread {
    thread: JoinHandle<()>,
    give_up_at: Arc<OnceLock<Instant>>,
}

impl WriterThread {
    pub(super) fn start(
        store: Store,
        queue: Receiver<Entry>,
        replies: Sender<Message>,
        metrics: Arc<Metrics>,
        reporter: &Reporter,
    ) -> std::io::Result<Self> {
        let give_up_at = Arc::new(OnceLock::new());
        let work = Work {
            store,
            replies,
            metrics,
            give_up_at: give_up_at.clone(),
            reporter: reporter.clone(),
            notes: ReportOnce::new(reporter.clone()),
            has_sent_leftovers: false,
            is_failing: false,
        };
        let thread = std::thread::Builder::new()
            .name("unspool-store".into())
            .spawn(move || work.run(&queue))?;
        Ok(Self { thread, give_up_at })
    }

    /// Waits until all is written, or the last tries have failed. The backlog must have been
    /// dropped.
    pub(super) fn finish(self) {
        self.give_up_at.get_or_init(|| Instant::now() + LAST_TRIES);
        self.thread.thread().unpark();
        // What a panic has left unwritten still counts in the backlog's size.
        let _ = self.thread.join();
    }
}

struct Work {
    store: Store,
    replies: Sender<Message>,
    metrics: Arc<Metrics>,
    give_up_at: Arc<OnceLock<Instant>>,
    reporter: Reporter,
    notes: ReportOnce,
    has_sent_leftovers: bool,
    is_failing: bool,
}

impl Work {
    fn run(mut self, queue: &Receiver<Entry>) {
        self.send_leftovers();
        for entry in queue {
            if !self.write_with_retries(&entry.change) {
                return;
            }
            self.note_success();
            entry.release(&self.metrics.backlog);
            self.send_leftovers();
            if self.metrics.backlog.bytes() == 0 {
                trim_allocator();
            }
        }
    }

    /// Whether the store took it before the agent had to end.
    fn write_with_retries(&mut self, change: &Change) -> bool {
        loop {
            let is_last_try = self
                .give_up_at
                .get()
                .is_some_and(|&time| Instant::now() >= time);
            match self.write(change) {
                Ok(()) => return true,
                Err(error) => self.note_failure(&error),
            }
            if is_last_try {
                return false;
            }
            std::thread::park_timeout(BETWEEN_TRIES);
        }
    }

    /// Has the frames named that an earlier agent left without names, as soon as the store is open.
    fn send_leftovers(&mut self) {
        let Some(writer) = &self.store.writer else {
            return;
        };
        if !self.has_sent_leftovers {
            self.has_sent_leftovers = true;
            self.reply(Reply::Leftovers(writer.unnamed().unwrap_or_default()));
        }
    }

    fn reply(&self, reply: Reply) {
        let _ = self.replies.send(Message::Reply(reply));
    }

    fn write(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Names(names) => {
                let writer = self.store.writer(&self.reporter)?;
                writer.set_names(&names.mappings, &names.frames)
            }
            Change::Interval(interval) => {
                let added = self.add(interval);
                self.reply(Reply::Tried {
                    interval: interval.clone(),
                    unnamed: added.as_ref().ok().cloned(),
                });
                added.map(drop)
            }
        }
    }

    /// Gives the frames of the interval that want names.
    fn add(&mut self, interval: &Profile) -> Result<Vec<FrameId>> {
        let retention = self.store.retention;
        let writer = self.store.writer(&self.reporter)?;
        // Pruning comes first, since it is what a full disk needs.
        let pruned = writer.prune(retention, SystemTime::now());
        if let Err(Error::Locked) = pruned {
            return Err(Error::Locked);
        }
        let unnamed = writer.add(interval)?;
        if let Err(error) = pruned {
            self.notes
                .note(format_args!("cannot delete old profiles: {error}"));
        }
        Ok(unnamed)
    }

    fn note_failure(&mut self, error: &Error) {
        if !self.is_failing {
            self.reporter.note(format_args!(
                "cannot store a profile: {error}; sampling goes on, and profiles wait in memory"
            ));
        }
        self.is_failing = true;
        self.metrics.store_failed(error.to_string());
    }

    fn note_success(&mut self) {
        if self.is_failing {
            self.reporter.note("profiles are being stored again");
        }
        self.is_failing = false;
        let writer = self.store.writer.as_ref();
        self.metrics
            .store_succeeded(writer.and_then(|writer| writer.bytes().ok()));
    }
}
