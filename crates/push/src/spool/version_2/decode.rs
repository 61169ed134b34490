//! From the bytes of a batch, which may be damaged, to its profile.

use std::io::Read;
use std::time::{Duration, UNIX_EPOCH};

use flate2::read::GzDecoder;
use prost::Message;
use unspool_profile::{
    Code, Execution, Frame, FrameId, LabelSetId, Language, Line, Mapping, MappingId, Measure,
    Profile, Sample, Stack, StackId, Thread, ThreadId,
};

use super::proto;

/// A batch that unzips to more than this is taken to be damaged.
const MAX_UNZIPPED_BYTES: u64 = 256 << 20;

/// `None` if it is damaged.
pub(in crate::spool) fn decode(bytes: &[u8]) -> Option<Profile> {
    let file = proto::File::decode(bytes).ok()?;
    let mut plain = Vec::new();
    let mut gzip = GzDecoder::new(&file.profile[..]).take(MAX_UNZIPPED_BYTES);
    gzip.read_to_end(&mut plain).ok()?;
    if gzip.limit() == 0 {
        return None;
    }
    let stored = proto::Profile::decode(&plain[..]).ok()?;
    convert(stored).filter(has_valid_ids)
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

fn convert(stored: proto::Profile) -> Option<Profile> {
    let since_1970 = stored.start_nanoseconds.map(Duration::from_nanos);
    let mut profile = Profile {
        start: since_1970.map(|time| UNIX_EPOCH + time),
        duration: Duration::from_nanos(stored.duration_nanoseconds),
        period: Duration::from_nanos(stored.period_nanoseconds),
        measures: stored.measures.into_iter().map(measure).collect(),
        mappings: stored.mappings.into_iter().map(mapping).collect(),
        stacks: stored.stacks.into_iter().map(stack).collect(),
        ..Profile::default()
    };
    for each in stored.frames {
        profile.frames.push(frame(each)?);
    }
    for thread in stored.threads {
        profile.threads.push(Thread {
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name,
        });
        profile.thread_labels.push(thread.labels);
    }
    let mut label_sets = Vec::new();
    for set in stored.label_sets {
        label_sets.push(profile.label_sets.intern(set.labels));
    }
    for each in stored.samples {
        profile.samples.push(sample(each, &label_sets)?);
    }
    Some(profile)
}

fn measure(stored: proto::Measure) -> Measure {
    Measure {
        name: stored.name,
        unit: stored.unit,
    }
}

fn mapping(stored: proto::Mapping) -> Mapping {
    Mapping {
        path: stored.path,
        build_id: stored.build_id,
        code_hash: stored.code_hash,
        start: stored.start,
        end: stored.end,
        file_offset: stored.file_offset,
    }
}

fn frame(stored: proto::Frame) -> Option<Frame> {
    let code = Code {
        // A later release may add a language without a new version of the format.
        language: Language::from_name(&stored.language).unwrap_or(Language::Unknown),
        execution: Execution::from_name(&stored.execution)?,
    };
    Some(Frame {
        mapping: MappingId(stored.mapping),
        address: stored.address,
        code,
        lines: stored.lines.into_iter().map(line).collect(),
        function_offset: stored.function_offset,
    })
}

fn line(stored: proto::Line) -> Line {
    Line {
        function: stored.function,
        file: stored.file,
        line: stored.line,
    }
}

fn stack(stored: proto::Stack) -> Stack {
    Stack {
        frames: stored.frames.into_iter().map(FrameId).collect(),
        truncated: stored.truncated,
    }
}

/// `label_sets` has the id in the profile of each set in the file.
fn sample(stored: proto::Sample, label_sets: &[LabelSetId]) -> Option<Sample> {
    Some(Sample {
        thread: ThreadId(stored.thread),
        stack: StackId(stored.stack),
        labels: *label_sets.get(stored.label_set as usize)?,
        values: stored.values.into_iter().collect(),
    })
}

#[cfg(test)]
mod tests {
    use unspool_profile::Labels;

    use super::super::encode::encode;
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

    /// A field whose number has changed would still come back from `encode`, but not from here.
    #[test]
    fn every_field_comes_back_from_a_batch_that_was_written_earlier() {
        let bytes = include_bytes!("../../../tests/fixtures/version-2.batch2");
        assert_eq!(decode(bytes), Some(example()));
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
