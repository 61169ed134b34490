//! A mock that behaves as Pyroscope's distributor does, through its own API and through OTLP.
//!
//! It weighs, checks and stores each series of a request by itself, and answers with the errors of
//! those that failed. It shows one profile for each series and millisecond, and no frame that has
//! no line. Its codes and words are those of Pyroscope 2.2, or for [`Api::OldOtlp`] of 1.20.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use unspool_profile::Profile;
use unspool_push::Flags;

use crate::server::{Reply, Seen, Server, TAKEN};
use crate::wire::Wire;
use crate::{Client, START, each, in_file, profile, varied};

/// The defaults, in bytes and bytes a second.
const BURST: f64 = (2 << 20) as f64;
const RATE: f64 = (4 << 20) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Api {
    Push,
    OtlpHttp,
    OtlpGrpc,
    OldOtlp,
}

const APIS: [Api; 4] = [Api::Push, Api::OtlpHttp, Api::OtlpGrpc, Api::OldOtlp];

type Labels = BTreeMap<String, String>;

struct Series {
    labels: Labels,
    time: SystemTime,
    /// As a pprof.
    size: usize,
    samples: Vec<Sample>,
}

#[derive(Clone)]
struct Sample {
    labels: Labels,
    /// Leaf first.
    functions: Vec<String>,
    count: u64,
}

fn from_push(request: &Wire) -> Vec<Series> {
    let one = |series: &Wire| {
        let raw = &series.at(&[2, 1])[0].0;
        let profile = Profile::read_pprof(&raw[..]).unwrap();
        let sample = |sample: &unspool_profile::Sample| Sample {
            labels: [(
                "thread".into(),
                profile.threads[sample.thread.0 as usize].name.clone(),
            )]
            .into(),
            functions: Vec::new(),
            count: profile.value(sample),
        };
        Series {
            labels: series
                .all(1)
                .iter()
                .map(|pair| (pair.all(1)[0].text(), pair.all(2)[0].text()))
                .collect(),
            time: profile.start.unwrap(),
            size: u32::from_le_bytes(*raw.last_chunk().unwrap()) as usize,
            samples: profile.samples.iter().map(sample).collect(),
        }
    };
    request.all(1).iter().map(one).collect()
}

fn from_otlp(request: &Wire) -> Vec<Series> {
    let [locations, functions, strings, attributes, stacks] =
        [2, 3, 5, 6, 7].map(|table| request.at(&[2, table]));
    let first = |message: &Wire, field| message.all(field).first().map_or(0, Wire::number) as usize;
    // A number makes a label as text does.
    let value = |pair: &Wire| match pair.at(&[2, 1]).first() {
        Some(text) => text.text(),
        None => pair.at(&[2, 3])[0].number().to_string(),
    };
    let sample = |sample: &Wire| {
        let pairs = sample.packed(2).into_iter().map(|index| &attributes[index]);
        let lines = stacks[first(sample, 1)]
            .packed(1)
            .into_iter()
            .flat_map(|index| locations[index].all(3));
        Sample {
            labels: pairs
                .map(|pair| (strings[first(pair, 1)].text(), value(pair)))
                .collect(),
            functions: lines
                .map(|line| strings[first(&functions[first(&line, 1)], 1)].text())
                .collect(),
            count: first(sample, 4) as u64,
        }
    };
    let one = |resource: &Wire| {
        let samples: Vec<_> = resource.at(&[2, 2, 2]).iter().map(sample).collect();
        let nanoseconds = u64::from_le_bytes(resource.at(&[2, 2, 3])[0].0[..].try_into().unwrap());
        Series {
            labels: resource
                .at(&[1, 1])
                .iter()
                .map(|pair| (pair.all(1)[0].text(), value(pair)))
                .collect(),
            time: UNIX_EPOCH + Duration::from_nanos(nanoseconds),
            size: request.all(2)[0].0.len()
                + samples
                    .iter()
                    .map(|each| 2 * each.functions.len() + 12)
                    .sum::<usize>(),
            samples,
        }
    };
    request.all(1).iter().map(one).collect()
}

struct Distributor {
    burst: f64,
    tokens: f64,
    filled: Instant,
    /// The first try of each executable that has `busy` in its name meets the rate limit.
    has_been_busy: Vec<Labels>,
    stored: BTreeMap<(Labels, u128), Vec<Sample>>,
}

enum Refusal {
    Rate,
    Window(String),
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
        let (from, to) = (
            UNIX_EPOCH + START - Duration::from_secs(3600),
            UNIX_EPOCH + START + Duration::from_secs(600),
        );
        if series.time <= from || series.time >= to {
            let [time, from, to] = [series.time, from, to].map(|time| {
                humantime::format_rfc3339_millis(time)
                    .to_string()
                    .replace('T', " ")
                    .replace('Z', " +0000 UTC")
            });
            return Err(Refusal::Window(format!(
                "profile with labels '{:?}' is outside of ingestion window (profile timestamp: {time}, the ingestion \
                 window starts at {from} and ends at {to})",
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
        let all = if api == Api::Push {
            from_push(&seen.messages[0])
        } else {
            from_otlp(&seen.messages[0])
        };
        let refusals: Vec<_> = all
            .into_iter()
            .filter_map(|series| self.push(series).err())
            .collect();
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

struct Pyroscope {
    server: Server,
    state: Arc<Mutex<Distributor>>,
    api: Api,
}

impl Pyroscope {
    fn start(api: Api, burst: f64) -> Self {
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

    fn flags(&self) -> Flags {
        let scheme = match self.api {
            Api::Push => "pyroscope+http",
            Api::OtlpHttp => "otlp+http",
            Api::OtlpGrpc | Api::OldOtlp => "otlp+grpc",
        };
        Flags {
            url: format!("{scheme}://{}", self.server.address),
            ..Flags::default()
        }
    }

    fn client(&self) -> Client {
        Client::with(self.flags(), None, 1 << 30)
    }

    fn samples(&self) -> Vec<Sample> {
        self.state
            .lock()
            .unwrap()
            .stored
            .values()
            .flatten()
            .cloned()
            .collect()
    }

    fn total(&self) -> u64 {
        self.samples().iter().map(|sample| sample.count).sum()
    }

    fn series(&self) -> Vec<Labels> {
        self.state
            .lock()
            .unwrap()
            .stored
            .keys()
            .map(|(labels, _)| labels.clone())
            .collect()
    }
}

#[test]
fn a_series_that_is_refused_is_tried_again_without_those_that_were_stored() {
    each(APIS, |api| {
        let pyroscope = Pyroscope::start(api, BURST);
        let counts = pyroscope
            .client()
            .push(profile("a;f 49\nbusy;f 100\nc;f 48"))
            .drained();
        assert_eq!(
            (counts.sent, pyroscope.total(), counts.failures),
            (197, 197, 1),
            "{api:?}"
        );
    });
}

#[test]
fn a_backlog_keeps_within_the_rate_and_the_burst() {
    let name = "x".repeat(20_000);
    let large = profile(&String::from_iter(
        (0..160).map(|index| format!("app;{name}{index} 1\n")),
    ));
    each([Api::Push, Api::OtlpGrpc], |api| {
        let pyroscope = Pyroscope::start(api, BURST);
        let counts = pyroscope.client().push(large.clone()).drained();
        assert_eq!(
            (counts.sent, pyroscope.total(), counts.failures),
            (160, 160, 0),
            "{api:?}"
        );
    });
}

#[test]
fn a_request_above_a_smaller_burst_is_not_tried_for_ever() {
    each(APIS, |api| {
        let pyroscope = Pyroscope::start(api, 10_000.0);
        let counts = pyroscope.client().push(varied(250)).drained();
        assert!(counts.failures > 0);
        assert_eq!((counts.sent, pyroscope.total()), (250, 250), "{api:?}");
    });
}

#[test]
fn one_refusal_drops_all_that_is_outside_the_window_and_nothing_inside_it() {
    let at = |minutes: u32, text| Profile {
        start: Some(
            UNIX_EPOCH + START - Duration::from_secs(90 * 60) + Duration::from_secs(60) * minutes,
        ),
        ..profile(text)
    };
    each(APIS, |api| {
        let pyroscope = Pyroscope::start(api, BURST);
        let client = pyroscope.client();
        for minutes in [0, 10, 29] {
            client.push(at(minutes, "too large;f 1\nb;f 2"));
        }
        let counts = client.push(at(31, "a;f 20")).drained();
        assert_eq!(
            (
                counts.dropped["too old"],
                counts.failures,
                pyroscope.total()
            ),
            (9, 1, 20),
            "{api:?}"
        );
        assert!(
            client.said().contains("outside of ingestion window"),
            "{}",
            client.said()
        );

        // One from the server's future will be welcome later.
        let counts = client
            .push(at(110, "a;f 5"))
            .until(|counts| counts.failures > 2);
        assert_eq!(
            (counts.waiting, counts.dropped["too old"]),
            (5, 9),
            "{api:?}"
        );
    });
}

#[test]
fn over_otlp_a_frame_with_no_name_is_still_shown() {
    let pyroscope = Pyroscope::start(Api::OtlpHttp, BURST);
    pyroscope.client().push(in_file()).drained();
    assert_eq!(pyroscope.samples()[0].functions, ["app+0x1234"]);
}

#[test]
fn processes_and_threads_of_one_program_share_a_series_unless_their_ids_are_asked_for() {
    let mut workers = profile("a;f 1\nb;f 2\nc;f 4");
    for thread in &mut workers.threads {
        thread.name = "worker".into();
    }
    workers.thread_labels = vec![workers.thread_labels[0].clone(); 3];
    for api in APIS {
        let pyroscope = Pyroscope::start(api, BURST);
        pyroscope.client().push(workers.clone()).drained();
        assert_eq!(
            (pyroscope.series().len(), pyroscope.total()),
            (1, 7),
            "{api:?}"
        );
    }
    let pyroscope = Pyroscope::start(Api::OtlpGrpc, BURST);
    Client::with(
        Flags {
            sends_pids: true,
            ..pyroscope.flags()
        },
        None,
        1 << 30,
    )
    .push(workers)
    .drained();
    let ids = pyroscope
        .series()
        .into_iter()
        .map(|labels| format!("{} {}", labels["process.pid"], labels["thread.id"]));
    assert_eq!(Vec::from_iter(ids), ["1 101", "2 102", "3 103"]);
}
