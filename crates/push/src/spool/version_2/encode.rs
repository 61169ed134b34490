//! From a profile to the bytes of its batch.

use std::io::Write;
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use unspool_profile::{Frame, Line, Mapping, Measure, Profile, Sample, Stack, ThreadId};

use super::proto;

pub(in crate::spool) fn encode(profile: &Profile) -> Vec<u8> {
    let plain = convert(profile).encode_to_vec();
    // The default level is much slower, and saves little.
    let mut gzip = GzEncoder::new(Vec::new(), Compression::new(2));
    // Writing to memory does not fail.
    let _ = gzip.write_all(&plain);
    let file = proto::File {
        profile: gzip.finish().unwrap_or_default(),
    };
    file.encode_to_vec()
}

fn convert(profile: &Profile) -> proto::Profile {
    let mut threads = Vec::new();
    for (index, thread) in (0..).zip(&profile.threads) {
        threads.push(proto::Thread {
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name.clone(),
            labels: profile.labels_of_thread(ThreadId(index)).clone(),
        });
    }
    let mut label_sets = Vec::new();
    for labels in profile.label_sets.iter().cloned() {
        label_sets.push(proto::LabelSet { labels });
    }
    let since_1970 = profile
        .start
        .and_then(|start| start.duration_since(UNIX_EPOCH).ok());
    proto::Profile {
        start_nanoseconds: since_1970.map(|time| time.as_nanos() as u64),
        duration_nanoseconds: profile.duration.as_nanos() as u64,
        period_nanoseconds: profile.period.as_nanos() as u64,
        measures: profile.measures.iter().map(measure).collect(),
        mappings: profile.mappings.iter().map(mapping).collect(),
        frames: profile.frames.iter().map(frame).collect(),
        stacks: profile.stacks.iter().map(stack).collect(),
        threads,
        label_sets,
        samples: profile.samples.iter().map(sample).collect(),
    }
}

fn measure(measure: &Measure) -> proto::Measure {
    proto::Measure {
        name: measure.name.clone(),
        unit: measure.unit.clone(),
    }
}

fn mapping(mapping: &Mapping) -> proto::Mapping {
    proto::Mapping {
        path: mapping.path.clone(),
        build_id: mapping.build_id.clone(),
        code_hash: mapping.code_hash,
        start: mapping.start,
        end: mapping.end,
        file_offset: mapping.file_offset,
    }
}

fn frame(frame: &Frame) -> proto::Frame {
    proto::Frame {
        mapping: frame.mapping.0,
        address: frame.address,
        language: frame.code.language.name().into(),
        execution: frame.code.execution.name().into(),
        lines: frame.lines.iter().map(line).collect(),
        function_offset: frame.function_offset,
    }
}

fn line(line: &Line) -> proto::Line {
    proto::Line {
        function: line.function.clone(),
        file: line.file.clone(),
        line: line.line,
    }
}

fn stack(stack: &Stack) -> proto::Stack {
    proto::Stack {
        frames: stack.frames.iter().map(|id| id.0).collect(),
        truncated: stack.truncated.clone(),
    }
}

fn sample(sample: &Sample) -> proto::Sample {
    proto::Sample {
        thread: sample.thread.0,
        stack: sample.stack.0,
        label_set: sample.labels.0,
        values: sample.values.to_vec(),
    }
}
