//! From a file that we have written back to the model. The format changes too often for others' to be
//! read.

use std::time::{Duration, UNIX_EPOCH};

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::category::Category;
use super::threads::weight_of;
use crate::display::truncation_reason;
use crate::formats::builder::{Builder, Subject};
use crate::formats::input::MOST_FRAMES;
use crate::formats::json::{entry, parse};
use crate::{Code, Error, LabelSetId, Labels, Line, Measure, Profile, Stack, StackId, Thread};

const FORMAT: &str = "a file for the Firefox Profiler";

#[derive(Deserialize)]
struct Heading {
    meta: Value,
}

#[derive(Deserialize)]
struct File {
    libs: Vec<Lib>,
    shared: Shared,
    threads: Vec<Track>,
}

#[derive(Deserialize)]
struct Lib {
    path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shared {
    stack_table: Stacks,
    frame_table: Frames,
    func_table: Funcs,
    sources: Sources,
    string_array: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stacks {
    frame: Vec<usize>,
    prefix_offset: Vec<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Frames {
    func: Vec<usize>,
    category: Vec<u8>,
    line: Vec<Option<u32>>,
    inline_depth: Vec<u8>,
    lib: Vec<i64>,
}

#[derive(Deserialize)]
struct Funcs {
    name: Vec<usize>,
    source: Vec<Option<usize>>,
}

#[derive(Deserialize)]
struct Sources {
    filename: Vec<usize>,
}

#[derive(Deserialize)]
struct Track {
    name: String,
    pid: String,
    tid: Value,
    samples: Samples,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Samples {
    stack: Vec<Option<usize>>,
    time: Vec<f64>,
    weight: Vec<f64>,
    weight_type: String,
    #[serde(rename = "threadCPUDelta")]
    cpu: Option<Vec<u64>>,
}

pub(crate) fn read(text: &str) -> Result<Profile, Error> {
    let Heading { meta } = parse(text, FORMAT)?;
    if meta["importedFrom"] != "unspool" {
        return Err(Error::Unreadable(format!(
            "it is {FORMAT} that unspool did not write; open it at profiler.firefox.com"
        )));
    }
    let file: File = parse(text, FORMAT)?;
    let mut builder = Builder::default();
    let duration = |key: &str| Duration::try_from_secs_f64(meta[key].as_f64()? / 1e3).ok();
    let profile = &mut builder.profile;
    profile.title = meta["product"].as_str().unwrap_or_default().into();
    profile.start = duration("startTime")
        .filter(|time| !time.is_zero())
        .and_then(|time| UNIX_EPOCH.checked_add(time));
    profile.duration = duration("profilingEndTime").unwrap_or_default();
    let lost = meta["extra"][0]["entries"][2]["value"].as_str();
    profile.lost = lost.and_then(|lost| lost.parse().ok()).unwrap_or(0);
    if file.threads.iter().any(|track| track.samples.cpu.is_some()) {
        profile.period = duration("interval").unwrap_or_default();
    }
    let has_times = meta["profilingEndTime"].is_number();

    let own = &meta["unspool"];
    profile.ran_to_end = own["ranToEnd"] == true;
    profile.failure = own["failure"].as_str().map(String::from);
    let measure = match (own["measure"].as_str(), own["unit"].as_str()) {
        (Some(name), Some(unit)) => Measure::new(name, unit),
        _ => file.likely_measure(),
    };
    let (_, weight_per_count) = weight_of(&measure);
    let measure = builder.measure(measure)?;
    let mut known = FxHashMap::default();
    for track in &file.threads {
        let thread = Thread {
            pid: track.pid.parse().unwrap_or(0),
            tid: track.tid.as_u64().unwrap_or(0) as u32,
            name: track.name.clone(),
        };
        let thread = builder.thread(thread, Labels::new())?;
        let samples = &track.samples;
        for (index, &row) in samples.stack.iter().enumerate() {
            let (stack, labels) = match known.get(&row) {
                Some(&known) => known,
                None => *known.entry(row).or_insert(file.stack(row, &mut builder)?),
            };
            let weight = entry(&samples.weight, index, "weight")?;
            let count = (weight / weight_per_count).round() as u64;
            let time = (entry(&samples.time, index, "time")? * 1e3).round() as u64;
            let subject = Subject {
                thread,
                stack,
                labels,
            };
            builder.add(subject, measure, count, has_times.then_some(time))?;
        }
    }
    builder.finish()
}

impl File {
    /// The files of release 0.1 do not name their measure.
    fn likely_measure(&self) -> Measure {
        let mut weights = self.threads.iter().flat_map(|track| &track.samples.weight);
        let has_waits = self
            .shared
            .frame_table
            .category
            .contains(&(Category::Waiting as u8));
        match self
            .threads
            .first()
            .map(|track| track.samples.weight_type.as_str())
        {
            Some("tracing-ms") if has_waits => Measure::time("wall"),
            Some("tracing-ms") => Measure::new("sampled", "nanoseconds"),
            Some("bytes") => Measure::bytes("space"),
            _ if weights.all(|weight| weight.fract() == 0.0) => Measure::samples(),
            _ => Measure::new("samples", "millionths"),
        }
    }

    /// The stack that ends at `row`, and its sample's labels.
    fn stack(
        &self,
        mut row: Option<usize>,
        builder: &mut Builder,
    ) -> Result<(StackId, LabelSetId), Error> {
        let Shared {
            stack_table,
            frame_table,
            ..
        } = &self.shared;
        let mut stack = Stack {
            frames: Vec::new(),
            truncated: None,
        };
        let mut labels = LabelSetId::EMPTY;
        let mut lines = Vec::new();
        while let Some(current) = row {
            let offset = *entry(&stack_table.prefix_offset, current, "stack")?;
            row = current.checked_sub(offset).filter(|_| offset > 0);
            let frame = *entry(&stack_table.frame, current, "stack")?;
            let category = *entry(&frame_table.category, frame, "frame")?;
            if category == Category::Waiting as u8 {
                labels = builder.profile.label_sets.intern_waiting();
            }
            let lib = usize::try_from(*entry(&frame_table.lib, frame, "frame")?).ok();
            let path = lib
                .and_then(|lib| self.libs.get(lib))
                .map_or("", |lib| &lib.path);
            let (line, code) = self.line(frame, path)?;
            builder.spend_on_walk(1 + line.function.len() / 16)?;
            if let Some(reason) = truncation_reason(&line.function).filter(|_| lib.is_none()) {
                stack.truncated = Some(reason.into());
                continue;
            }
            lines.push(line);
            if stack.frames.len() + lines.len() > MOST_FRAMES {
                return Err(Error::TooDeep(MOST_FRAMES));
            }
            if *entry(&frame_table.inline_depth, frame, "frame")? == 0 || row.is_none() {
                stack
                    .frames
                    .push(builder.named_frame(path, code, std::mem::take(&mut lines))?);
            }
        }
        Ok((builder.stack(stack)?, labels))
    }

    /// `path` is that of the frame's mapping.
    fn line(&self, frame: usize, path: &str) -> Result<(Line, Code), Error> {
        let Shared {
            frame_table,
            func_table,
            sources,
            string_array,
            ..
        } = &self.shared;
        let func = *entry(&frame_table.func, frame, "frame")?;
        let mut name = entry(
            string_array,
            *entry(&func_table.name, func, "function")?,
            "string",
        )?
        .as_str();
        let mut file = None;
        if let Some(source) = *entry(&func_table.source, func, "function")? {
            file = Some(
                entry(
                    string_array,
                    *entry(&sources.filename, source, "source")?,
                    "string",
                )?
                .as_str(),
            );
        }
        let code = Code::infer(path, file);
        // Such a name was written with the end of its file's path.
        if code.language.description().shows_file_in_name
            && let (Some(file), Some(open)) = (file, name.strip_suffix(')'))
            && let Some((at, _)) = open
                .match_indices(" (")
                .take(16)
                .find(|&(at, _)| file.ends_with(&open[at + 2..]))
        {
            name = &name[..at];
        }
        let line = Line {
            function: name.into(),
            file: file.map(String::from),
            line: *entry(&frame_table.line, frame, "frame")?,
        };
        Ok((line, code))
    }
}
