//! A mock that behaves as Pyroscope's distributor does, through its own API and through OTLP.
//!
//! It weighs, checks and stores each series of a request by itself, and answers with the errors of
//! those that failed. It shows one profile for each series and millisecond, and no frame that has
//! no line. Its codes and words are those of Pyroscope 2.2, or for [`Api::OldOtlp`] of 1.20.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use unspool_profile::Labels;
use unspool_push::Flags;

use crate::client::{Client, flags};
use crate::profiles::START;
use crate::requests::{Sample, Series, series_in};
use crate::server::{Reply, Seen, Server, TAKEN};

/// The defaults, in bytes and bytes a second.
pub(crate) const BURST: f64 = (2 << 20) as f64;
const RATE: f64 = (4 << 20) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Api {
    Push,
    OtlpHttp,
    OtlpGrpc,
    OldOtlp,
}

pub(crate) const APIS: [Api; 4] = [Api::Push, Api::OtlpHttp, Api::OtlpGrpc, Api::OldOtlp];

struct Distributor {
    burst: f64,
    /// The bytes that it would have taken at the time `filled`.
    tokens: f64,
    filled: Instant,
    /// The first try of each executable that has `busy` in its name meets the rate limit.
    has_been_busy: Vec<Labels>,
    /// By series and millisecond.
    stored: BTreeMap<(Labels, u128), Vec<Sample>>,
}

enum Refusal {
    Rate,
    Window(String),
}

fn as_go_writes(time: SystemTime) -> String {
    let time = Timestamp::try_from(time).unwrap();
    time.strftime("%Y-%m-%d %H:%M:%S%.3f +0000 UTC").to_string()
}

impl Distributor {
    fn push(&mut self, series: Series) -> Result<(), Refusal> {
        self.tokens = self
            .burst
            .min(self.tokens + RATE * self.filled.elapsed().as_secs_f64());
        self.filled = Instant::now();
        if series.labels.values().any(|value| value.contains("busy"))
            && !self.has_been_busy.contains(&series.labels)
        {
            self.has_been_busy.push(series.labels);
            return Err(Refusal::Rate);
        }
        if series.size as f64 > self.tokens {
            return Err(Refusal::Rate);
        }
        self.tokens -= series.size as f64;
        let from = UNIX_EPOCH + START - Duration::from_secs(3600);
        let to = UNIX_EPOCH + START + Duration::from_secs(600);
        if series.time <= from || series.time >= to {
            let [time, from, to] = [series.time, from, to].map(as_go_writes);
            return Err(Refusal::Window(format!(
                "profile with labels '{:?}' is outside of ingestion window (profile timestamp: \
                 {time}, the ingestion window starts at {from} and ends at {to})",
                series.labels
            )));
        }
        let mut by_labels = BTreeMap::<Labels, Vec<Sample>>::new();
        for sample in series.samples {
            let labels = series
                .labels
                .clone()
                .into_iter()
                .chain(sample.labels.clone());
            by_labels.entry(labels.collect()).or_default().push(sample);
        }
        // Its ingesters would hide an exact copy too, but its newer store would not.
        for (labels, samples) in by_labels {
            let key = (
                labels,
                series.time.duration_since(UNIX_EPOCH).unwrap().as_millis(),
            );
            assert!(
                self.stored.insert(key, samples).is_none(),
                "a series has two profiles of one time"
            );
        }
        Ok(())
    }

    fn answer(&mut self, api: Api, seen: &Seen) -> Reply {
        let mut refusals = Vec::new();
        for series in series_in(seen) {
            if let Err(refusal) = self.push(series) {
                refusals.push(refusal);
            }
        }
        let (status, code, text) = match refusals.first() {
            None => return TAKEN,
            Some(Refusal::Rate) => (
                429,
                8,
                "push rate limit (4.0 MiB) exceeded while adding 1.0 KiB",
            ),
            Some(Refusal::Window(text)) => (400, 3, &text[..]),
        };
        let text = format!("push series with index 0 and id  failed: {text}").leak();
        match api {
            Api::Push | Api::OtlpHttp => Reply::Http(status, &[], text),
            Api::OtlpGrpc => Reply::Grpc(code, text, Vec::new()),
            Api::OldOtlp => Reply::Grpc(2, text, Vec::new()),
        }
    }
}

pub(crate) struct Pyroscope {
    server: Server,
    state: Arc<Mutex<Distributor>>,
    api: Api,
}

impl Pyroscope {
    pub(crate) fn start(api: Api, burst: f64) -> Self {
        let state = Distributor {
            burst,
            tokens: burst,
            filled: Instant::now(),
            has_been_busy: Vec::new(),
            stored: BTreeMap::new(),
        };
        let state = Arc::new(Mutex::new(state));
        let own = state.clone();
        Self {
            server: Server::start(move |_, seen| own.lock().unwrap().answer(api, seen)),
            state,
            api,
        }
    }

    pub(crate) fn flags(&self) -> Flags {
        let scheme = match self.api {
            Api::Push => "pyroscope+http",
            Api::OtlpHttp => "otlp+http",
            Api::OtlpGrpc | Api::OldOtlp => "otlp+grpc",
        };
        flags(scheme, &self.server)
    }

    pub(crate) fn client(&self) -> Client {
        Client::with(self.flags(), None, 1 << 30)
    }

    pub(crate) fn samples(&self) -> Vec<Sample> {
        self.state
            .lock()
            .unwrap()
            .stored
            .values()
            .flatten()
            .cloned()
            .collect()
    }

    pub(crate) fn total(&self) -> u64 {
        self.samples().iter().map(|sample| sample.value).sum()
    }

    pub(crate) fn series(&self) -> Vec<Labels> {
        self.state
            .lock()
            .unwrap()
            .stored
            .keys()
            .map(|(labels, _)| labels.clone())
            .collect()
    }
}
