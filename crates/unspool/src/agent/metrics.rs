//! What the agent says of itself: health, and metrics in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use nix::time::ClockId;
use unspool_push::{Counts, Pusher};
use unspool_sampler::Stats;

use super::backlog::Held;
use crate::http::{self, Request, Response};
use crate::terminal::{counted, grouped};

/// Sampling is taken to be stuck when an interval is overdue by its own length and this.
const GRACE: Duration = Duration::from_secs(30);

pub(super) struct Metrics {
    interval: Duration,
    pusher: Option<Arc<Pusher>>,
    /// What waits for the store.
    pub(super) held: Arc<Held>,
    state: Mutex<State>,
}

struct State {
    stats: Stats,
    intervals: u64,
    closed_at: Instant,
    /// Samples, by why they are not in the store.
    dropped: BTreeMap<&'static str, u64>,
    failure: Option<String>,
    store_bytes: u64,
    /// Frames that wait for their names, and those that were let go without.
    unnamed: (u64, u64),
}

impl Metrics {
    pub(super) fn new(interval: Duration, pusher: Option<Arc<Pusher>>) -> Self {
        let (stats, intervals, failure, store_bytes, unnamed) = Default::default();
        let dropped = [("backlog", 0), ("store", 0)].into();
        Self {
            interval,
            pusher,
            held: Arc::default(),
            state: State {
                stats,
                intervals,
                closed_at: Instant::now(),
                dropped,
                failure,
                store_bytes,
                unnamed,
            }
            .into(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn sampled(&self, stats: &Stats) {
        let mut state = self.state();
        // Some losses are estimates, and a counter must not fall.
        state.stats = Stats {
            lost: stats.lost.max(state.stats.lost),
            ..stats.clone()
        };
        (state.intervals, state.closed_at) = (state.intervals + 1, Instant::now());
    }

    pub(super) fn dropped(&self, reason: &'static str, samples: u64) {
        *self.state().dropped.entry(reason).or_default() += samples;
    }

    /// The store has taken something, and has this size if that is known.
    pub(super) fn stored(&self, bytes: Option<u64>) {
        let mut state = self.state();
        state.failure = None;
        state.store_bytes = bytes.unwrap_or(state.store_bytes);
    }

    pub(super) fn store_failed(&self, cause: String) {
        self.state().failure = Some(cause);
    }

    /// Why the store's last try failed, if it did.
    pub(super) fn store_failure(&self) -> Option<String> {
        self.state().failure.clone()
    }

    pub(super) fn naming(&self, unnamed: (u64, u64)) {
        self.state().unnamed = unnamed;
    }

    pub(super) fn summary(&self) -> String {
        let state = self.state();
        let [lost, dropped] = [state.stats.lost, state.dropped.values().sum()].map(grouped);
        format!(
            "{}; {lost} lost, {dropped} dropped",
            counted(state.stats.samples, "sample")
        )
    }

    pub(super) fn answer(&self, request: &Request) -> Response {
        match request.uri.path() {
            "/metrics" => http::reply(
                "text/plain; version=0.0.4; charset=utf-8",
                self.text().into(),
            ),
            "/healthz" | "/health" => match &*self.state() {
                state if state.closed_at.elapsed() > 2 * self.interval + GRACE => {
                    http::text(StatusCode::SERVICE_UNAVAILABLE, "sampling is stuck")
                }
                State {
                    failure: Some(cause),
                    ..
                } => http::text(
                    StatusCode::SERVICE_UNAVAILABLE,
                    format_args!("cannot store profiles: {cause}"),
                ),
                _ => http::text(StatusCode::OK, "ok"),
            },
            _ => http::text(StatusCode::NOT_FOUND, "there are /metrics and /healthz"),
        }
    }

    fn text(&self) -> String {
        let mut page = Page::default();
        page.add_process();
        self.pusher
            .iter()
            .for_each(|pusher| page.add_push(pusher.counts()));
        let State {
            stats,
            intervals,
            dropped,
            store_bytes,
            unnamed,
            ..
        } = &*self.state();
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
        let walks = [
            ("kernel", stats.walked_in_kernel),
            ("user", stats.walked_in_user),
        ];
        page.add_each(
            "unspool_walks_total",
            "Stacks, by the walker that finished them.",
            "walker",
            walks,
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
            dropped.clone(),
        );
        page.add("unspool_intervals_total", "Profiles closed.", intervals);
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
        page.add("unspool_store_bytes", "The size of the store.", store_bytes);
        page.add(
            "unspool_backlog_samples",
            "Samples that wait in memory for the store.",
            self.held.samples(),
        );
        page.add(
            "unspool_backlog_bytes",
            "The memory that they take.",
            self.held.bytes(),
        );
        page.add(
            "unspool_unnamed_frames",
            "Stored frames that wait for their names.",
            unnamed.0,
        );
        page.add(
            "unspool_abandoned_frames_total",
            "Frames whose file was let go before they were named.",
            unnamed.1,
        );
        page.0
    }
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn describe(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn add(&mut self, name: &str, help: &str, value: impl Display) {
        self.describe(name, help);
        let _ = writeln!(self.0, "{name} {value}");
    }

    /// The label's values are words of our own, which need no escapes.
    fn add_each(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'static str, u64)>,
    ) {
        self.describe(name, help);
        values
            .into_iter()
            .for_each(|(key, value)| _ = writeln!(self.0, "{name}{{{label}=\"{key}\"}} {value}"));
    }

    fn add_push(&mut self, counts: Counts) {
        self.add(
            "unspool_push_samples_total",
            "Samples that the backend has taken.",
            counts.sent,
        );
        self.add(
            "unspool_push_bytes_total",
            "The bodies of the requests that it took them in.",
            counts.sent_bytes,
        );
        self.add_each(
            "unspool_push_dropped_samples_total",
            "Samples that it will never get.",
            "reason",
            counts.dropped,
        );
        self.add(
            "unspool_push_failures_total",
            "Requests with profiles that failed.",
            counts.failures,
        );
        self.add(
            "unspool_spool_samples",
            "Samples that wait for the backend.",
            counts.waiting,
        );
        self.add(
            "unspool_spool_bytes",
            "The size of the spool.",
            counts.waiting_bytes,
        );
        self.add(
            "unspool_uploads_total",
            "Files uploaded for the backend to name frames.",
            counts.uploads[0],
        );
        self.add(
            "unspool_upload_bytes_total",
            "Their size.",
            counts.uploads[1],
        );
        self.add(
            "unspool_upload_failures_total",
            "Files whose upload was given up for now.",
            counts.uploads[2],
        );
    }

    fn add_process(&mut self) {
        let spent = ClockId::CLOCK_PROCESS_CPUTIME_ID
            .now()
            .map(Duration::from)
            .unwrap_or_default();
        self.add(
            "process_cpu_seconds_total",
            "The agent's own CPU time, outside BPF.",
            spent.as_secs_f64(),
        );
        let resident = crate::invoker::status(std::process::id(), "VmRSS")
            .first()
            .map_or(0, |&size| u64::from(size) << 10);
        self.add(
            "process_resident_memory_bytes",
            "Its resident memory, with its rings and tables.",
            resident,
        );
        self.add(
            "process_open_fds",
            "Its open descriptors.",
            std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count),
        );
    }
}
