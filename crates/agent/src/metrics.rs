//! What the agent knows of itself: its health, and counts of what became of its samples.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use unspool_linux::procfs;
use unspool_profile::{counted, grouped};
use unspool_push::{Counts, Pusher};
use unspool_sampler::Stats;

use crate::prometheus::Page;
use crate::store::BacklogSize;

/// Sampling is taken to be stuck when an interval is overdue by its own length and this.
const GRACE: Duration = Duration::from_secs(30);

/// The agent's threads write here, and any thread may read.
pub struct Metrics {
    interval: Duration,
    pusher: Option<Arc<Pusher>>,
    /// What waits for the store.
    pub(crate) backlog: Arc<BacklogSize>,
    state: Mutex<State>,
}

/// Why samples that were taken are not in the store.
pub(crate) enum DropReason {
    /// The keeper was too many intervals behind.
    Backlog,
    /// The store did not take them, and they could not wait.
    Store,
}

struct State {
    /// The sampler's counts as of the last interval.
    stats: Stats,
    intervals: u64,
    closed_at: Instant,
    dropped_for_backlog: u64,
    dropped_for_store: u64,
    store_failure: Option<String>,
    store_bytes: u64,
    unnamed_frames: u64,
    abandoned_frames: u64,
}

impl Metrics {
    pub(crate) fn new(interval: Duration, pusher: Option<Arc<Pusher>>) -> Self {
        let state = State {
            stats: Stats::default(),
            intervals: 0,
            closed_at: Instant::now(),
            dropped_for_backlog: 0,
            dropped_for_store: 0,
            store_failure: None,
            store_bytes: 0,
            unnamed_frames: 0,
            abandoned_frames: 0,
        };
        Self {
            interval,
            pusher,
            backlog: Arc::default(),
            state: Mutex::new(state),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn count_interval(&self, stats: &Stats) {
        let mut state = self.state();
        // Some losses are estimates, and a counter must not fall.
        let lost = stats.lost.max(state.stats.lost);
        state.stats = stats.clone();
        state.stats.lost = lost;
        state.intervals += 1;
        state.closed_at = Instant::now();
    }

    pub(crate) fn count_dropped(&self, reason: DropReason, samples: u64) {
        match reason {
            DropReason::Backlog => self.state().dropped_for_backlog += samples,
            DropReason::Store => self.state().dropped_for_store += samples,
        }
    }

    /// The store has taken something, and has this size if that is known.
    pub(crate) fn store_succeeded(&self, bytes: Option<u64>) {
        let mut state = self.state();
        state.store_failure = None;
        if let Some(bytes) = bytes {
            state.store_bytes = bytes;
        }
    }

    pub(crate) fn store_failed(&self, cause: String) {
        self.state().store_failure = Some(cause);
    }

    /// Why the store's last try failed, if it did.
    pub(crate) fn store_failure(&self) -> Option<String> {
        self.state().store_failure.clone()
    }

    /// Sets the frames that wait for their names, and those that were let go without.
    pub(crate) fn set_naming(&self, unnamed_frames: u64, abandoned_frames: u64) {
        let mut state = self.state();
        state.unnamed_frames = unnamed_frames;
        state.abandoned_frames = abandoned_frames;
    }

    /// `1,234 samples; 0 lost, 0 dropped`
    pub fn summary(&self) -> String {
        let state = self.state();
        let of_heap = state.stats.heap.as_ref().map_or(String::new(), |heap| {
            format!("; {} sampled", counted(heap.allocations, "allocation"))
        });
        format!(
            "{}; {} lost, {} dropped{of_heap}",
            counted(state.stats.samples, "sample"),
            grouped(state.stats.lost),
            grouped(state.dropped_for_backlog + state.dropped_for_store)
        )
    }

    /// The error says what is wrong with sampling or with the store. A backend's trouble does not
    /// count, since restarting the agent would not help.
    pub fn health(&self) -> Result<(), String> {
        let state = self.state();
        if state.closed_at.elapsed() > 2 * self.interval + GRACE {
            return Err("sampling is stuck".into());
        }
        match &state.store_failure {
            Some(cause) => Err(format!("cannot store profiles: {cause}")),
            None => Ok(()),
        }
    }

    /// All the metrics, in Prometheus's text format.
    pub fn prometheus_text(&self) -> String {
        let mut page = Page::default();
        add_process(&mut page);
        if let Some(pusher) = &self.pusher {
            add_push(&mut page, pusher.counts());
        }
        let state = self.state();
        add_sampling(&mut page, &state);
        add_store(&mut page, &state, &self.backlog);
        page.into_text()
    }
}

fn add_sampling(page: &mut Page, state: &State) {
    let stats = &state.stats;
    page.add("unspool_samples_total", "Samples taken.", stats.samples);
    page.add(
        "unspool_complete_stacks_total",
        "Samples whose stack reaches its root.",
        stats.complete,
    );
    page.add_each(
        "unspool_cut_stacks_total",
        "Samples whose stack does not.",
        "reason",
        stats.truncated.clone(),
    );
    page.add_each(
        "unspool_walks_total",
        "Stacks, by the walker that finished them.",
        "walker",
        [
            ("kernel", stats.walked_in_kernel),
            ("user", stats.walked_in_user),
        ],
    );
    page.add(
        "unspool_lost_samples_total",
        "Samples that were due and not taken.",
        stats.lost,
    );
    page.add_each(
        "unspool_dropped_samples_total",
        "Samples that were taken, and went no further.",
        "reason",
        [
            ("backlog", state.dropped_for_backlog),
            ("store", state.dropped_for_store),
        ],
    );
    page.add(
        "unspool_intervals_total",
        "Profiles closed.",
        state.intervals,
    );
    page.add(
        "unspool_tables_built_total",
        "Unwind tables built.",
        stats.tables_built,
    );
    page.add(
        "unspool_tables_evicted_total",
        "Unwind tables evicted to keep to --memory-limit.",
        stats.tables_evicted,
    );
    if let Some(heap) = &stats.heap {
        page.add(
            "unspool_heap_samples_total",
            "Allocations sampled.",
            heap.allocations,
        );
        page.add_each(
            "unspool_heap_missed_total",
            "Sampled allocations that were lost or cannot be followed, and frees that went unseen.",
            "what",
            [
                ("allocation", heap.lost_allocations),
                ("unfollowed", heap.unfollowed),
                ("free", heap.lost_frees),
            ],
        );
    }
}

fn add_store(page: &mut Page, state: &State, backlog: &BacklogSize) {
    page.add(
        "unspool_store_bytes",
        "The size of the store.",
        state.store_bytes,
    );
    page.add(
        "unspool_backlog_samples",
        "Samples that wait in memory for the store.",
        backlog.samples(),
    );
    page.add(
        "unspool_backlog_bytes",
        "The memory that they take.",
        backlog.bytes(),
    );
    page.add(
        "unspool_unnamed_frames",
        "Stored frames that wait for their names.",
        state.unnamed_frames,
    );
    page.add(
        "unspool_abandoned_frames_total",
        "Frames whose file was let go before they were named.",
        state.abandoned_frames,
    );
}

fn add_push(page: &mut Page, counts: Counts) {
    page.add(
        "unspool_push_samples_total",
        "Samples that the backend has taken.",
        counts.sent,
    );
    page.add(
        "unspool_push_bytes_total",
        "The bodies of the requests that it took them in.",
        counts.sent_bytes,
    );
    page.add_each(
        "unspool_push_dropped_samples_total",
        "Samples that it will never get.",
        "reason",
        counts.dropped,
    );
    page.add(
        "unspool_push_failures_total",
        "Requests with profiles that failed.",
        counts.failures,
    );
    page.add(
        "unspool_spool_samples",
        "Samples that wait for the backend.",
        counts.waiting,
    );
    page.add(
        "unspool_spool_bytes",
        "The size of the spool.",
        counts.waiting_bytes,
    );
    page.add(
        "unspool_uploads_total",
        "Files uploaded for the backend to name frames.",
        counts.uploads.files,
    );
    page.add(
        "unspool_upload_bytes_total",
        "Their size.",
        counts.uploads.bytes,
    );
    page.add(
        "unspool_upload_failures_total",
        "Files whose upload was given up for now.",
        counts.uploads.failures,
    );
}

fn add_process(page: &mut Page) {
    page.add(
        "process_cpu_seconds_total",
        "The agent's own CPU time, outside BPF.",
        process_cpu_time().as_secs_f64(),
    );
    let resident_kib = procfs::status(std::process::id(), "VmRSS");
    let resident_kib: u64 = resident_kib.and_then(|text| text.parse().ok()).unwrap_or(0);
    page.add(
        "process_resident_memory_bytes",
        "Its resident memory, with its rings and tables.",
        resident_kib * 1024,
    );
    let descriptors = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    page.add("process_open_fds", "Its open descriptors.", descriptors);
}

/// The CPU time of all our threads so far.
pub(crate) fn process_cpu_time() -> Duration {
    let time = ClockId::CLOCK_PROCESS_CPUTIME_ID.now();
    time.map(Duration::from).unwrap_or_default()
}
