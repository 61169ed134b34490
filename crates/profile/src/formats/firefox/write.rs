//! The file as a whole, and what it says of the recording.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use serde::Serialize;
use serde_json::{Value, json};

use super::category::Category;
use super::tables::{Shared, Tables};
use super::threads::{Thread, threads};
use crate::{Profile, printable};

const VERSION: u32 = 70;
/// The version of Gecko's own format. It is required, but has no bearing on a processed profile.
const GECKO_VERSION: u32 = 24;
/// Each row of the stack table takes about 50 bytes here, and more in a browser.
const MOST_STACK_ROWS: usize = 10_000_000;

#[derive(Serialize)]
struct File {
    meta: Value,
    libs: Vec<Value>,
    shared: Shared,
    threads: Vec<Thread>,
}

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut tables = Tables::new(profile);
    let mut stack_rows = Vec::with_capacity(profile.samples.len());
    for sample in &profile.samples {
        let row = tables.stack(profile, sample);
        if row.is_some_and(|row| row as usize >= MOST_STACK_ROWS) {
            return Err(io::Error::other(format!(
                "its call tree exceeds the limit of {MOST_STACK_ROWS} nodes"
            )));
        }
        stack_rows.push(row);
    }
    let file = File {
        meta: meta(profile),
        libs: tables.libs(),
        shared: tables.into_shared(),
        threads: threads(profile, &stack_rows),
    };
    Ok(serde_json::to_writer(out, &file)?)
}

fn meta(profile: &Profile) -> Value {
    let start = profile.start.unwrap_or(UNIX_EPOCH);
    let start = start.duration_since(UNIX_EPOCH).unwrap_or_default();
    let product = match profile.title.as_str() {
        "" => "unspool",
        title => title,
    };
    let interval = match profile.cpu_period() {
        Some(period) => period.as_secs_f64() * 1e3,
        None => 1.0,
    };
    let mut meta = json!({
        "preprocessedProfileVersion": VERSION,
        "version": GECKO_VERSION,
        "product": printable(product),
        "importedFrom": "unspool",
        "interval": interval,
        "startTime": start.as_secs_f64() * 1e3,
        "processType": 0,
        "stackwalk": 1,
        "categories": Category::list(),
        "markerSchema": [],
        "sampleUnits": { "time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs" },
        // Without these, the profiler would ask Mozilla's servers about the user's files.
        "symbolicated": true,
        "symbolicationNotSupported": true,
        "sourceCodeIsNotOnSearchfox": true,
        "extra": [{ "label": "Recording", "entries": facts(profile) }],
        // The format has no place for these, which `diff` needs when the file is read again.
        "unspool": {
            "measure": profile.measure().name,
            "unit": profile.measure().unit,
            "ranToEnd": profile.ran_to_end,
            "failure": profile.failure,
        },
    });
    if let Some(end) = end_in_milliseconds(profile) {
        meta["profilingStartTime"] = 0.into();
        meta["profilingEndTime"] = end.into();
    }
    meta
}

/// What the profiler lists in its panel about the file.
fn facts(profile: &Profile) -> [Value; 3] {
    let times = if profile.timeline.is_empty() {
        "not recorded: stacks are laid end to end"
    } else {
        "as recorded"
    };
    let fact = |label, value: &str| json!({ "label": label, "format": "string", "value": value });
    [
        fact("Total", &profile.total_in_words()),
        fact("Times", times),
        fact("Lost samples", &profile.lost.to_string()),
    ]
}

/// Where the profiler's axis of time ends. It is `None` if the samples are laid end to end, since
/// the profiler then takes the range that they fill.
fn end_in_milliseconds(profile: &Profile) -> Option<f64> {
    let last_microseconds = match profile.timeline.last() {
        Some(moment) => moment.time,
        None if profile.total() == 0 => 0,
        None => return None,
    };
    let duration = profile.duration.as_secs_f64() * 1e3;
    Some(duration.max(last_microseconds as f64 / 1e3 + 1.0))
}
