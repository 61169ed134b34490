//! The keeper is the thread that makes a profile of each interval, and passes it on to the store
//! and the backend. It waits for neither: each has a queue and a thread of its own.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use unspool_linux::this_process::trim_allocator;
use unspool_profile::{MappingId, counted};
use unspool_sampler::FileId;
use unspool_session::{Namer, SampledProfile, Scope, TalliedRecording, assemble, code_hash};
use unspool_symbols::Options;

use crate::clock::TimeSpan;
use crate::labels::Labeller;
use crate::message::{Interval, Message};
use crate::metrics::{DropReason, Metrics};
use crate::push::PushQueue;
use crate::report::{ReportOnce, Reporter};
use crate::store::{StoreConfig, StoreQueue};
use crate::wait::wait_until;

/// With this many intervals waiting, the next is dropped.
const MAX_WAITING: usize = 32;
/// At the end, names are looked up for this long.
const NAMING_TIMEOUT: Duration = Duration::from_secs(10);
/// By this long after the end, the thread is taken to be stuck, as on a disk that hangs.
const FINISH_TIMEOUT: Duration = Duration::from_secs(20);

/// The sampling thread's end of the keeper.
pub(crate) struct Keeper {
    messages: Sender<Message>,
    /// Each interval that waits for the keeper holds a clone of this, so its count of references
    /// tells how many wait.
    tickets: Arc<()>,
    thread: JoinHandle<()>,
    metrics: Arc<Metrics>,
    reporter: Reporter,
    /// The sampler counts from the start of the recording. These are its counts as of the last
    /// interval.
    samples_so_far: u64,
    lost_so_far: u64,
    /// The samples, taken or lost, of the intervals that were dropped since one was sent.
    dropped: u64,
}

impl Keeper {
    pub(crate) fn start(
        store: Option<StoreConfig>,
        push: Option<PushQueue>,
        labeller: Arc<Labeller>,
        naming: Options,
        metrics: &Arc<Metrics>,
        reporter: &Reporter,
    ) -> Result<Self> {
        let (messages, inbox) = channel();
        let store = match store {
            Some(config) => Some(StoreQueue::start(
                config, &naming, &messages, metrics, reporter,
            )?),
            None => None,
        };
        let work = KeeperThread {
            store,
            push,
            labeller,
            namer: Namer::new(naming).with_cache(),
            code_hashes: FxHashMap::default(),
            notes: ReportOnce::new(reporter.clone()),
        };
        let thread = std::thread::Builder::new()
            .name("unspool-keeper".into())
            .spawn(move || work.run(&inbox))?;
        Ok(Self {
            messages,
            tickets: Arc::new(()),
            thread,
            metrics: metrics.clone(),
            reporter: reporter.clone(),
            samples_so_far: 0,
            lost_so_far: 0,
            dropped: 0,
        })
    }

    /// Sends an interval to the keeper, or drops it if too many wait already.
    pub(crate) fn give(&mut self, span: TimeSpan, tallied: TalliedRecording) {
        let was_dropping = self.dropped > 0;
        let has_room = self.waiting() < MAX_WAITING;
        let samples = tallied.recording.stats.samples - self.samples_so_far;
        let interval = self.close(span, tallied);
        let lost = interval.lost;
        if has_room && self.messages.send(Message::Interval(interval)).is_ok() {
            return;
        }
        if !was_dropping {
            let note =
                "intervals end faster than profiles can be made of them, so some are dropped";
            self.reporter.note(note);
        }
        self.dropped = lost + samples;
        self.metrics.count_dropped(DropReason::Backlog, samples);
    }

    /// Returns when the store's queue and the backend's have every interval. The store's last tries
    /// go on meanwhile.
    pub(crate) fn give_last(
        mut self,
        span: TimeSpan,
        tallied: TalliedRecording,
    ) -> FinishingKeeper {
        let interval = self.close(span, tallied);
        let _ = self.messages.send(Message::LastInterval(interval));
        let deadline = Instant::now() + FINISH_TIMEOUT;
        wait_until(deadline, || self.waiting() == 0);
        FinishingKeeper {
            keeper: self,
            deadline,
        }
    }

    fn close(&mut self, span: TimeSpan, tallied: TalliedRecording) -> Box<Interval> {
        let stats = &tallied.recording.stats;
        self.metrics.count_interval(stats);
        // Some losses are estimates, so the sampler's count of them can fall.
        let newly_lost = stats.lost.saturating_sub(self.lost_so_far);
        self.lost_so_far += newly_lost;
        self.samples_so_far = stats.samples;
        Box::new(Interval {
            span,
            tallied,
            lost: newly_lost + std::mem::take(&mut self.dropped),
            ticket: self.tickets.clone(),
        })
    }

    /// How many intervals the keeper has not finished with.
    fn waiting(&self) -> usize {
        Arc::strong_count(&self.tickets) - 1
    }
}

/// A keeper that has been given its last interval.
pub(crate) struct FinishingKeeper {
    keeper: Keeper,
    deadline: Instant,
}

impl FinishingKeeper {
    /// The error is why some profiles are not in the store.
    pub(crate) fn finish(self) -> Result<()> {
        let keeper = self.keeper;
        wait_until(self.deadline, || keeper.thread.is_finished());
        let unwritten = keeper.metrics.backlog.samples();
        if unwritten > 0 {
            keeper.metrics.count_dropped(DropReason::Store, unwritten);
            let cause = keeper.metrics.store_failure();
            bail!(
                "the store did not take the last {}: {}",
                counted(unwritten, "sample"),
                cause.as_deref().unwrap_or("it is too slow")
            );
        }
        let has_intervals_waiting = keeper.waiting() > 0;
        if keeper.thread.is_finished() && keeper.thread.join().is_err() {
            bail!("making profiles failed unexpectedly");
        }
        if has_intervals_waiting {
            bail!("the last profiles were not made in time");
        }
        Ok(())
    }
}

struct KeeperThread {
    store: Option<StoreQueue>,
    push: Option<PushQueue>,
    labeller: Arc<Labeller>,
    /// It names only the kernel's frames. Those in files take longer, and have other threads.
    namer: Namer,
    code_hashes: FxHashMap<FileId, Option<u64>>,
    notes: ReportOnce,
}

impl KeeperThread {
    fn run(mut self, inbox: &Receiver<Message>) {
        for message in inbox {
            match message {
                Message::Interval(interval) => {
                    let _ticket = self.pass_on(*interval, StoreQueue::add_if_room);
                }
                Message::LastInterval(interval) => {
                    // The last needs no room in the store's queue, since nothing follows it. And it
                    // must not be dropped, since it holds the count of what was dropped before it.
                    let _ticket = self.pass_on(*interval, StoreQueue::add);
                    self.push = None;
                    break;
                }
                Message::Reply(reply) => {
                    if let Some(store) = &mut self.store {
                        store.receive(reply, &mut self.notes);
                    }
                }
            }
        }
        if let Some(store) = self.store {
            store.finish(inbox, Instant::now() + NAMING_TIMEOUT, &mut self.notes);
        }
    }

    /// Queues the interval's profile for the store and the backend. Gives back its ticket.
    fn pass_on(
        &mut self,
        interval: Interval,
        add_to_store: fn(&mut StoreQueue, &SampledProfile),
    ) -> Arc<()> {
        let mut sampled = self.make_profile(interval.tallied);
        sampled.profile.start = Some(interval.span.start);
        sampled.profile.duration = interval.span.duration;
        sampled.profile.lost = interval.lost;
        if let Some(store) = &mut self.store {
            add_to_store(store, &sampled);
        }
        match &self.push {
            Some(push) => push.add(sampled),
            None => drop(sampled),
        }
        trim_allocator();
        interval.ticket
    }

    fn make_profile(&mut self, tallied: TalliedRecording) -> SampledProfile {
        for note in &tallied.recording.notes {
            self.notes.note(note);
        }
        let descriptions = tallied.recording.descriptions.iter();
        let labels = descriptions
            .map(|process| self.labeller.labels_of(process))
            .collect();

        let mut sampled = assemble(tallied);
        sampled.profile.thread_labels = labels;
        self.add_code_hashes(&mut sampled);
        for note in self.namer.name(&mut sampled, Scope::Kernel) {
            self.notes.note(note);
        }
        sampled
    }

    /// Whoever names the frames later recognises their files by these.
    fn add_code_hashes(&mut self, sampled: &mut SampledProfile) {
        let SampledProfile { profile, files, .. } = sampled;
        self.code_hashes.retain(|&id, _| files.get(id).is_some());
        for (mapping_id, mapping) in (0..).map(MappingId).zip(&mut profile.mappings) {
            if let Some((id, file)) = files.of_mapping(mapping_id) {
                mapping.code_hash = *self
                    .code_hashes
                    .entry(id)
                    .or_insert_with(|| code_hash(file));
            }
        }
    }
}
