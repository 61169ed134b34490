//! The keeper's side of the store: queues intervals for the writer, and has their frames named. It
//! never waits for the store.
//!
//! The store says which frames of an interval are new to it, and only those are named. When it
//! fails or is slow to say, all of them are, since their files may be gone before it recovers.
//! Their names then queue behind the interval.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustc_hash::FxHashSet;
use unspool_profile::{FrameId, Profile, counted};
use unspool_sampler::FileId;
use unspool_session::{ProfileFiles, SampledProfile};
use unspool_symbols::{Note, Options};

use super::backlog::Backlog;
use super::naming::NamingQueue;
use super::writer::{Store, WriterThread};
use crate::message::{Message, NamedFrames, Reply};
use crate::metrics::{DropReason, Metrics};
use crate::report::{ReportOnce, Reporter};

/// At the end, the store has this long to say which frames of the last interval are new.
const LAST_ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// Past this many frames that were named without asking the store, they are forgotten, and may be
/// named again.
const MAX_NAMED_UNASKED: usize = 1 << 16;

/// Where an agent stores its profiles.
pub struct StoreConfig {
    /// The store.
    pub store: Store,
    /// The bytes of memory for the profiles that wait while it is locked, full or slow.
    pub backlog_size: u64,
}

pub(crate) struct StoreQueue {
    backlog: Backlog,
    writer: WriterThread,
    naming: NamingQueue,
    metrics: Arc<Metrics>,
    reporter: Reporter,
    /// The latest interval, until the store has tried it.
    untried: Option<QueuedInterval>,
    /// The files and addresses that have gone to be named since the store last answered in time.
    named_unasked: FxHashSet<(FileId, u64)>,
    /// The samples of the intervals that found no room since one last did.
    dropped: u64,
    /// The samples that those intervals had lost.
    lost: u64,
}

struct QueuedInterval {
    /// The backlog has it too.
    profile: Arc<Profile>,
    files: ProfileFiles,
}

impl StoreQueue {
    /// The store's answers and the names come back through `replies`, for [`Self::receive`].
    pub(crate) fn start(
        config: StoreConfig,
        naming: &Options,
        replies: &Sender<Message>,
        metrics: &Arc<Metrics>,
        reporter: &Reporter,
    ) -> Result<Self> {
        let (backlog, entries) = Backlog::new(config.backlog_size, metrics.backlog.clone());
        let writer = WriterThread::start(
            config.store,
            entries,
            replies.clone(),
            metrics.clone(),
            reporter,
        )?;
        Ok(Self {
            backlog,
            writer,
            naming: NamingQueue::start(naming.clone(), replies.clone())?,
            metrics: metrics.clone(),
            reporter: reporter.clone(),
            untried: None,
            named_unasked: FxHashSet::default(),
            dropped: 0,
            lost: 0,
        })
    }

    /// Queues an interval, or drops it if the backlog is full.
    pub(crate) fn add_if_room(&mut self, sampled: &SampledProfile) {
        let profile = &sampled.profile;
        if self.backlog.has_room_for(profile) {
            self.add(sampled);
            return;
        }
        if self.dropped == 0 && profile.total() > 0 {
            self.reporter.note(
                "the profiles that wait for the store have filled --backlog-size, so later ones \
                 are dropped",
            );
        }
        self.dropped += profile.total();
        self.lost += profile.lost;
        self.metrics
            .count_dropped(DropReason::Store, profile.total());
        self.stop_waiting_for_store();
        // Even a dropped interval shows which files have gone, and so must be named now.
        self.start_naming(&sampled.files);
    }

    /// Queues an interval, even if the backlog is full.
    pub(crate) fn add(&mut self, sampled: &SampledProfile) {
        self.stop_waiting_for_store();
        if self.dropped > 0 {
            let samples = counted(self.dropped, "sample");
            self.reporter
                .note(format_args!("the store lacks {samples} that found no room"));
        }
        let mut profile = sampled.profile.clone();
        profile.lost += self.dropped + self.lost;
        self.dropped = 0;
        self.lost = 0;

        let profile = Arc::new(profile);
        self.backlog.push_interval(profile.clone());
        self.untried = Some(QueuedInterval {
            profile,
            files: sampled.files.clone(),
        });
    }

    /// Takes a reply from the thread that writes or the one that names.
    pub(crate) fn receive(&mut self, reply: Reply, notes: &mut ReportOnce) {
        match reply {
            Reply::Tried { interval, unnamed } => self.take_answer(&interval, unnamed),
            Reply::Leftovers(frames) => self.naming.search_for(frames),
            Reply::Named(named) => self.store_names(named, notes),
        }
    }

    fn take_answer(&mut self, interval: &Arc<Profile>, unnamed: Option<Vec<FrameId>>) {
        // An answer about an earlier interval is too late: all its frames have gone to be named.
        let Some(latest) = self
            .untried
            .take_if(|latest| Arc::ptr_eq(&latest.profile, interval))
        else {
            return;
        };
        let Some(unnamed) = unnamed else {
            self.name_all(&latest);
            return;
        };
        self.named_unasked = FxHashSet::default();
        for id in unnamed {
            self.naming
                .add(latest.profile.frame(id), &latest.profile, &latest.files);
        }
        self.start_naming(&latest.files);
    }

    fn stop_waiting_for_store(&mut self) {
        if let Some(latest) = self.untried.take() {
            self.name_all(&latest);
        }
    }

    fn name_all(&mut self, interval: &QueuedInterval) {
        if self.named_unasked.len() > MAX_NAMED_UNASKED {
            self.named_unasked.clear();
        }
        for frame in &interval.profile.frames {
            if let Some((file, _)) = interval.files.of_mapping(frame.mapping)
                && self.named_unasked.insert((file, frame.address))
            {
                self.naming.add(frame, &interval.profile, &interval.files);
            }
        }
        self.start_naming(&interval.files);
    }

    fn start_naming(&mut self, current: &ProfileFiles) {
        self.naming.start_due_jobs(current);
        self.metrics
            .set_naming(self.naming.unnamed_frames(), self.naming.abandoned_frames());
    }

    fn store_names(&mut self, named: NamedFrames, notes: &mut ReportOnce) {
        for note in &named.notes {
            // Most files of a distribution lack theirs, and a line for each would fill the log.
            if !matches!(note, Note::MissingDebugPackages(_)) {
                notes.note(note);
            }
        }
        self.naming.finish_job(&named);
        // Only the frames of queued intervals are named, so these need no limit of their own.
        self.backlog.push_names(named.frames);
    }

    /// Names what it can by `deadline`, and gives the store its last tries.
    pub(crate) fn finish(
        mut self,
        inbox: &Receiver<Message>,
        deadline: Instant,
        notes: &mut ReportOnce,
    ) {
        let answer_by = Instant::now() + LAST_ANSWER_TIMEOUT;
        while self.untried.is_some() {
            match inbox.recv_timeout(answer_by.saturating_duration_since(Instant::now())) {
                Ok(Message::Reply(reply)) => self.receive(reply, notes),
                Ok(Message::Interval(_) | Message::LastInterval(_)) => {}
                Err(_) => self.stop_waiting_for_store(),
            }
        }
        while Instant::now() < deadline
            && let Some(named) = self.naming.name_one_now()
        {
            self.store_names(named, notes);
        }
        drop(self.backlog);
        self.writer.finish();
    }
}
