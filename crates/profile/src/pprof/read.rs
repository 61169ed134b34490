//! From pprof to the model.

use std::io::Read;
use std::time::{Duration, UNIX_EPOCH};

use rustc_hash::FxHashMap;

use super::comment::Comment;
use super::functions::Functions;
use super::input::{self, Strings, Table};
use super::labels::LabelReader;
use super::measures::Columns;
use super::{proto, timeline};
use crate::display::truncation_reason;
use crate::input::{Budget, MOST_FRAMES, uncompressed};
use crate::model::push;
use crate::{
    Error, Frame, FrameId, Line, Mapping, MappingId, Profile, Sample, Stack, StackId, Values,
};

/// One byte of a stack can stand for a location with any number of inlined functions, and every
/// output spells them out. These keep that work in proportion to the file. Optimised Rust and C++
/// average a few steps for a byte.
const STEPS_IN_ANY_FILE: usize = 1 << 20;
const STEPS_PER_BYTE: usize = 16;
/// The bytes that a step takes while an output is made.
const STEP: usize = 16;

impl Profile {
    /// Reads a profile in pprof's format, gzipped or not, by its default sample type.
    ///
    /// What [`Format::Pprof`](crate::Format::Pprof) wrote comes back whole, except for its sources,
    /// and that stacks and threads are numbered in the order that samples first use them. Input is
    /// refused if it exceeds 256 MiB uncompressed, or if its tables, or its frames' names and
    /// paths, would take more than 1 GiB, or if a stack has more than 65,536 frames.
    pub fn read_pprof(reader: impl Read) -> Result<Self, Error> {
        read(&uncompressed(reader)?, None)
    }
}

pub(crate) fn read(bytes: &[u8], sample_type: Option<&str>) -> Result<Profile, Error> {
    let (message, strings) = input::decode(bytes)?;
    let strings = Strings::new(&strings);
    let columns = Columns::read(&message, &strings, sample_type)?;
    let mut decoder = Decoder {
        profile: Profile {
            measures: columns.measures.clone(),
            default_measure: columns.default,
            period: columns.period,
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
        ran_to_end: None,

        expanded: Budget::default(),
        steps_left: STEPS_IN_ANY_FILE + STEPS_PER_BYTE * bytes.len(),
    };
    decoder.set_times(&message)?;
    message
        .mapping
        .iter()
        .try_for_each(|mapping| decoder.add_mapping(mapping))?;
    message
        .comment
        .iter()
        .try_for_each(|&comment| decoder.apply_comment(comment))?;
    message
        .function
        .iter()
        .try_for_each(|function| decoder.functions.define(function.id, function))?;
    message
        .location
        .iter()
        .try_for_each(|location| decoder.add_location(location))?;
    message
        .sample
        .iter()
        .try_for_each(|sample| decoder.add_sample(sample, columns.values(sample)))?;
    let timeline = decoder
        .timeline
        .and_then(|text| timeline::decode(text, &decoder.profile));
    // Only `record` writes a timeline.
    let is_recording = decoder.timeline.is_some();
    let ran_to_end = decoder
        .ran_to_end
        .unwrap_or_else(|| is_recording && seems_to_have_ended(&decoder.profile));
    Ok(Profile {
        timeline: timeline.unwrap_or_default(),
        ran_to_end,
        ..decoder.profile
    })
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

#[derive(Clone, Copy)]
enum Location<'a> {
    Frame(FrameId),
    Truncated(&'a str),
}

struct Decoder<'a> {
    profile: Profile,
    strings: Strings<'a>,
    mappings: Table<MappingId>,
    functions: Table<&'a proto::Function>,
    locations: Table<Location<'a>>,
    /// Holds the frames that other writers leave without a mapping.
    unknown_mapping: Option<MappingId>,
    unnamed_functions: FxHashMap<MappingId, Functions>,
    /// By location ids.
    stacks: FxHashMap<&'a [u64], StackId>,
    labels: LabelReader<'a>,
    timeline: Option<&'a str>,
    ran_to_end: Option<bool>,

    /// The stacks as they are shown, with a step for each inlined function.
    expanded: Budget,
    /// How many more of those steps a file of this size may have.
    steps_left: usize,
}

impl<'a> Decoder<'a> {
    fn set_times(&mut self, message: &proto::Profile) -> Result<(), Error> {
        let start = Duration::from_nanos(in_range(message.time_nanos, "start time")?);
        self.profile.start = (!start.is_zero()).then(|| UNIX_EPOCH + start);
        self.profile.duration = Duration::from_nanos(in_range(message.duration_nanos, "duration")?);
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
        self.mappings.define(
            mapping.id,
            MappingId(push(&mut self.profile.mappings, decoded)),
        )
    }

    fn apply_comment(&mut self, index: i64) -> Result<(), Error> {
        let text = self.strings.get(index)?;
        // One long comment can be listed any number of times.
        self.strings.count(text)?;
        match Comment::parse(text) {
            Some(Comment::Timeline(timeline)) => self.timeline = Some(timeline),
            Some(Comment::RanToEnd(answer)) => self.ran_to_end = Some(answer),
            Some(Comment::Failure(failure)) => {
                self.profile.failure = Some(crate::printable(failure).into_owned())
            }
            // A merged profile has several titles, and the mark is for the one before it.
            Some(Comment::Title(title)) => {
                self.profile.title = title.to_owned();
                self.profile.title_is_safe = false;
            }
            Some(Comment::ThreadLabel(name)) => self.labels.add_thread_label_name(name),
            Some(Comment::TitleIsSafe) => self.profile.title_is_safe = true,
            Some(Comment::Lost(lost)) => self.profile.lost = self.profile.lost.saturating_add(lost),
            Some(Comment::CodeHash {
                mapping_id,
                hash,
                path,
            }) => {
                let mapping = self
                    .mappings
                    .get(mapping_id)
                    .ok()
                    .map(|id| &mut self.profile.mappings[id.0 as usize]);
                if let Some(mapping) = mapping.filter(|mapping| mapping.path == path) {
                    mapping.code_hash = Some(hash);
                }
            }
            Some(Comment::Functions {
                mapping_id,
                ranges,
                path,
            }) => {
                if let Ok(id) = self.mappings.get(mapping_id)
                    && self.profile.mappings[id.0 as usize].path == path
                    && let Some(functions) = Functions::decode(ranges)
                {
                    self.unnamed_functions.insert(id, functions);
                }
            }
            None => {}
        }
        Ok(())
    }

    fn add_location(&mut self, location: &proto::Location) -> Result<(), Error> {
        let bare_name = self.bare_name(location)?;
        let mapping = match (location.mapping_id, bare_name.and_then(truncation_reason)) {
            (0, Some(reason)) => {
                return self
                    .locations
                    .define(location.id, Location::Truncated(reason));
            }
            (0, None) => *self.unknown_mapping.get_or_insert_with(|| {
                let everything = Mapping {
                    path: "[unknown]".into(),
                    end: u64::MAX,
                    ..Mapping::default()
                };
                MappingId(push(&mut self.profile.mappings, everything))
            }),
            (id, _) => self.mappings.get(id)?,
        };
        // A frame with no name is shown by its file's.
        self.strings
            .count(&self.profile.mappings[mapping.0 as usize].path)?;
        let lines = location
            .line
            .iter()
            .map(|line| self.line(line))
            .collect::<Result<_, _>>()?;
        let mut frame = Frame::new(mapping, location.address, lines);
        frame.infer_code(self.profile.mapping(mapping));
        if !frame.lines.is_empty() {
            frame.drop_placeholder(&self.profile.mappings[mapping.0 as usize]);
        } else if let Some(functions) = self.unnamed_functions.get(&mapping) {
            frame.function_offset = functions.offset_of(frame.address);
        }
        let frame = FrameId(push(&mut self.profile.frames, frame));
        self.locations.define(location.id, Location::Frame(frame))
    }

    /// The name of a location that has one function and no source, as a truncation marker does.
    fn bare_name(&self, location: &proto::Location) -> Result<Option<&'a str>, Error> {
        let [
            proto::Line {
                function_id,
                line: 0,
            },
        ] = location.line[..]
        else {
            return Ok(None);
        };
        let function = self.functions.get(function_id)?;
        (function.filename == 0)
            .then(|| self.strings.get(function.name))
            .transpose()
    }

    fn line(&self, line: &proto::Line) -> Result<Line, Error> {
        let function = self.functions.get(line.function_id)?;
        Ok(Line {
            function: self.strings.owned(if function.name == 0 {
                function.system_name
            } else {
                function.name
            })?,
            file: self.strings.optional(function.filename)?,
            line: u32::try_from(line.line).ok().filter(|&line| line != 0),
        })
    }

    fn add_sample(&mut self, sample: &'a proto::Sample, values: Values) -> Result<(), Error> {
        let stack = self.stack(&sample.location_id)?;
        let Stack { frames, truncated } = &self.profile.stacks[stack.0 as usize];
        let steps: usize = frames
            .iter()
            .map(|frame| self.profile.frames[frame.0 as usize].lines.len().max(1))
            .sum();
        if steps > MOST_FRAMES {
            return Err(Error::TooDeep);
        }
        self.steps_left = self
            .steps_left
            .checked_sub(steps)
            .ok_or(Error::TooMuchInlined(STEPS_PER_BYTE))?;
        self.expanded
            .spend(steps * STEP + truncated.as_ref().map_or(0, String::len))?;
        let ids = self
            .labels
            .read(&sample.label, &self.strings, &mut self.profile)?;
        let sample = Sample {
            thread: ids.thread,
            stack,
            labels: ids.labels,
            values,
        };
        self.profile.samples.push(sample);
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
                return Err(Error::Damaged(
                    "a stack goes on beyond its truncation marker".into(),
                ));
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
}

fn in_range<T: TryFrom<i64>>(value: i64, what: &str) -> Result<T, Error> {
    T::try_from(value).map_err(|_| Error::Damaged(format!("the {what} {value} is out of range")))
}
