//! The format's threads, each with its table of samples.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::tracks::{Piece, Track, TrackId, tracks};
use crate::display::{Caption, Kind};
use crate::{Measure, Profile};

/// The format's `RawThread`.
#[derive(Serialize)]
pub(super) struct Thread {
    #[serde(flatten)]
    heading: Value,
    samples: Samples,
}

/// The format's `RawSamplesTable`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Samples {
    stack: Vec<Option<u32>>,
    time: Vec<f64>,
    weight: Vec<f64>,
    weight_type: &'static str,
    /// Without it, a thread that is seldom on the CPU is drawn as always busy.
    #[serde(rename = "threadCPUDelta", skip_serializing_if = "Option::is_none")]
    cpu_microseconds: Option<Vec<u64>>,
    length: usize,
}

/// `stack_rows` has each sample's row in the stack table.
pub(super) fn threads(profile: &Profile, stack_rows: &[Option<u32>]) -> Vec<Thread> {
    let tracks = tracks(profile);
    let process_names = process_names(profile, &tracks);
    let mut threads = Vec::with_capacity(tracks.len());
    for (id, track) in tracks {
        // The profiler needs distinct ids, and accepts text.
        let tid = match id.tid {
            0 => json!(format!("0.{}", id.index)),
            tid => json!(tid),
        };
        let name = thread_name(profile, &track);
        threads.push(Thread {
            heading: heading(&name, &process_names[&id.pid], id.pid, tid),
            samples: samples(profile, track.pieces, stack_rows),
        });
    }
    // The profiler refuses a file with no threads.
    if threads.is_empty() {
        threads.push(Thread {
            heading: heading("no samples", "no samples", 0, json!(0)),
            samples: samples(profile, Vec::new(), stack_rows),
        });
    }
    threads
}

fn thread_name(profile: &Profile, track: &Track) -> String {
    Caption::new(&profile.thread(track.thread).name, Kind::Thread).name
}

/// By pid. A process takes the name of its main thread, or else of its first.
fn process_names(profile: &Profile, tracks: &BTreeMap<TrackId, Track>) -> BTreeMap<u32, String> {
    let mut names = BTreeMap::from([(0, "all threads".to_owned())]);
    for (id, track) in tracks {
        let is_main_thread = id.pid != 0 && id.tid == id.pid;
        if is_main_thread || !names.contains_key(&id.pid) {
            names.insert(id.pid, thread_name(profile, track));
        }
    }
    names
}

fn heading(name: &str, process_name: &str, pid: u32, tid: Value) -> Value {
    json!({
        "name": name,
        "processName": process_name,
        "isMainThread": tid == pid,
        "pid": pid.to_string(),
        "tid": tid,
        "processType": "default",
        "processStartupTime": 0,
        "processShutdownTime": null,
        "registerTime": 0,
        "unregisterTime": null,
        "pausedRanges": [],
        "markers": {
            "data": [],
            "name": [],
            "startTime": [],
            "endTime": [],
            "phase": [],
            "category": [],
            "length": 0,
        },
    })
}

/// One of the format's three types of weight, and how much of it a value of 1 is.
pub(super) fn weight_of(measure: &Measure) -> (&'static str, f64) {
    match measure.seconds() {
        Some(seconds) => ("tracing-ms", seconds * 1e3),
        None if measure.unit == "bytes" => ("bytes", 1.0),
        None => ("samples", 1.0 / measure.parts() as f64),
    }
}

fn samples(profile: &Profile, mut pieces: Vec<Piece>, stack_rows: &[Option<u32>]) -> Samples {
    pieces.sort_by(|a, b| a.time.total_cmp(&b.time));
    let (weight_type, weight_per_count) = weight_of(profile.measure());
    let weight = |piece: &Piece| to_six_places(piece.count as f64 * weight_per_count);
    Samples {
        stack: pieces.iter().map(|it| stack_rows[it.sample]).collect(),
        time: pieces.iter().map(|it| to_six_places(it.time)).collect(),
        weight: pieces.iter().map(weight).collect(),
        weight_type,
        cpu_microseconds: cpu_microseconds(profile, &pieces),
        length: pieces.len(),
    }
}

fn cpu_microseconds(profile: &Profile, pieces: &[Piece]) -> Option<Vec<u64>> {
    let seconds = profile.cpu_period()?.as_secs_f64();
    let microseconds = |piece: &Piece| (piece.count as f64 * seconds * 1e6).round() as u64;
    Some(pieces.iter().map(microseconds).collect())
}

/// Keeps rounding errors from filling the file with digits.
fn to_six_places(number: f64) -> f64 {
    (number * 1e6).round() / 1e6
}
