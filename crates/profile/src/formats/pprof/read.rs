//! From pprof to the model.

use std::time::{Duration, UNIX_EPOCH};

use prost::Message;
use rustc_hash::FxHashMap;

use super::comment::Comment;
use super::functions::Functions;
use super::labels::LabelReader;
use super::measures::Columns;
use super::tables::{Strings, Table};
use super::{footprint, history, proto, timeline};
use crate::display::truncation_reason;
use crate::formats::input::{Budget, MOST_FRAMES};
use crate::model::push;
use crate::{
    Error, Frame, FrameId, Line, Mapping, MappingId, Measure, Profile, Sample, Stack, StackId,
    Values, printable,
};

/// A step is one function of a stack, inlined or not. One byte of a file can stand for a location
/// with any number of steps, and every output spells them out. These two limits keep that work in
/// proportion to the file. Optimised Rust and C++ average a few steps for a byte.
const STEPS_IN_ANY_FILE: usize = 1 << 20;
const STEPS_PER_BYTE: usize = 16;
/// The memory that a step takes while an output is made.
const BYTES_PER_STEP: usize = 16;
/// A merge of many profiles has the comments of them all.
const MOST_CAVEATS: usize = 20;

/// `bytes` are not compressed. `sample_type` names the default measure, in place of the file's.
pub(crate) fn read(bytes: &[u8], sample_type: Option<&str>) -> Result<Profile, Error> {
    if sample_type == Some(Measure::PEAK_SPACE) {
        let mut profile = read(bytes, None)?;
        if let Some(peak) = profile.add_peak_measure() {
            profile.choose_measure(peak);
            return Ok(profile);
        }
    }
    let mut message = decode(bytes)?;
    let string_table = std::mem::take(&mut message.string_table);
    let string_table: Vec<_> = string_table.into_iter().map(into_text).collect();
    let strings = Strings::new(&string_table);
    let columns = Columns::read(&message, &strings, sample_type)?;
    let mut decoder = Decoder {
        profile: Profile {
            measures: columns.measures.clone(),
            default_measure: columns.default,
            period: columns.period,
            heap_interval: columns.heap_interval,
            ..Profile::default()
        },
        labels: LabelReader::new(&message.sample, &strings),
        strings,
        mappings: Table::new("mapping"),
        functions: Table::new("function"),
        locations: Table::new("location"),
        unknown_mapping: None,
        unnamed_functions: FxHashMap::default(),
        stacks: FxHashMap::default(),
        timeline: None,
        heap_history: None,
        ran_to_end: None,
        memory_of_steps: Budget::default(),
        steps_left: STEPS_IN_ANY_FILE + STEPS_PER_BYTE * bytes.len(),
    };
    decoder.set_times(&message)?;
    // Each table refers only to those before it.
    for mapping in &message.mapping {
        decoder.add_mapping(mapping)?;
    }
    for &comment in &message.comment {
        decoder.apply_comment(comment)?;
    }
    for function in &message.function {
        decoder.functions.define(function.id, function)?;
    }
    for location in &message.location {
        decoder.add_location(location)?;
    }
    for sample in &message.sample {
        decoder.add_sample(sample, columns.values(sample))?;
    }
    Ok(decoder.finish())
}

fn decode(bytes: &[u8]) -> Result<proto::Profile, Error> {
    if bytes.is_empty() {
        return Err(Error::NotPprof("it is empty".into()));
    }
    footprint::check(bytes)?;
    let message =
        proto::Profile::decode(bytes).map_err(|error| Error::NotPprof(error.to_string()))?;
    if !message.string_table.first().is_some_and(Vec::is_empty) {
        let problem = "it has no string table that starts with the empty string";
        return Err(Error::NotPprof(problem.into()));
    }
    Ok(message)
}

fn into_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
}

#[derive(Clone, Copy)]
enum Location<'a> {
    Frame(FrameId),
    /// A truncation marker, with its reason.
    Truncated(&'a str),
}

struct Decoder<'a> {
    profile: Profile,
    strings: Strings<'a>,
    labels: LabelReader<'a>,
    mappings: Table<MappingId>,
    functions: Table<&'a proto::Function>,
    locations: Table<Location<'a>>,
    /// Holds the frames that other writers leave without a mapping.
    unknown_mapping: Option<MappingId>,
    unnamed_functions: FxHashMap<MappingId, Functions>,
    /// By location ids.
    stacks: FxHashMap<&'a [u64], StackId>,
    /// As its comment has it. It can be decoded only once the samples are known.
    timeline: Option<&'a str>,
    heap_history: Option<&'a str>,
    ran_to_end: Option<bool>,
    memory_of_steps: Budget,
    /// How many more steps a file of this size may have.
    steps_left: usize,
}

impl<'a> Decoder<'a> {
    fn set_times(&mut self, message: &proto::Profile) -> Result<(), Error> {
        let start = from_nanoseconds(message.time_nanos, "start time")?;
        if !start.is_zero() {
            self.profile.start = Some(UNIX_EPOCH + start);
        }
        self.profile.duration = from_nanoseconds(message.duration_nanos, "duration")?;
        Ok(())
    }

    fn add_mapping(&mut self, mapping: &proto::Mapping) -> Result<(), Error> {
        let decoded = Mapping {
            path: self.strings.owned(mapping.filename)?,
            build_id: self.strings.optional(mapping.build_id)?,
            code_hash: None,
            start: mapping.memory_start,
            end: mapping.memory_limit,
            file_offset: mapping.file_offset,
        };
        let id = MappingId(push(&mut self.profile.mappings, decoded));
        self.mappings.define(mapping.id, id)
    }

    fn apply_comment(&mut self, index: i64) -> Result<(), Error> {
        let text = self.strings.get(index)?;
        // One long comment can be listed any number of times, and each is parsed.
        self.strings.count(text)?;
        let Some(comment) = Comment::parse(text) else {
            return Ok(());
        };
        match comment {
            Comment::Timeline(timeline) => self.timeline = Some(timeline),
            Comment::Intervals(intervals) => self.profile.intervals = Some(intervals),
            Comment::HeapHistory(history) => self.heap_history = Some(history),
            Comment::Caveat(caveat) if self.profile.caveats.len() < MOST_CAVEATS => {
                self.profile.caveats.push(printable(caveat).into());
            }
            Comment::Caveat(_) => {}
            Comment::RanToEnd(answer) => self.ran_to_end = Some(answer),
            Comment::Failure(failure) => self.profile.failure = Some(printable(failure).into()),
            // A merged profile has several titles, and `TitleIsSafe` speaks of the one before it.
            Comment::Title(title) => {
                self.profile.title = title.to_owned();
                self.profile.title_is_safe = false;
            }
            Comment::TitleIsSafe => self.profile.title_is_safe = true,
            Comment::Lost(lost) => self.profile.lost = self.profile.lost.saturating_add(lost),
            Comment::ThreadLabel(name) => self.labels.add_thread_label_name(name),
            Comment::CodeHash {
                mapping_id,
                hash,
                path,
            } => {
                if let Some(id) = self.mapping_with_path(mapping_id, path) {
                    self.profile.mappings[id.index()].code_hash = Some(hash);
                }
            }
            Comment::Functions {
                mapping_id,
                ranges,
                path,
            } => {
                if let Some(id) = self.mapping_with_path(mapping_id, path)
                    && let Some(functions) = Functions::decode(ranges)
                {
                    self.unnamed_functions.insert(id, functions);
                }
            }
        }
        Ok(())
    }

    /// The mapping that a comment is about. Tools that rewrite a profile renumber its mappings but
    /// keep its comments, so the id is believed only if the path agrees.
    fn mapping_with_path(&self, mapping_id: u64, path: &str) -> Option<MappingId> {
        let id = self.mappings.get(mapping_id).ok()?;
        (self.profile.mapping(id).path == path).then_some(id)
    }

    fn add_location(&mut self, location: &proto::Location) -> Result<(), Error> {
        let decoded = match self.truncation_reason_of(location)? {
            Some(reason) => Location::Truncated(reason),
            None => Location::Frame(self.add_frame(location)?),
        };
        self.locations.define(location.id, decoded)
    }

    /// A truncation marker has no mapping, one function with a marker's name, and no source.
    fn truncation_reason_of(&self, location: &proto::Location) -> Result<Option<&'a str>, Error> {
        let [line] = &location.line[..] else {
            return Ok(None);
        };
        if location.mapping_id != 0 || line.line != 0 {
            return Ok(None);
        }
        let function = self.functions.get(line.function_id)?;
        if function.filename != 0 {
            return Ok(None);
        }
        Ok(truncation_reason(self.strings.get(function.name)?))
    }

    fn add_frame(&mut self, location: &proto::Location) -> Result<FrameId, Error> {
        let mapping_id = match location.mapping_id {
            0 => self.unknown_mapping(),
            id => self.mappings.get(id)?,
        };
        let mapping = self.profile.mapping(mapping_id);
        // The outputs copy this path for each frame that has no name.
        self.strings.count(&mapping.path)?;
        let mut lines = Vec::with_capacity(location.line.len());
        for line in &location.line {
            lines.push(self.line(line)?);
        }
        let mut frame = Frame::new(mapping_id, location.address, lines);
        frame.infer_code(mapping);
        if !frame.lines.is_empty() {
            frame.drop_placeholder(mapping);
        } else if let Some(functions) = self.unnamed_functions.get(&mapping_id) {
            frame.function_offset = functions.offset_of(frame.address);
        }
        Ok(FrameId(push(&mut self.profile.frames, frame)))
    }

    fn unknown_mapping(&mut self) -> MappingId {
        let mappings = &mut self.profile.mappings;
        let add = || MappingId(push(mappings, Mapping::unbounded("[unknown]")));
        *self.unknown_mapping.get_or_insert_with(add)
    }

    fn line(&self, line: &proto::Line) -> Result<Line, Error> {
        let function = self.functions.get(line.function_id)?;
        let name = match function.name {
            0 => function.system_name,
            name => name,
        };
        Ok(Line {
            function: self.strings.owned(name)?,
            file: self.strings.optional(function.filename)?,
            line: u32::try_from(line.line).ok().filter(|&line| line != 0),
        })
    }

    fn add_sample(&mut self, sample: &'a proto::Sample, values: Values) -> Result<(), Error> {
        let stack = self.stack(&sample.location_id)?;
        self.count_steps(stack)?;
        let ids = self
            .labels
            .read(&sample.label, &self.strings, &mut self.profile)?;
        self.profile.samples.push(Sample {
            thread: ids.thread,
            stack,
            labels: ids.labels,
            values,
        });
        Ok(())
    }

    fn stack(&mut self, location_ids: &'a [u64]) -> Result<StackId, Error> {
        if let Some(&id) = self.stacks.get(location_ids) {
            return Ok(id);
        }
        let mut stack = Stack {
            frames: Vec::with_capacity(location_ids.len()),
            truncated: None,
        };
        for &id in location_ids {
            if stack.truncated.is_some() {
                let problem = "a stack goes on beyond its truncation marker";
                return Err(Error::Damaged(problem.into()));
            }
            match self.locations.get(id)? {
                Location::Frame(frame) => stack.frames.push(frame),
                Location::Truncated(reason) => stack.truncated = Some(self.strings.copy(reason)?),
            }
        }
        let id = StackId(push(&mut self.profile.stacks, stack));
        self.stacks.insert(location_ids, id);
        Ok(id)
    }

    /// Counts one use of a stack against the limits on steps.
    fn count_steps(&mut self, id: StackId) -> Result<(), Error> {
        let stack = self.profile.stack(id);
        let mut steps = 0;
        for &frame in &stack.frames {
            steps += self.profile.frame(frame).lines.len().max(1);
        }
        if steps > MOST_FRAMES {
            return Err(Error::TooDeep(MOST_FRAMES));
        }
        if steps > self.steps_left {
            return Err(Error::TooMuchInlined(STEPS_PER_BYTE));
        }
        self.steps_left -= steps;
        let marker_bytes = stack.truncated.as_ref().map_or(0, String::len);
        self.memory_of_steps
            .spend(steps * BYTES_PER_STEP + marker_bytes)
    }

    fn finish(self) -> Profile {
        let mut profile = self.profile;
        if let Some(text) = self.timeline {
            profile.timeline = timeline::decode(text, &profile).unwrap_or_default();
        }
        profile.heap_history = self
            .heap_history
            .and_then(|text| history::decode(text, &profile));
        // The first release wrote a timeline only for a recording.
        let is_recording = self.timeline.is_some();
        profile.ran_to_end = match self.ran_to_end {
            Some(answer) => answer,
            None => is_recording && seems_to_have_ended(&profile),
        };
        profile
    }
}

/// The first release did not say how a recording ended. Its title tells a command from any other
/// target, and `-d` shows as a duration that is just past a whole second.
fn seems_to_have_ended(profile: &Profile) -> bool {
    let is_attached = ["pid ", "cgroup ", "the whole machine"]
        .iter()
        .any(|start| profile.title.starts_with(start));
    let is_timed = profile.duration.as_secs() > 0 && profile.duration.subsec_millis() < 10;
    !is_attached && !is_timed
}

/// `what` names the field in an error.
fn from_nanoseconds(value: i64, what: &str) -> Result<Duration, Error> {
    match u64::try_from(value) {
        Ok(nanoseconds) => Ok(Duration::from_nanos(nanoseconds)),
        Err(_) => Err(Error::Damaged(format!(
            "the {what} {value} is out of range"
        ))),
    }
}
