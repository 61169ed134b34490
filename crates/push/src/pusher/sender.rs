//! The thread that sends the spool's batches.

use std::sync::MutexGuard;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;

use super::pace::Pace;
use super::unsent::{Part, Unsent};
use super::{Shared, State, Topic};
use crate::spool::{Entry, Key};
use crate::transport::{Answer, Transport};
use crate::verdict::{Failure, Verdict};
use crate::{Backend, batch, otlp, parca, pyroscope};

/// How many doubtful answers a batch may have before what gets the next is dropped.
const MAX_ERRORS: u32 = 7;
/// So many requests in a row may be too large, and be halved, before we pause.
const PROMPT_HALVINGS: u32 = 4;
/// A request of more may be what takes too long for the link, or for a server's deadline.
const LARGE_BYTES: usize = 64 << 10;

pub(super) fn run(shared: &Shared) {
    let mut sender = Sender {
        shared,
        pace: Pace::new(),
        failures: 0,
        halvings: 0,
        next_round: Instant::now(),
        window_start: None,
        trouble: None,
    };
    while let Some((key, entry)) = shared.next(|state| {
        state
            .spool
            .next()
            .inspect(|&(key, _)| state.under_way = Some(key))
    }) {
        let next = sender.send_batch(key, &entry);
        shared.lock().under_way = None;
        if let Next::Pause(asked) = next
            && !shared.pause(sender.failures, asked)
        {
            return;
        }
    }
}

/// What follows a request. The greatest holds for those that went side by side.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Next {
    GoOn,
    /// For at least as long as the backend has asked.
    Pause(Option<Duration>),
}

struct Sender<'a> {
    shared: &'a Shared,
    pace: Pace,
    /// The pauses, and the halvings without one, since the backend last took a request.
    failures: u32,
    halvings: u32,
    next_round: Instant,
    /// The backend has said that it takes nothing older. Its window is an hour by default, but that
    /// is not assumed.
    window_start: Option<SystemTime>,
    /// Why profiles wait, as the user was last told.
    trouble: Option<Verdict>,
}

impl Sender<'_> {
    fn send_batch(&mut self, key: Key, entry: &Entry) -> Next {
        let settings = &self.shared.transport.settings;
        if self.is_too_old(key) {
            self.drop_batch(key, "too old");
            return Next::GoOn;
        }
        let Some(batch) = entry.read().ok().and_then(|bytes| batch::unpack(&bytes)) else {
            (self.shared.say)("a batch in the spool is damaged, and is dropped".into());
            self.drop_batch(key, "damaged");
            return Next::GoOn;
        };
        let mut unsent = Unsent::new(batch, settings, entry.strikes);
        loop {
            let parts = unsent.next_parts(settings, self.pace.width, self.pace.most_stacks);
            if parts.is_empty() {
                self.shared.lock().spool.remove(key);
                return Next::GoOn;
            }
            std::thread::sleep(self.next_round.saturating_duration_since(Instant::now()));
            if self.is_too_old(key) || self.shared.lock().is_too_late() {
                return Next::GoOn;
            }
            if let Next::Pause(asked) = self.send_round(key, entry, &mut unsent, &parts) {
                self.failures = self.failures.saturating_add(1);
                return Next::Pause(asked);
            }
        }
    }

    fn is_too_old(&self, (time, _): Key) -> bool {
        self.window_start
            .is_some_and(|start| time != 0 && UNIX_EPOCH + Duration::from_micros(time) <= start)
    }

    fn drop_batch(&self, key: Key, reason: &'static str) {
        let mut state = self.shared.lock();
        let samples = state.spool.remove(key);
        state.drop_samples(reason, samples);
    }

    /// Sends the parts side by side.
    fn send_round(&mut self, key: Key, entry: &Entry, unsent: &mut Unsent, parts: &[Part]) -> Next {
        let transport = &self.shared.transport;
        let began = Instant::now();
        let weight: usize = parts.iter().map(|part| part.encoded.weight).sum();
        self.next_round =
            began + Duration::from_secs_f64(weight as f64 / pyroscope::BYTES_PER_SECOND);
        let answers = transport.block_on(join_all(
            parts
                .iter()
                .map(|part| send(transport, &part.encoded.bytes)),
        ));
        if answers.iter().all(Result::is_ok) {
            let stacks = parts
                .iter()
                .map(|part| part.indexes.len())
                .max()
                .unwrap_or_default();
            self.pace.on_taken(stacks, began.elapsed());
        }
        let mut next = Next::GoOn;
        for (part, answer) in parts.iter().zip(answers) {
            let fate = match answer {
                Ok(answer) => self.on_answer(&answer),
                Err(failure) => self.on_failure(key, entry, part, &failure),
            };
            match fate {
                Fate::Waits(then) => next = next.max(then),
                Fate::Taken { bytes } => {
                    let mut state = self.settle(key, unsent, part);
                    state.counts.sent += part.samples;
                    state.counts.sent_bytes += bytes as u64;
                    state.has_overflowed = false;
                }
                Fate::Dropped(reason, then) => {
                    self.settle(key, unsent, part)
                        .drop_samples(reason, part.samples);
                    next = next.max(then);
                }
            }
        }
        if next != Next::GoOn {
            self.pace.width = 1;
        }
        next
    }

    /// Notes in the spool that a part is over, so that not even a restart sends it again. The lock
    /// is kept for counting it.
    fn settle(&self, key: Key, unsent: &mut Unsent, part: &Part) -> MutexGuard<'_, State> {
        unsent.settle(part);
        let mut state = self.shared.lock();
        match unsent.samples() {
            0 => _ = state.spool.remove(key),
            left => state
                .spool
                .amend(key, &batch::settlement(&part.indexes), left),
        }
        state
    }

    fn on_answer(&mut self, answer: &Answer) -> Fate {
        let transport = &self.shared.transport;
        let settings = &transport.settings;
        self.failures = 0;
        self.halvings = 0;
        if self.trouble.take().is_some() {
            (self.shared.say)(format!("{settings} is taking profiles again"));
        }
        if matches!(settings.backend, Backend::OtlpHttp | Backend::OtlpGrpc) {
            let (rejected, message) = otlp::partial_success(&answer.message);
            // A request has one profile, so that is the one.
            if rejected > 0 {
                let note = format!(
                    "{settings} has rejected some profiles: {}",
                    transport.without_secrets(message)
                );
                self.shared.say_seldom(Topic::Dropped("rejected"), note);
                return Fate::Dropped("rejected", Next::GoOn);
            }
            if !message.is_empty() {
                let note = format!(
                    "{settings} takes profiles, but warns: {}",
                    transport.without_secrets(message)
                );
                self.shared.say_seldom(Topic::Warning, note);
            }
        }
        Fate::Taken {
            bytes: answer.sent_bytes,
        }
    }

    fn on_failure(&mut self, key: Key, entry: &Entry, part: &Part, failure: &Failure) -> Fate {
        self.shared.lock().counts.failures += 1;
        let stacks = part.indexes.len();
        match failure.verdict {
            // Pyroscope gives the same answer, however long we wait, to a request that is larger
            // than its burst. But a tenant that is merely busy must not be sent ever more and
            // smaller requests.
            Verdict::Throttled if self.failures >= 2 => self.pace.shrink(stacks),
            Verdict::Throttled | Verdict::Later if part.encoded.weight > LARGE_BYTES => {
                self.pace.shrink(stacks)
            }
            Verdict::Throttled | Verdict::Later | Verdict::Unreachable => {}
            Verdict::TooLarge if stacks > 1 => {
                self.pace.on_too_large(stacks);
                self.halvings += 1;
                if self.halvings <= PROMPT_HALVINGS {
                    return Fate::Waits(Next::GoOn);
                }
            }
            // A stack is to blame only if it fails again when the backend has just taken something
            // else.
            Verdict::TooLarge if entry.strikes > 0 && self.failures == 0 => {
                return self.dropped("too large", failure, Next::GoOn);
            }
            Verdict::TooLarge | Verdict::Refused => self.shared.lock().spool.strike(key, entry),
            Verdict::Doubtful if entry.errors < MAX_ERRORS => {
                self.shared.lock().spool.strike_for_error(key, entry)
            }
            Verdict::Doubtful => {
                return self.dropped("rejected", failure, Next::Pause(failure.delay));
            }
            Verdict::TooOld(start) => {
                self.window_start = start;
                return self.dropped("too old", failure, Next::GoOn);
            }
            Verdict::Rejected => return self.dropped("rejected", failure, Next::GoOn),
        }
        if self.trouble.replace(failure.verdict) != Some(failure.verdict) {
            let settings = &self.shared.transport.settings;
            (self.shared.say)(format!(
                "cannot push to {settings}: {}; profiles wait in the spool",
                failure.cause
            ));
        }
        Fate::Waits(Next::Pause(failure.delay))
    }

    fn dropped(&self, reason: &'static str, failure: &Failure, then: Next) -> Fate {
        let settings = &self.shared.transport.settings;
        let note = format!(
            "cannot push to {settings}: {}; samples are dropped ({reason})",
            failure.cause
        );
        self.shared.say_seldom(Topic::Dropped(reason), note);
        Fate::Dropped(reason, then)
    }
}

/// What has become of a part.
enum Fate {
    Taken { bytes: usize },
    Dropped(&'static str, Next),
    Waits(Next),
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
