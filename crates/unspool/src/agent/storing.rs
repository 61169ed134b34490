//! Queues intervals for the store, and has their frames named. It never waits for the store.
//!
//! The store says which frames of an interval are new to it, and only those are named. When it
//! fails or is slow to say, all of them are, since their files may be gone before it recovers.
//! Their names then queue behind the interval.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustc_hash::FxHashSet;
use unspool_profile::FrameId;
use unspool_sampler::FileId;
use unspool_symbols::Options;

use super::backlog::{Backlog, Change};
use super::keeper::{Message, Notes};
use super::metrics::Metrics;
use super::namer::{Named, Namer, Sampled};
use super::writer::{Store, Tried, WriterThread};
use crate::assemble::Assembly;
use crate::terminal::{self, counted};

/// At the end, the store has this long to say which frames of the last interval are new.
const LAST_ANSWER: Duration = Duration::from_secs(2);
/// Past this many frames that were named without asking the store, they are forgotten, and may be
/// named again.
const MAX_ASKED: usize = 1 << 16;

pub(super) struct Storing {
    backlog: Backlog,
    writer: WriterThread,
    namer: Namer,
    metrics: Arc<Metrics>,
    /// The latest interval, until the store has tried it.
    untried: Option<Sampled>,
    /// The frames that have gone to the namer since the store last answered in time.
    asked: FxHashSet<(FileId, u64)>,
    /// Of the intervals that found no room since one last did: their samples, and those that they
    /// had lost.
    dropped: u64,
    lost: u64,
}

impl Storing {
    /// The store's answers and the names come back through `messages`, for [`Storing::receive`].
    pub(super) fn start(
        store: Store,
        backlog_size: u64,
        naming: Options,
        messages: Sender<Message>,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        let (backlog, queue) = Backlog::new(backlog_size, metrics.held.clone());
        let writer = WriterThread::start(store, queue, messages.clone(), metrics.clone())?;
        let namer = Namer::start(naming, messages)?;
        Ok(Self {
            backlog,
            writer,
            namer,
            metrics,
            untried: None,
            asked: FxHashSet::default(),
            dropped: 0,
            lost: 0,
        })
    }

    /// Queues an interval if there is room for it.
    pub(super) fn keep(&mut self, assembly: &Assembly) {
        let profile = &assembly.profile;
        if self.backlog.has_room_for(profile) {
            return self.queue(assembly);
        }
        if self.dropped == 0 && profile.total() > 0 {
            terminal::note(
                "the profiles that wait for the store have filled --backlog-size, so later ones are dropped",
            );
        }
        self.dropped += profile.total();
        self.lost += profile.lost;
        self.metrics.dropped("store", profile.total());
        self.stop_waiting_for_store();
        // The namer still learns from it which files have gone.
        self.name(&Sampled::new(assembly, Arc::default()), &[]);
    }

    /// Queues an interval, room or not.
    pub(super) fn queue(&mut self, assembly: &Assembly) {
        self.stop_waiting_for_store();
        if self.dropped > 0 {
            terminal::note(format_args!(
                "the store lacks {} that found no room",
                counted(self.dropped, "sample")
            ));
        }
        let mut profile = assembly.profile.clone();
        profile.timeline = Vec::new();
        profile.lost += std::mem::take(&mut self.dropped) + std::mem::take(&mut self.lost);
        let profile = Arc::new(profile);
        self.untried = Some(Sampled::new(assembly, profile.clone()));
        self.backlog.push(Change::Interval(profile));
    }

    /// Takes a message from the writer or the namer.
    pub(super) fn receive(&mut self, message: Message, notes: &mut Notes) {
        match message {
            Message::Tried(tried) => self.take_answer(tried),
            Message::Leftovers(frames) => self.namer.search_for(*frames),
            Message::Named(named) => self.keep_names(*named, notes),
            Message::Interval(..) | Message::Last(..) => {}
        }
    }

    fn take_answer(&mut self, Tried { interval, unnamed }: Tried) {
        let is_latest = |latest: &mut Sampled| Arc::ptr_eq(&latest.profile, &interval);
        let Some(latest) = self.untried.take_if(is_latest) else {
            return;
        };
        match unnamed {
            Some(unnamed) => {
                self.asked = FxHashSet::default();
                self.name(&latest, &unnamed);
            }
            None => self.name_all(&latest),
        }
    }

    fn stop_waiting_for_store(&mut self) {
        if let Some(latest) = self.untried.take() {
            self.name_all(&latest);
        }
    }

    fn name_all(&mut self, interval: &Sampled) {
        if self.asked.len() > MAX_ASKED {
            self.asked.clear();
        }
        let mut new = Vec::new();
        for (index, frame) in (0..).zip(&interval.profile.frames) {
            if let Some(file) = interval.file_of(frame.mapping)
                && self.asked.insert((file, frame.address))
            {
                new.push(FrameId(index));
            }
        }
        self.name(interval, &new);
    }

    fn name(&mut self, interval: &Sampled, frames: &[FrameId]) {
        self.namer.add(interval, frames);
        self.metrics.naming(self.namer.counts());
    }

    fn keep_names(&mut self, named: Named, notes: &mut Notes) {
        // Most files have no debug file, and a line for each would fill the log.
        notes.say(
            named
                .notes
                .iter()
                .filter(|note| !note.starts_with("no debug files for"))
                .cloned(),
        );
        self.namer.settle(&named);
        // Only the frames of queued intervals are named, so these need no limit of their own.
        self.backlog.push(Change::Names(named.profile.into()));
    }

    /// Names what it can by `deadline`, and gives the store its last tries.
    pub(super) fn finish(
        mut self,
        inbox: &Receiver<Message>,
        deadline: Instant,
        notes: &mut Notes,
    ) {
        let answer_by = Instant::now() + LAST_ANSWER;
        while self.untried.is_some()
            && let Ok(message) =
                inbox.recv_timeout(answer_by.saturating_duration_since(Instant::now()))
        {
            self.receive(message, notes);
        }
        self.stop_waiting_for_store();
        while Instant::now() < deadline
            && let Some(named) = self.namer.name_one_now()
        {
            self.keep_names(named, notes);
        }
        drop(self.backlog);
        self.writer.finish();
    }
}
