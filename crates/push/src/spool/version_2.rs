//! Writes and reads version 2 of a batch. It has the tables of a [`Profile`] field for field, so
//! any measure, label and language comes back as it went in.
//!
//! A field that older readers may ignore can be added under a new number. Any other change needs a
//! new version.

use std::io::{Read, Write};
use std::time::{Duration, UNIX_EPOCH};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use prost::Message;
use unspool_profile::{
    Code, Execution, Frame, FrameId, LabelSetId, Labels, Language, Line, Mapping, MappingId,
    Measure, Profile, Sample, Stack, StackId, Thread, ThreadId,
};

/// A batch that unzips to more than this is taken to be damaged.
const MAX_UNZIPPED_BYTES: u64 = 256 << 20;

pub(super) fn encode(profile: &Profile) -> Vec<u8> {
    let plain = StoredProfile::of(profile).encode_to_vec();
    // The default level is much slower, and saves little.
    let mut gzip = GzEncoder::new(Vec::new(), Compression::new(2));
    // Writing to memory does not fail.
    let _ = gzip.write_all(&plain);
    File {
        profile: gzip.finish().unwrap_or_default(),
    }
    .encode_to_vec()
}

/// `None` if it is damaged.
pub(super) fn decode(bytes: &[u8]) -> Option<Profile> {
    let file = File::decode(bytes).ok()?;
    let mut plain = Vec::new();
    let mut gzip = GzDecoder::new(&file.profile[..]).take(MAX_UNZIPPED_BYTES);
    gzip.read_to_end(&mut plain).ok()?;
    if gzip.limit() == 0 {
        return None;
    }
    let profile = StoredProfile::decode(&plain[..]).ok()?.into_profile()?;
    has_valid_ids(&profile).then_some(profile)
}

/// All the code that takes a profile indexes its tables without a check.
fn has_valid_ids(profile: &Profile) -> bool {
    let is_valid_frame = |frame: &Frame| frame.mapping.index() < profile.mappings.len();
    let is_valid_stack = |stack: &Stack| {
        stack
            .frames
            .iter()
            .all(|id| id.index() < profile.frames.len())
    };
    let is_valid_sample = |sample: &Sample| {
        sample.thread.index() < profile.threads.len()
            && sample.stack.index() < profile.stacks.len()
            && sample.values.len() == profile.measures.len()
    };
    !profile.measures.is_empty()
        && profile.frames.iter().all(is_valid_frame)
        && profile.stacks.iter().all(is_valid_stack)
        && profile.samples.iter().all(is_valid_sample)
}

#[derive(Message)]
struct File {
    /// A gzipped [`StoredProfile`].
    #[prost(bytes, tag = "1")]
    profile: Vec<u8>,
}

#[derive(Message)]
struct StoredProfile {
    /// Since 1970.
    #[prost(uint64, optional, tag = "1")]
    start_nanoseconds: Option<u64>,
    #[prost(uint64, tag = "2")]
    duration_nanoseconds: u64,
    #[prost(uint64, tag = "3")]
    period_nanoseconds: u64,
    #[prost(message, repeated, tag = "4")]
    measures: Vec<StoredMeasure>,
    #[prost(message, repeated, tag = "5")]
    mappings: Vec<StoredMapping>,
    #[prost(message, repeated, tag = "6")]
    frames: Vec<StoredFrame>,
    #[prost(message, repeated, tag = "7")]
    stacks: Vec<StoredStack>,
    #[prost(message, repeated, tag = "8")]
    threads: Vec<StoredThread>,
    #[prost(message, repeated, tag = "9")]
    label_sets: Vec<StoredLabels>,
    #[prost(message, repeated, tag = "10")]
    samples: Vec<StoredSample>,
}

impl StoredProfile {
    fn of(profile: &Profile) -> Self {
        let mut threads = Vec::new();
        for (index, thread) in (0..).zip(&profile.threads) {
            threads.push(StoredThread {
                pid: thread.pid,
                tid: thread.tid,
                name: thread.name.clone(),
                labels: profile.labels_of_thread(ThreadId(index)).clone(),
            });
        }
        let start = profile
            .start
            .and_then(|start| start.duration_since(UNIX_EPOCH).ok());
        let label_sets = profile.label_sets.iter().cloned();
        Self {
            start_nanoseconds: start.map(|start| start.as_nanos() as u64),
            duration_nanoseconds: profile.duration.as_nanos() as u64,
            period_nanoseconds: profile.period.as_nanos() as u64,
            measures: profile.measures.iter().map(StoredMeasure::of).collect(),
            mappings: profile.mappings.iter().map(StoredMapping::of).collect(),
            frames: profile.frames.iter().map(StoredFrame::of).collect(),
            stacks: profile.stacks.iter().map(StoredStack::of).collect(),
            threads,
            label_sets: label_sets.map(|labels| StoredLabels { labels }).collect(),
            samples: profile.samples.iter().map(StoredSample::of).collect(),
        }
    }

    fn into_profile(self) -> Option<Profile> {
        let start = self.start_nanoseconds.map(Duration::from_nanos);
        let mut profile = Profile {
            start: start.map(|start| UNIX_EPOCH + start),
            duration: Duration::from_nanos(self.duration_nanoseconds),
            period: Duration::from_nanos(self.period_nanoseconds),
            measures: self
                .measures
                .into_iter()
                .map(StoredMeasure::into_measure)
                .collect(),
            mappings: self
                .mappings
                .into_iter()
                .map(StoredMapping::into_mapping)
                .collect(),
            stacks: self
                .stacks
                .into_iter()
                .map(StoredStack::into_stack)
                .collect(),
            ..Profile::default()
        };
        for frame in self.frames {
            profile.frames.push(frame.into_frame()?);
        }
        for StoredThread {
            pid,
            tid,
            name,
            labels,
        } in self.threads
        {
            profile.threads.push(Thread { pid, tid, name });
            profile.thread_labels.push(labels);
        }
        let mut label_sets = Vec::new();
        for set in self.label_sets {
            label_sets.push(profile.label_sets.intern(set.labels));
        }
        for sample in self.samples {
            profile.samples.push(sample.into_sample(&label_sets)?);
        }
        Some(profile)
    }
}

#[derive(Message)]
struct StoredMeasure {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    unit: String,
}

impl StoredMeasure {
    fn of(measure: &Measure) -> Self {
        Self {
            name: measure.name.clone(),
            unit: measure.unit.clone(),
        }
    }

    fn into_measure(self) -> Measure {
        Measure {
            name: self.name,
            unit: self.unit,
        }
    }
}

#[derive(Message)]
struct StoredMapping {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(string, optional, tag = "2")]
    build_id: Option<String>,
    #[prost(fixed64, optional, tag = "3")]
    code_hash: Option<u64>,
    #[prost(uint64, tag = "4")]
    start: u64,
    #[prost(uint64, tag = "5")]
    end: u64,
    #[prost(uint64, tag = "6")]
    file_offset: u64,
}

impl StoredMapping {
    fn of(mapping: &Mapping) -> Self {
        let Mapping {
            path,
            build_id,
            code_hash,
            start,
            end,
            file_offset,
        } = mapping.clone();
        Self {
            path,
            build_id,
            code_hash,
            start,
            end,
            file_offset,
        }
    }

    fn into_mapping(self) -> Mapping {
        let Self {
            path,
            build_id,
            code_hash,
            start,
            end,
            file_offset,
        } = self;
        Mapping {
            path,
            build_id,
            code_hash,
            start,
            end,
            file_offset,
        }
    }
}

#[derive(Message)]
struct StoredFrame {
    #[prost(uint32, tag = "1")]
    mapping: u32,
    #[prost(uint64, tag = "2")]
    address: u64,
    #[prost(string, tag = "3")]
    language: String,
    #[prost(string, tag = "4")]
    execution: String,
    #[prost(message, repeated, tag = "5")]
    lines: Vec<StoredLine>,
    #[prost(uint64, tag = "6")]
    function_offset: u64,
}

impl StoredFrame {
    fn of(frame: &Frame) -> Self {
        Self {
            mapping: frame.mapping.0,
            address: frame.address,
            language: frame.code.language.name().into(),
            execution: frame.code.execution.name().into(),
            lines: frame.lines.iter().map(StoredLine::of).collect(),
            function_offset: frame.function_offset,
        }
    }

    fn into_frame(self) -> Option<Frame> {
        let code = Code {
            // A later release may add a language without a new version of the format.
            language: Language::from_name(&self.language).unwrap_or(Language::Unknown),
            execution: Execution::from_name(&self.execution)?,
        };
        Some(Frame {
            mapping: MappingId(self.mapping),
            address: self.address,
            code,
            lines: self.lines.into_iter().map(StoredLine::into_line).collect(),
            function_offset: self.function_offset,
        })
    }
}

#[derive(Message)]
struct StoredLine {
    #[prost(string, tag = "1")]
    function: String,
    #[prost(string, optional, tag = "2")]
    file: Option<String>,
    #[prost(uint32, optional, tag = "3")]
    line: Option<u32>,
}

impl StoredLine {
    fn of(line: &Line) -> Self {
        let Line {
            function,
            file,
            line,
        } = line.clone();
        Self {
            function,
            file,
            line,
        }
    }

    fn into_line(self) -> Line {
        let Self {
            function,
            file,
            line,
        } = self;
        Line {
            function,
            file,
            line,
        }
    }
}

#[derive(Message)]
struct StoredStack {
    #[prost(uint32, repeated, tag = "1")]
    frames: Vec<u32>,
    #[prost(string, optional, tag = "2")]
    truncated: Option<String>,
}

impl StoredStack {
    fn of(stack: &Stack) -> Self {
        Self {
            frames: stack.frames.iter().map(|id| id.0).collect(),
            truncated: stack.truncated.clone(),
        }
    }

    fn into_stack(self) -> Stack {
        Stack {
            frames: self.frames.into_iter().map(FrameId).collect(),
            truncated: self.truncated,
        }
    }
}

#[derive(Message)]
struct StoredThread {
    #[prost(uint32, tag = "1")]
    pid: u32,
    #[prost(uint32, tag = "2")]
    tid: u32,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(btree_map = "string, string", tag = "4")]
    labels: Labels,
}

#[derive(Message)]
struct StoredLabels {
    #[prost(btree_map = "string, string", tag = "1")]
    labels: Labels,
}

#[derive(Message)]
struct StoredSample {
    #[prost(uint32, tag = "1")]
    thread: u32,
    #[prost(uint32, tag = "2")]
    stack: u32,
    #[prost(uint32, tag = "3")]
    label_set: u32,
    #[prost(uint64, repeated, tag = "4")]
    values: Vec<u64>,
}

impl StoredSample {
    fn of(sample: &Sample) -> Self {
        Self {
            thread: sample.thread.0,
            stack: sample.stack.0,
            label_set: sample.labels.0,
            values: sample.values.to_vec(),
        }
    }

    /// `label_sets` has the id in the profile of each set in the file.
    fn into_sample(self, label_sets: &[LabelSetId]) -> Option<Sample> {
        Some(Sample {
            thread: ThreadId(self.thread),
            stack: StackId(self.stack),
            labels: *label_sets.get(self.label_set as usize)?,
            values: self.values.into_iter().collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A profile that uses every field.
    fn example() -> Profile {
        let file = Mapping {
            path: "/opt/app".into(),
            build_id: Some("ab".into()),
            code_hash: Some(u64::MAX),
            start: 0x1000,
            end: 0x2000,
            file_offset: 0x400,
        };
        let line = Line {
            function: "total".into(),
            file: Some("cart.py".into()),
            line: Some(7),
        };
        // The path of its mapping does not tell that it was compiled.
        let compiled =
            Frame::new(MappingId(1), 3, vec![line]).with_code(Code::jit(Language::Python));
        let unnamed = Frame {
            function_offset: 8,
            ..Frame::new(MappingId(0), 0x1010, Vec::new())
        };
        let mut profile = Profile {
            start: Some(UNIX_EPOCH + Duration::new(1_800_000_000, 5)),
            duration: Duration::from_secs(10),
            period: Duration::from_millis(50),
            measures: vec![Measure::samples(), Measure::new("energy", "microjoules")],
            mappings: vec![file, Mapping::unbounded("[python]")],
            frames: vec![unnamed, compiled],
            stacks: vec![Stack {
                frames: vec![FrameId(1), FrameId(0)],
                truncated: Some("no rule".into()),
            }],
            threads: vec![Thread {
                pid: 10,
                tid: 11,
                name: "web".into(),
            }],
            thread_labels: vec![Labels::from([("zone".into(), "a".into())])],
            ..Profile::default()
        };
        profile.samples.push(Sample {
            thread: ThreadId(0),
            stack: StackId(0),
            labels: profile
                .label_sets
                .intern(Labels::from([("tenant".into(), "é".into())])),
            values: [0, u64::MAX].into(),
        });
        profile
    }

    #[test]
    fn every_field_comes_back() {
        assert_eq!(decode(&encode(&example())), Some(example()));
    }

    #[test]
    fn a_batch_that_is_cut_short_is_damaged() {
        let bytes = encode(&example());
        for length in 0..bytes.len() {
            assert_eq!(decode(&bytes[..length]), None, "{length}");
        }
    }

    #[test]
    fn a_batch_whose_tables_disagree_is_damaged() {
        let damages: [fn(&mut Profile); 7] = [
            |profile| profile.frames[0].mapping = MappingId(2),
            |profile| profile.stacks[0].frames.push(FrameId(2)),
            |profile| profile.samples[0].thread = ThreadId(1),
            |profile| profile.samples[0].stack = StackId(1),
            |profile| profile.samples[0].labels = LabelSetId(2),
            |profile| profile.samples[0].values = [1].into(),
            |profile| profile.measures.clear(),
        ];
        for (index, damage) in damages.into_iter().enumerate() {
            let mut profile = example();
            damage(&mut profile);
            assert_eq!(decode(&encode(&profile)), None, "{index}");
        }
    }
}
