//! The thread that sends the spool's batches, and decides what to do after each answer.

use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use unspool_profile::printable;

use super::counts::DropReason;
use super::label_budget::LabelBudget;
use super::pace::Pace;
use super::shared::{AfterPause, Shared, State, Topic};
use super::unsent::{Part, Unsent};
use crate::backend::Backend;
use crate::settings::Settings;
use crate::spool::{Attempt, FailedTries, Key};
use crate::transport::{Answer, Transport};
use crate::verdict::{Failure, Verdict};
use crate::{limits, otlp, parca, pyroscope};

/// Once a batch has met this many errors of the server's, a request of it that meets another is
/// dropped.
const MAX_SERVER_ERRORS: u32 = 7;
/// So many requests in a row may be too large, and be halved, before we pause.
const HALVINGS_WITHOUT_PAUSE: u32 = 4;
/// A request of more may be what takes too long for the link, or for a server's deadline.
const LARGE_BYTES: usize = 64 << 10;

pub(super) fn run(shared: &Shared) {
    let mut sender = Sender::new(shared);
    while let Some(attempt) = shared.next_work(begin_attempt) {
        let next = sender.send_batch(attempt);
        shared.lock().under_way = None;
        if let Next::Pause(asked) = next
            && shared.pause(sender.failures, asked) == AfterPause::Stop
        {
            return;
        }
    }
}

fn begin_attempt(state: &mut State) -> Option<Attempt> {
    let attempt = state.spool.next_attempt()?;
    state.under_way = Some(attempt.key);
    Some(attempt)
}

/// What follows a request. After requests that went side by side, the greatest does.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Next {
    GoOn,
    /// For at least as long as the backend has asked.
    Pause(Option<Duration>),
}

/// What has become of a part.
enum Fate {
    Taken { bytes: usize },
    Dropped(DropReason, Next),
    Waits(Next),
}

/// The batch that is being sent.
struct CurrentBatch {
    key: Key,
    /// As they were before this try.
    failed_tries: FailedTries,
    unsent: Unsent,
}

struct Sender<'a> {
    shared: &'a Shared,
    settings: &'a Settings,
    pace: Pace,
    label_budget: LabelBudget,
    /// The pauses since the backend last took a request.
    failures: u32,
    /// The requests since then that were too large.
    halvings: u32,
    /// No request is sent before this, to keep within the backend's rate of bytes.
    next_round: Instant,
    /// The backend has said that it takes nothing older. Its window is an hour by default, but that
    /// is not assumed.
    window_start: Option<SystemTime>,
    /// Why profiles wait, as the user was last told.
    trouble: Option<Verdict>,
}

impl<'a> Sender<'a> {
    fn new(shared: &'a Shared) -> Self {
        let settings = &shared.transport.settings;
        Self {
            shared,
            settings,
            pace: Pace::new(),
            label_budget: LabelBudget::new(settings.backend),
            failures: 0,
            halvings: 0,
            next_round: Instant::now(),
            window_start: None,
            trouble: None,
        }
    }

    /// Sends rounds of requests until the batch is done, or one of them calls for a pause.
    fn send_batch(&mut self, attempt: Attempt) -> Next {
        let Some(mut batch) = self.open(attempt) else {
            return Next::GoOn;
        };
        loop {
            let parts = batch.unsent.next_parts(self.settings, &self.pace);
            if parts.is_empty() {
                self.shared.lock().spool.remove(batch.key);
                return Next::GoOn;
            }
            std::thread::sleep(self.next_round.saturating_duration_since(Instant::now()));
            if self.is_too_old(batch.key) || self.shared.lock().is_too_late() {
                return Next::GoOn;
            }
            if let Next::Pause(asked) = self.send_round(&mut batch, &parts) {
                self.failures = self.failures.saturating_add(1);
                return Next::Pause(asked);
            }
        }
    }

    /// `None` if the batch cannot be sent, and has been dropped.
    fn open(&mut self, attempt: Attempt) -> Option<CurrentBatch> {
        let Attempt {
            key, failed_tries, ..
        } = attempt;
        if self.is_too_old(key) {
            self.drop_batch(key, DropReason::TooOld);
            return None;
        }
        let Some(mut batch) = attempt.read() else {
            self.shared
                .say("a batch in the spool is damaged, and is dropped".into());
            self.drop_batch(key, DropReason::Damaged);
            return None;
        };
        if let Some(name) = self.label_budget.apply(&mut batch.profile) {
            self.shared.say(format!(
                "the label {:.100} would make too many series in {}, so samples go without it",
                printable(name),
                self.settings
            ));
        }
        let unsent = Unsent::new(batch, self.settings, failed_tries.all);
        Some(CurrentBatch {
            key,
            failed_tries,
            unsent,
        })
    }

    fn is_too_old(&self, key: Key) -> bool {
        match (key.start(), self.window_start) {
            (Some(start), Some(window_start)) => start <= window_start,
            _ => false,
        }
    }

    fn drop_batch(&self, key: Key, reason: DropReason) {
        let mut state = self.shared.lock();
        let samples = state.spool.remove(key);
        state.counts.add_dropped(reason, samples);
    }

    /// Sends the parts side by side.
    fn send_round(&mut self, batch: &mut CurrentBatch, parts: &[Part]) -> Next {
        let transport = &self.shared.transport;
        let began = Instant::now();
        let weight: usize = parts.iter().map(|part| part.encoded.weight).sum();
        self.next_round = began + Duration::from_secs_f64(weight as f64 / limits::BYTES_PER_SECOND);
        let requests = parts
            .iter()
            .map(|part| send(transport, &part.encoded.bytes));
        let answers = transport.block_on(join_all(requests));
        if answers.iter().all(Result::is_ok) {
            let largest = parts.iter().map(|part| part.stacks).max();
            self.pace.on_taken(largest.unwrap_or(0), began.elapsed());
        }

        let mut next = Next::GoOn;
        for (part, answer) in parts.iter().zip(answers) {
            let fate = match answer {
                Ok(answer) => self.on_answer(&answer),
                Err(failure) => self.on_failure(batch, part, &failure),
            };
            next = next.max(self.record(batch, part, fate));
        }
        if next != Next::GoOn {
            self.pace.concurrency = 1;
        }
        next
    }

    /// Counts a part that is over, and settles it in the spool. Both are done under one lock, so
    /// that the counts always add up.
    fn record(&self, batch: &mut CurrentBatch, part: &Part, fate: Fate) -> Next {
        let mut state = self.shared.lock();
        let next = match fate {
            Fate::Waits(next) => return next,
            Fate::Taken { bytes } => {
                state.counts.sent += part.samples;
                state.counts.sent_bytes += bytes as u64;
                state.has_overflowed = false;
                Next::GoOn
            }
            Fate::Dropped(reason, next) => {
                state.counts.add_dropped(reason, part.samples);
                next
            }
        };
        let settled = batch.unsent.settle(part);
        state
            .spool
            .settle(batch.key, settled, batch.unsent.samples());
        next
    }

    fn on_answer(&mut self, answer: &Answer) -> Fate {
        let settings = self.settings;
        self.failures = 0;
        self.halvings = 0;
        if self.trouble.take().is_some() {
            self.shared
                .say(format!("{settings} is taking profiles again"));
        }
        if settings.backend.is_otlp() {
            let partial = otlp::partial_success(&answer.message);
            let transport = &self.shared.transport;
            if partial.is_rejected {
                let message = transport.without_secrets(partial.message);
                let note = format!("{settings} has rejected some profiles: {message}");
                self.shared
                    .say_seldom(Topic::Dropped(DropReason::Rejected), note);
                return Fate::Dropped(DropReason::Rejected, Next::GoOn);
            }
            if !partial.message.is_empty() {
                let message = transport.without_secrets(partial.message);
                let note = format!("{settings} takes profiles, but warns: {message}");
                self.shared.say_seldom(Topic::Warning, note);
            }
        }
        Fate::Taken {
            bytes: answer.sent_bytes,
        }
    }

    fn on_failure(&mut self, batch: &CurrentBatch, part: &Part, failure: &Failure) -> Fate {
        self.shared.lock().counts.failures += 1;
        let CurrentBatch {
            key, failed_tries, ..
        } = *batch;
        match failure.verdict {
            // Pyroscope gives this answer, however long we wait, to a request that is larger than
            // its burst. But a tenant that is merely busy must not be sent ever more and smaller
            // requests, so a small one is halved only when it keeps failing.
            Verdict::Throttled if self.failures >= 2 => self.pace.shrink(part.stacks),
            Verdict::Throttled | Verdict::Unavailable if part.encoded.weight > LARGE_BYTES => {
                self.pace.shrink(part.stacks);
            }
            Verdict::Throttled | Verdict::Unavailable | Verdict::Unreachable => {}
            Verdict::TooLarge if part.stacks > 1 => {
                self.pace.on_too_large(part.stacks);
                self.halvings += 1;
                if self.halvings <= HALVINGS_WITHOUT_PAUSE {
                    return Fate::Waits(Next::GoOn);
                }
            }
            // A single stack is to blame only if it fails again when the backend has just taken
            // something else.
            Verdict::TooLarge if failed_tries.all > 0 && self.failures == 0 => {
                return self.give_up(DropReason::TooLarge, failure, Next::GoOn);
            }
            Verdict::TooLarge | Verdict::Refused => {
                self.shared.lock().spool.count_failed_try(key, failed_tries);
            }
            Verdict::ServerError if failed_tries.server_errors < MAX_SERVER_ERRORS => {
                self.shared
                    .lock()
                    .spool
                    .count_server_error(key, failed_tries);
            }
            Verdict::ServerError => {
                return self.give_up(DropReason::Rejected, failure, Next::Pause(failure.delay));
            }
            Verdict::TooOld(start) => {
                self.window_start = start;
                return self.give_up(DropReason::TooOld, failure, Next::GoOn);
            }
            Verdict::Rejected => return self.give_up(DropReason::Rejected, failure, Next::GoOn),
        }
        if self.trouble != Some(failure.verdict) {
            self.trouble = Some(failure.verdict);
            self.shared.say(format!(
                "cannot push to {}: {}; profiles wait in the spool",
                self.settings, failure.cause
            ));
        }
        Fate::Waits(Next::Pause(failure.delay))
    }

    fn give_up(&self, reason: DropReason, failure: &Failure, next: Next) -> Fate {
        let note = format!(
            "cannot push to {}: {}; samples are dropped ({})",
            self.settings,
            failure.cause,
            reason.name()
        );
        self.shared.say_seldom(Topic::Dropped(reason), note);
        Fate::Dropped(reason, next)
    }
}

async fn send(transport: &Transport, bytes: &[u8]) -> Result<Answer, Failure> {
    let timeout = transport.settings.timeout;
    match transport.settings.backend {
        Backend::OtlpHttp => transport.post("", "application/x-protobuf", bytes).await,
        Backend::OtlpGrpc => transport.call(otlp::METHOD, bytes, timeout).await,
        Backend::Pyroscope => {
            transport
                .post(pyroscope::PATH, "application/proto", bytes)
                .await
        }
        Backend::Parca => transport.call(parca::METHOD, bytes, timeout).await,
    }
}
