//! The thread that sends the spool's batches.

use unspool_profile::Profile;

use super::{Encoded, Shared};
use crate::spool::{Entry, Key};
use crate::transport::Transport;
use crate::verdict::{Failure, Verdict};
use crate::{Backend, batch, otlp, parca, pyroscope};

/// A batch that is smaller than this is never split before it is tried.
const LEAST_LIMIT: usize = 16 << 10;

/// What a backend has taken.
struct Receipt {
    bytes: usize,
    /// The share of the profiles in it that were rejected, and why.
    rejected: Option<(f64, String)>,
}

pub(super) fn run(shared: &Shared) {
    let settings = &shared.transport.settings;
    let (limit, most_samples) = match settings.backend {
        Backend::OtlpHttp | Backend::OtlpGrpc => (otlp::MAX_BYTES, usize::MAX),
        Backend::Pyroscope => (pyroscope::MAX_BYTES, pyroscope::MAX_SAMPLES),
        Backend::Parca => (parca::MAX_BYTES, usize::MAX),
    };
    let mut sender = Sender { shared, limit, most_samples, failures: 0, last_said: None };
    while let Some((key, entry)) =
        shared.next(|state| state.spool.next().inspect(|&(key, _)| state.under_way = Some(key)))
    {
        let pause = sender.attempt(key, &entry);
        shared.lock().under_way = None;
        if pause.is_some_and(|asked| !shared.pause(sender.failures, asked)) {
            return;
        }
    }
}

struct Sender<'a> {
    shared: &'a Shared,
    /// It falls to what the backend turns out to take.
    limit: usize,
    most_samples: usize,
    /// In a row.
    failures: u32,
    /// The kind of trouble that the user was last told of.
    last_said: Option<Verdict>,
}

impl Sender<'_> {
    /// The result is whether to pause, with how long the backend asked for.
    fn attempt(&mut self, key: Key, entry: &Entry) -> Option<Option<std::time::Duration>> {
        let Some(profile) = entry.read().ok().and_then(|bytes| batch::unpack(&bytes)) else {
            (self.shared.say)("a batch in the spool is damaged, and is dropped".into());
            return self.give_up(key, "damaged");
        };
        let encoded = encode(&self.shared.transport, &profile);
        if profile.samples.len() > 1 && (encoded.weight > self.limit || profile.samples.len() > self.most_samples) {
            return self.split(key, &profile);
        }
        let Failure { verdict, cause } = match send(&self.shared.transport, &encoded) {
            Ok(receipt) => return self.settle(key, receipt),
            Err(failure) => failure,
        };
        self.shared.lock().counts.failures += 1;
        let (outcome, pause) = match verdict {
            Verdict::TooLarge if profile.samples.len() > 1 => {
                self.limit = self.limit.min(encoded.weight / 4 * 3).max(LEAST_LIMIT);
                return self.split(key, &profile);
            }
            Verdict::TooLarge => ("a stack is dropped", self.give_up(key, "too large")),
            Verdict::Later(asked) => ("profiles wait in the spool", Some(asked)),
            Verdict::Doubtful(tries) if entry.strikes + 1 < tries => {
                self.shared.lock().spool.strike(key);
                ("profiles wait in the spool", Some(None))
            }
            Verdict::Doubtful(_) => ("profiles are dropped", self.give_up(key, "rejected").or(Some(None))),
            Verdict::Rejected => ("profiles are dropped", self.give_up(key, "rejected")),
        };
        self.failures = if pause.is_some() { self.failures.saturating_add(1) } else { 0 };
        let kind = if outcome.ends_with("spool") { Verdict::Later(None) } else { Verdict::Rejected };
        self.report(Some(kind), || format!("cannot push to {}: {cause}; {outcome}", self.shared.transport.settings));
        pause
    }

    fn settle<T>(&mut self, key: Key, Receipt { bytes, rejected }: Receipt) -> Option<T> {
        let mut state = self.shared.lock();
        let samples = state.spool.remove(key);
        // The answer does not say which they were.
        let dropped = rejected.as_ref().map_or(0, |(share, _)| (samples as f64 * share).ceil() as u64).min(samples);
        (state.counts.sent, state.counts.sent_bytes) =
            (state.counts.sent + samples - dropped, state.counts.sent_bytes + bytes as u64);
        state.drop_samples("rejected", dropped);
        state.has_overflowed = false;
        drop(state);
        let settings = &self.shared.transport.settings;
        match rejected {
            Some((_, why)) => {
                self.report(Some(Verdict::Rejected), || format!("{settings} has rejected some profiles: {why}"))
            }
            None => self.report(None, || format!("{settings} is taking profiles again")),
        }
        self.failures = 0;
        None
    }

    fn give_up<T>(&self, key: Key, reason: &'static str) -> Option<T> {
        let mut state = self.shared.lock();
        let samples = state.spool.remove(key);
        state.drop_samples(reason, samples);
        None
    }

    /// The halves take its place in the spool, so that one which gets through is not sent again with the other.
    fn split<T>(&self, key: Key, profile: &Profile) -> Option<T> {
        let mut samples = Vec::from_iter(&profile.samples);
        samples.sort_by_key(|sample| sample.thread);
        let halves = samples.chunks(samples.len().div_ceil(2)).map(|half| batch::part(profile, half.iter().copied()));
        let halves: Vec<_> = halves.map(|half| (half.total(), batch::pack(half))).collect();
        let mut state = self.shared.lock();
        halves.into_iter().for_each(|(samples, bytes)| state.spool.add(key.0, samples, bytes));
        state.spool.remove(key);
        None
    }

    /// Speaks only when the kind of trouble changes.
    fn report(&mut self, kind: Option<Verdict>, text: impl FnOnce() -> String) {
        if std::mem::replace(&mut self.last_said, kind) != kind {
            (self.shared.say)(text());
        }
    }
}

fn encode(transport: &Transport, profile: &Profile) -> Encoded {
    match transport.settings.backend {
        Backend::OtlpHttp | Backend::OtlpGrpc => otlp::encode(profile, &transport.settings.resource),
        Backend::Pyroscope => pyroscope::encode(profile),
        Backend::Parca => parca::encode(profile),
    }
}

fn send(transport: &Transport, Encoded { bytes, profiles, .. }: &Encoded) -> Result<Receipt, Failure> {
    let (answer, bytes) = match transport.settings.backend {
        Backend::OtlpHttp => transport.post("", "application/x-protobuf", bytes)?,
        Backend::OtlpGrpc => transport.call(otlp::METHOD, bytes)?,
        Backend::Pyroscope => (Vec::new(), transport.post(pyroscope::PATH, "application/proto", bytes)?.1),
        Backend::Parca => (Vec::new(), transport.call(parca::METHOD, bytes)?.1),
    };
    let (count, why) = otlp::rejected(&answer);
    Ok(Receipt {
        bytes,
        rejected: (count > 0).then(|| (count as f64 / *profiles as f64, transport.without_secrets(why))),
    })
}
