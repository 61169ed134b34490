//! The Firefox Profiler's processed format, with the names of `src/types/profile.ts` in
//! <https://github.com/firefox-devtools/profiler>. The profiler upgrades files of any earlier
//! version than its own.
//!
//! The `fxprof-processed-profile` crate, at 0.8, has no way to write files, lines, inlining or
//! fractional weights.

mod category;
mod tables;
mod threads;

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{Profile, printable};
use category::Category;
use tables::{Shared, Tables};
use threads::Thread;

const VERSION: u32 = 70;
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
    let mut stacks = Vec::with_capacity(profile.samples.len());
    for sample in &profile.samples {
        let row = tables.stack(profile, sample);
        if row.is_some_and(|row| row as usize >= MOST_STACK_ROWS) {
            return Err(io::Error::other(format!(
                "its call tree exceeds the limit of {MOST_STACK_ROWS} nodes"
            )));
        }
        stacks.push(row);
    }
    let threads = threads::of(profile, &stacks);
    let (libs, shared) = tables.finish();
    Ok(serde_json::to_writer(
        out,
        &File {
            meta: meta(profile),
            libs,
            shared,
            threads,
        },
    )?)
}

fn meta(profile: &Profile) -> Value {
    let start = profile
        .start
        .and_then(|start| start.duration_since(UNIX_EPOCH).ok())
        .unwrap_or_default();
    let times = if profile.timeline.is_empty() {
        "not recorded: stacks are laid end to end"
    } else {
        "as recorded"
    };
    let facts = [
        ("Total", profile.total_in_words()),
        ("Times", times.into()),
        ("Lost samples", profile.lost.to_string()),
    ];
    let facts =
        facts.map(|(label, value)| json!({ "label": label, "format": "string", "value": value }));
    let mut meta = json!({
        "preprocessedProfileVersion": VERSION,
        // That of Gecko's own format, which is required but has no bearing on a processed profile.
        "version": 24,
        "product": if profile.title.is_empty() { "unspool".into() } else { printable(&profile.title) },
        "importedFrom": "unspool",
        "interval": profile.cpu_period().map_or(1.0, |period| period.as_secs_f64() * 1e3),
        "startTime": start.as_secs_f64() * 1e3,
        "processType": 0,
        "stackwalk": 1,
        "categories": Category::list(),
        "markerSchema": [],
        "sampleUnits": { "time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs" },
        // Or the profiler would ask Mozilla's symbol server about the files.
        "symbolicated": true,
        "symbolicationNotSupported": true,
        "sourceCodeIsNotOnSearchfox": true,
        "extra": [{ "label": "Recording", "entries": facts }],
    });
    // Left out, the range is that of the samples.
    if let Some(last) = profile
        .timeline
        .last()
        .map(|last| last.time)
        .or((profile.total() == 0).then_some(0))
    {
        meta["profilingStartTime"] = 0.into();
        meta["profilingEndTime"] = (profile.duration.as_secs_f64() * 1e3)
            .max(last as f64 / 1e3 + 1.0)
            .into();
    }
    meta
}
