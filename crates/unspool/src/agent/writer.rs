//! The only thread that touches the store. It writes the [backlog](super::backlog) in order, and
//! tries each change until the store takes it. A change is one transaction, so a try that fails
//! leaves nothing behind.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use unspool_profile::{FrameId, Profile};
use unspool_store::{Error, Result, Retention, Writer};

use super::backlog::{Change, Entry};
use super::keeper::{Message, Notes};
use super::metrics::Metrics;
use crate::{allocator, terminal};

const BETWEEN_TRIES: Duration = Duration::from_secs(1);
/// At the end, a store that fails is tried for this long more.
const LAST_TRIES: Duration = Duration::from_secs(2);

/// The outcome of a try to add an interval.
pub(super) struct Tried {
    pub(super) interval: Arc<Profile>,
    /// If the store took it, the frames in it that want names.
    pub(super) unnamed: Option<Vec<FrameId>>,
}

pub(super) struct Store {
    folder: PathBuf,
    retention: Retention,
    /// `None` until it can be opened.
    writer: Option<Writer>,
}

impl Store {
    /// A lock or a full disk may pass, and must not keep the agent from sampling and pushing
    /// meanwhile.
    pub(super) fn open(folder: &Path, retention: Retention) -> anyhow::Result<Self> {
        let writer = match Writer::open(folder) {
            Err(Error::Locked | Error::Full) => None,
            opened => Some(
                opened.with_context(|| format!("cannot use the store in {}", folder.display()))?,
            ),
        };
        Ok(Self {
            folder: folder.into(),
            retention,
            writer,
        })
    }

    /// The store that is at its path now.
    fn writer(&mut self) -> Result<&mut Writer> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => Writer::open(&self.folder)?,
        };
        let writer = self.writer.insert(writer);
        if writer.reopen_if_gone()? {
            terminal::note("the store was deleted or moved; profiles go to the one at its path");
        }
        Ok(writer)
    }

    fn add(&mut self, interval: &Profile, notes: &mut Notes) -> Result<Vec<FrameId>> {
        let retention = self.retention;
        let writer = self.writer()?;
        // Pruning comes first, since it is what a full disk needs.
        let pruned = match writer.prune(retention, SystemTime::now()) {
            Err(Error::Locked) => return Err(Error::Locked),
            pruned => pruned,
        };
        let unnamed = writer.add(interval)?;
        notes.say(
            pruned
                .err()
                .map(|error| format!("cannot delete old profiles: {error}")),
        );
        Ok(unnamed)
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
    ) -> std::io::Result<Self> {
        let give_up_at = Arc::new(OnceLock::new());
        let work = Work {
            store,
            replies,
            metrics,
            give_up_at: give_up_at.clone(),
            notes: Notes::default(),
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
        // What a panic has left unwritten is still counted as held.
        let _ = self.thread.join();
    }
}

struct Work {
    store: Store,
    replies: Sender<Message>,
    metrics: Arc<Metrics>,
    give_up_at: Arc<OnceLock<Instant>>,
    notes: Notes,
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
            entry.release(&self.metrics.held);
            self.send_leftovers();
            if self.metrics.held.bytes() == 0 {
                allocator::trim();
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
            let _ = self.replies.send(Message::Leftovers(
                writer.unnamed().unwrap_or_default().into(),
            ));
        }
    }

    fn write(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Names(frames) => self.store.writer()?.set_names(frames),
            Change::Interval(interval) => {
                let added = self.store.add(interval, &mut self.notes);
                let tried = Tried {
                    interval: interval.clone(),
                    unnamed: added.as_ref().ok().cloned(),
                };
                let _ = self.replies.send(Message::Tried(tried));
                added.map(drop)
            }
        }
    }

    fn note_failure(&mut self, error: &Error) {
        if !self.is_failing {
            terminal::note(format_args!(
                "cannot store a profile: {error}; sampling goes on, and profiles wait in memory"
            ));
        }
        self.is_failing = true;
        self.metrics.store_failed(error.to_string());
    }

    fn note_success(&mut self) {
        if self.is_failing {
            terminal::note("profiles are being stored again");
        }
        self.is_failing = false;
        self.metrics.stored(
            self.store
                .writer
                .as_ref()
                .and_then(|writer| writer.bytes().ok()),
        );
    }
}
