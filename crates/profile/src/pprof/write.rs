//! From the model to pprof. A mapping's or frame's id is its index plus one.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use prost::encoding::{bytes, encode_varint};
use rustc_hash::FxHashMap;

use super::comment::Comment;
use super::functions::Functions;
use super::labels::{PID_LABEL, RUNNING, THREAD_LABEL, TID_LABEL};
use super::measures::{self, Written};
use super::{proto, timeline};
use crate::display::truncation_marker;
use crate::{Frame, Mapping, Measure, Profile, STATE_LABEL, Sample};

/// Samples are compressed in pieces of about this many bytes.
const PIECE: usize = 128 << 10;
/// With this many, encoding and compressing take a thread each.
const MANY_SAMPLES: usize = 20_000;

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    // The default level is much slower, and saves a tenth.
    let mut gzip = GzEncoder::new(out, Compression::new(2));
    if profile.samples.len() < MANY_SAMPLES {
        encode(profile, |piece| gzip.write_all(&piece))?;
    } else {
        thread::scope(|scope| {
            let (pieces, queue) = sync_channel(16);
            let work = move || {
                encode(profile, |piece| {
                    pieces.send(piece).map_err(io::Error::other)
                })
            };
            thread::Builder::new().spawn_scoped(scope, work)?;
            queue
                .into_iter()
                .try_for_each(|piece| gzip.write_all(&piece))
        })?;
    }
    gzip.finish().map(drop)
}

fn encode(profile: &Profile, mut take: impl FnMut(Vec<u8>) -> io::Result<()>) -> io::Result<()> {
    let mut encoder = Encoder {
        profile,
        message: proto::Profile::default(),
        strings: FxHashMap::default(),
        functions: FxHashMap::default(),
        markers: FxHashMap::default(),
    };
    encoder.string("");
    let sample_types = measures::to_write(profile, nanoseconds(profile.period));
    encoder.add_sample_types(&sample_types);
    encoder.add_header();
    for mapping in &profile.mappings {
        encoder.add_mapping(mapping);
    }
    let named = !profile.awaits_names();
    for frame in &profile.frames {
        encoder.add_frame(frame, named);
    }
    if !named {
        for (id, functions) in Functions::by_mapping(&profile.frames) {
            let path = &profile.mappings[id.0 as usize].path;
            let ranges = &functions.encode();
            encoder.add_comment(Comment::Functions {
                mapping_id: u64::from(id.0) + 1,
                ranges,
                path,
            });
        }
    }
    encoder.encode_samples(&sample_types, &mut take)?;
    take(encoder.message.encode_to_vec())
}

fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Adds a packed field to `message`.
fn add_numbers(
    tag: u32,
    numbers: impl Iterator<Item = u64>,
    scratch: &mut Vec<u8>,
    message: &mut Vec<u8>,
) {
    scratch.clear();
    numbers.for_each(|number| encode_varint(number, scratch));
    if !scratch.is_empty() {
        bytes::encode(tag, scratch, message);
    }
}

struct Encoder<'a> {
    profile: &'a Profile,
    message: proto::Profile,
    strings: FxHashMap<String, i64>,
    /// Function ids by name and file.
    functions: FxHashMap<(i64, i64), u64>,
    /// Location ids by reason for truncation.
    markers: FxHashMap<&'a str, u64>,
}

impl<'a> Encoder<'a> {
    fn add_sample_types(&mut self, sample_types: &[Written]) {
        let profile = self.profile;
        for written in sample_types {
            let value_type = self.value_type(&written.sample_type);
            self.message.sample_type.push(value_type);
        }
        // A file that names no default has its last type for one.
        if profile.default_measure.index() + 1 < profile.measures.len() {
            self.message.default_sample_type = self.string(&profile.measure().name);
        }
        if !profile.period.is_zero() && profile.measures.iter().any(Measure::is_samples) {
            self.message.period_type = Some(self.value_type(&measures::cpu_time()));
            self.message.period = nanoseconds(profile.period);
        } else {
            self.message.period_type = Some(self.value_type(profile.measure()));
            self.message.period = 1;
        }
    }

    fn add_header(&mut self) {
        let profile = self.profile;
        self.message.duration_nanos = nanoseconds(profile.duration);
        self.message.time_nanos = profile
            .start
            .and_then(|start| start.duration_since(UNIX_EPOCH).ok())
            .map_or(0, nanoseconds);
        if !profile.title.is_empty() {
            self.add_comment(Comment::Title(&profile.title));
            if profile.title_is_safe {
                self.add_comment(Comment::TitleIsSafe);
            }
        }
        if profile.lost > 0 {
            self.add_comment(Comment::Lost(profile.lost));
        }
        if let Some(failure) = &profile.failure {
            self.add_comment(Comment::Failure(failure));
        }
        // Of a profile that has a timeline and does not say, the reader makes a guess.
        if profile.ran_to_end || !profile.timeline.is_empty() {
            self.add_comment(Comment::RanToEnd(profile.ran_to_end));
        }
        if let Some(timeline) = timeline::encode(&profile.timeline) {
            self.add_comment(Comment::Timeline(&timeline));
        }
        let names: BTreeSet<_> = profile
            .thread_labels
            .iter()
            .flat_map(|labels| labels.keys())
            .collect();
        for name in names {
            self.add_comment(Comment::ThreadLabel(name));
        }
    }

    fn add_comment(&mut self, comment: Comment<'_>) {
        let text = self.string(&comment.to_string());
        self.message.comment.push(text);
    }

    fn add_mapping(&mut self, mapping: &Mapping) {
        let id = self.message.mapping.len() as u64 + 1;
        if let Some(hash) = mapping.code_hash {
            self.add_comment(Comment::CodeHash {
                mapping_id: id,
                hash,
                path: &mapping.path,
            });
        }
        let encoded = proto::Mapping {
            id,
            memory_start: mapping.start,
            memory_limit: mapping.end,
            file_offset: mapping.file_offset,
            filename: self.string(&mapping.path),
            build_id: self.string(mapping.build_id.as_deref().unwrap_or_default()),
            ..Default::default()
        };
        self.message.mapping.push(encoded);
    }

    fn add_frame(&mut self, frame: &Frame, named: bool) {
        let index = frame.mapping.0 as usize;
        let mut lines: Vec<_> = frame
            .lines
            .iter()
            .map(|line| self.line(&line.function, line.file.as_deref(), line.line))
            .collect();
        if lines.is_empty() && named {
            // Left without a name, the address would get the nearest symbol's from pprof, or only
            // its file's.
            lines.push(self.line(
                &frame.placeholder(&self.profile.mappings[index]),
                None,
                None,
            ));
        }

        // pprof symbolizes a mapping again unless one of the first three is set.
        let mapping = &mut self.message.mapping[index];
        mapping.has_functions |= !lines.is_empty();
        mapping.has_filenames |= frame.lines.iter().any(|line| line.file.is_some());
        mapping.has_line_numbers |= frame.lines.iter().any(|line| line.line.is_some());
        mapping.has_inline_frames |= lines.len() > 1;
        let mapping_id = mapping.id;
        self.add_location(mapping_id, frame.address, lines);
    }

    fn add_location(&mut self, mapping_id: u64, address: u64, line: Vec<proto::Line>) -> u64 {
        let id = self.message.location.len() as u64 + 1;
        self.message.location.push(proto::Location {
            id,
            mapping_id,
            address,
            line,
        });
        id
    }

    /// They are most of a profile, so they go out at once. The parts of a message can be encoded
    /// apart, in any order.
    fn encode_samples(
        &mut self,
        sample_types: &[Written],
        take: &mut impl FnMut(Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let profile = self.profile;
        let some_wait = profile
            .samples
            .iter()
            .any(|sample| profile.is_waiting(sample));
        let mut labels = FxHashMap::default();
        let (mut piece, mut body, mut ids) = (Vec::new(), Vec::new(), Vec::new());
        for sample in &profile.samples {
            let stack = &profile.stacks[sample.stack.0 as usize];
            let marker = stack.truncated.as_deref().map(|reason| self.marker(reason));
            let values = sample_types.iter().map(|written| {
                let value =
                    i64::try_from(sample.values[written.source.index()]).unwrap_or(i64::MAX);
                value.saturating_mul(written.factor).cast_unsigned()
            });
            let locations = stack
                .frames
                .iter()
                .map(|frame| u64::from(frame.0) + 1)
                .chain(marker);
            body.clear();
            add_numbers(1, locations, &mut ids, &mut body);
            add_numbers(2, values, &mut ids, &mut body);
            let own = labels.entry((sample.thread, sample.labels));
            body.extend_from_slice(
                own.or_insert_with(|| self.labels(sample, some_wait).encode_to_vec()),
            );
            bytes::encode(2, &body, &mut piece);
            if piece.len() >= PIECE {
                take(std::mem::replace(
                    &mut piece,
                    Vec::with_capacity(PIECE + PIECE / 8),
                ))?;
            }
        }
        take(piece)
    }

    /// A sample with nothing but its labels.
    fn labels(&mut self, sample: &Sample, with_state: bool) -> proto::Sample {
        let thread = &self.profile.threads[sample.thread.0 as usize];
        let mut label = vec![
            proto::Label {
                key: self.string(THREAD_LABEL),
                str: self.string(&thread.name),
                num: 0,
                num_unit: 0,
            },
            proto::Label {
                key: self.string(PID_LABEL),
                str: 0,
                num: thread.pid.into(),
                num_unit: 0,
            },
            proto::Label {
                key: self.string(TID_LABEL),
                str: 0,
                num: thread.tid.into(),
                num_unit: 0,
            },
        ];
        let profile = self.profile;
        let own = &profile.label_sets[sample.labels];
        for (key, value) in profile.labels_of_thread(sample.thread).iter().chain(own) {
            label.push(proto::Label {
                key: self.string(key),
                str: self.string(value),
                num: 0,
                num_unit: 0,
            });
        }
        if with_state && !own.contains_key(STATE_LABEL) {
            label.push(proto::Label {
                key: self.string(STATE_LABEL),
                str: self.string(RUNNING),
                num: 0,
                num_unit: 0,
            });
        }
        proto::Sample {
            label,
            ..Default::default()
        }
    }

    /// A truncation marker's location. Having no mapping sets it apart from a function of the same
    /// name.
    fn marker(&mut self, reason: &'a str) -> u64 {
        if let Some(&id) = self.markers.get(reason) {
            return id;
        }
        let line = self.line(&truncation_marker(reason), None, None);
        let id = self.add_location(0, 0, vec![line]);
        self.markers.insert(reason, id);
        id
    }

    fn line(&mut self, function: &str, file: Option<&str>, line: Option<u32>) -> proto::Line {
        let (name, filename) = (self.string(function), self.string(file.unwrap_or_default()));
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.message.function.len() as u64 + 1;
            // Were `system_name` equal to `name`, pprof would strip brackets and turn
            // `<T as Trait>::f` into `::f`.
            self.message.function.push(proto::Function {
                id,
                name,
                system_name: 0,
                filename,
            });
            id
        });
        proto::Line {
            function_id,
            line: line.unwrap_or(0).into(),
        }
    }

    fn value_type(&mut self, Measure { name, unit }: &Measure) -> proto::ValueType {
        proto::ValueType {
            r#type: self.string(name),
            unit: self.string(unit),
        }
    }

    fn string(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.message.string_table.len() as i64;
        self.message.string_table.push(text.into());
        self.strings.insert(text.to_owned(), index);
        index
    }
}
