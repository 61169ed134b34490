//! Each thread's samples in time order.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::display::Label;
use crate::{Profile, ThreadId};

/// The profiler draws a sample as an instant, so a long one is cut into pieces: this many more at
/// most, in all.
const MOST_PIECES: u64 = 200_000;

/// `RawThread`
#[derive(Serialize)]
pub(super) struct Thread {
    #[serde(flatten)]
    heading: Value,
    samples: Samples,
}

/// `RawSamplesTable`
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

struct Row {
    /// In milliseconds.
    time: f64,
    stack: Option<u32>,
    count: u64,
}

/// A thread under all its names, of which it shows the last.
struct Track {
    thread: ThreadId,
    rows: Vec<Row>,
    end: f64,
}

/// `stacks` has each sample's row in the stack table.
pub(super) fn of(profile: &Profile, stacks: &[Option<u32>]) -> Vec<Thread> {
    let tracks = tracks(profile, stacks);
    let name =
        |track: &Track| Label::new(&profile.threads[track.thread.0 as usize].name, None).name;
    let mut process_names = BTreeMap::new();
    for (&(pid, tid, _), track) in &tracks {
        if tid == pid || !process_names.contains_key(&pid) {
            process_names.insert(
                pid,
                if pid == 0 {
                    "all threads".into()
                } else {
                    name(track)
                },
            );
        }
    }
    let thread = |((pid, tid, index), track): ((u32, u32, u32), Track)| {
        let id = if tid == 0 {
            json!(format!("0.{index}"))
        } else {
            json!(tid)
        };
        Thread {
            heading: heading(&name(&track), &process_names[&pid], pid, id),
            samples: samples(profile, track.rows),
        }
    };
    let mut threads: Vec<_> = tracks.into_iter().map(thread).collect();
    // The profiler refuses a file with no threads.
    if threads.is_empty() {
        threads.push(Thread {
            heading: heading("no samples", "no samples", 0, json!(0)),
            samples: samples(profile, Vec::new()),
        });
    }
    threads
}

/// By pid and tid, and for threads that have no tid, their index.
fn tracks(profile: &Profile, stacks: &[Option<u32>]) -> BTreeMap<(u32, u32, u32), Track> {
    let milliseconds = profile.seconds_per_count().map(|seconds| seconds * 1e3);
    let piece = milliseconds.map_or(u64::MAX, |each| {
        (each.recip().round() as u64).max(profile.total() / MOST_PIECES + 1)
    });
    let mut tracks = BTreeMap::new();
    let mut add = |index: usize, time: Option<f64>, mut left: u64| {
        let id = profile.samples[index].thread;
        let thread = &profile.threads[id.0 as usize];
        let key = (
            thread.pid,
            thread.tid,
            if thread.tid == 0 { id.0 } else { 0 },
        );
        let track = tracks.entry(key).or_insert_with(|| Track {
            thread: id,
            rows: Vec::new(),
            end: 0.0,
        });
        (track.thread, track.end) = (id, time.unwrap_or(track.end));
        while left > 0 {
            let count = left.min(piece);
            track.rows.push(Row {
                time: track.end,
                stack: stacks[index],
                count,
            });
            track.end += milliseconds.map_or(1.0, |each| each * count as f64);
            left -= count;
        }
    };
    for moment in &profile.timeline {
        add(
            moment.sample as usize,
            Some(moment.time as f64 / 1e3),
            moment.count,
        );
    }
    if profile.timeline.is_empty() {
        // With equal callers side by side, the stack chart is a flame graph.
        let callers = |index: usize| {
            profile.stacks[profile.samples[index].stack.0 as usize]
                .frames
                .iter()
                .rev()
        };
        let mut order = Vec::from_iter(
            (0..stacks.len()).filter(|&index| profile.value(&profile.samples[index]) > 0),
        );
        order.sort_by(|&a, &b| callers(a).cmp(callers(b)));
        order
            .into_iter()
            .for_each(|index| add(index, None, profile.value(&profile.samples[index])));
    }
    tracks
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
        "markers": { "data": [], "name": [], "startTime": [], "endTime": [], "phase": [], "category": [], "length": 0 },
    })
}

fn samples(profile: &Profile, mut rows: Vec<Row>) -> Samples {
    rows.sort_by(|a, b| a.time.total_cmp(&b.time));
    let (weight_type, weight) = match profile.measure().seconds() {
        Some(seconds) => ("tracing-ms", seconds * 1e3),
        None if profile.measure().unit == "bytes" => ("bytes", 1.0),
        None => ("samples", 1.0 / profile.measure().parts() as f64),
    };
    let cpu_seconds = profile
        .seconds_per_count()
        .filter(|_| profile.measure().is_samples());
    let cpu = |seconds: f64| {
        rows.iter()
            .map(|row| (row.count as f64 * seconds * 1e6).round() as u64)
            .collect()
    };
    let to_nanoseconds = |milliseconds: f64| (milliseconds * 1e6).round() / 1e6;
    Samples {
        stack: rows.iter().map(|row| row.stack).collect(),
        time: rows.iter().map(|row| to_nanoseconds(row.time)).collect(),
        weight: rows
            .iter()
            .map(|row| to_nanoseconds(row.count as f64 * weight))
            .collect(),
        weight_type,
        cpu_microseconds: cpu_seconds.map(cpu),
        length: rows.len(),
    }
}
