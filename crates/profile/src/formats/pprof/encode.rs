//! From the model to pprof's message. A mapping's or frame's id there is its index plus one.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, UNIX_EPOCH};

use prost::Message;
use prost::encoding::{bytes, encode_varint};
use rustc_hash::FxHashMap;

use super::comment::Comment;
use super::functions::Functions;
use super::labels::LabelWriter;
use super::measures::{self, Written};
use super::tables::StringWriter;
use super::{history, proto, timeline};
use crate::display::truncation_marker;
use crate::{Frame, Mapping, Measure, Profile};

/// Samples are handed on in pieces of about this many bytes.
const PIECE: usize = 128 << 10;

/// Gives the bytes of the message to `take`, piece by piece.
///
/// Samples are most of a profile, so they go out as they are encoded, and the tables that they
/// refer to follow. The fields of a protocol buffer may come in any order.
pub(super) fn encode(
    profile: &Profile,
    mut take: impl FnMut(Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let mut encoder = Encoder {
        profile,
        message: proto::Profile::default(),
        strings: StringWriter::default(),
        functions: FxHashMap::default(),
        markers: FxHashMap::default(),
    };
    let sample_types = measures::to_write(profile, nanoseconds(profile.period));
    encoder.add_sample_types(&sample_types);
    encoder.add_times();
    encoder.add_comments();
    for mapping in &profile.mappings {
        encoder.add_mapping(mapping);
    }
    encoder.add_frames();
    encoder.encode_samples(&sample_types, &mut take)?;
    encoder.message.string_table = encoder.strings.into_table();
    take(encoder.message.encode_to_vec())
}

struct Encoder<'a> {
    profile: &'a Profile,
    /// All but the samples and the strings.
    message: proto::Profile,
    strings: StringWriter,
    /// Function ids, by the indices of a name and a file.
    functions: FxHashMap<(i64, i64), u64>,
    /// Location ids, by the reason for a truncation.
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
            self.message.default_sample_type = self.strings.index(&profile.measure().name);
        }
        if !profile.period.is_zero() && profile.measures.iter().any(Measure::is_samples) {
            self.message.period_type = Some(self.value_type(&measures::cpu_time()));
            self.message.period = nanoseconds(profile.period);
        } else if profile.heap_interval > 0 {
            self.message.period_type = Some(self.value_type(&measures::space()));
            self.message.period = profile.heap_interval.cast_signed();
        } else {
            self.message.period_type = Some(self.value_type(profile.measure()));
            self.message.period = 1;
        }
    }

    fn value_type(&mut self, measure: &Measure) -> proto::ValueType {
        proto::ValueType {
            r#type: self.strings.index(&measure.name),
            unit: self.strings.index(&measure.unit),
        }
    }

    fn add_times(&mut self) {
        self.message.duration_nanos = nanoseconds(self.profile.duration);
        if let Some(start) = self.profile.start
            && let Ok(since_epoch) = start.duration_since(UNIX_EPOCH)
        {
            self.message.time_nanos = nanoseconds(since_epoch);
        }
    }

    fn add_comments(&mut self) {
        let profile = self.profile;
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
        // The reader makes a guess for a file that has a timeline but not this comment, so such a
        // file needs the comment even to say no.
        if profile.ran_to_end || !profile.timeline.is_empty() {
            self.add_comment(Comment::RanToEnd(profile.ran_to_end));
        }
        if let Some(timeline) = timeline::encode(&profile.timeline) {
            self.add_comment(Comment::Timeline(&timeline));
        }
        if let Some(intervals) = profile.intervals {
            self.add_comment(Comment::Intervals(intervals));
        }
        if let Some(history) = history::encode(profile) {
            self.add_comment(Comment::HeapHistory(&history));
        }
        for caveat in &profile.caveats {
            self.add_comment(Comment::Caveat(caveat));
        }
        let names = profile.thread_labels.iter().flat_map(|it| it.keys());
        for name in BTreeSet::from_iter(names) {
            self.add_comment(Comment::ThreadLabel(name));
        }
    }

    fn add_comment(&mut self, comment: Comment<'_>) {
        let text = self.strings.index(&comment.to_string());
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
        let build_id = mapping.build_id.as_deref().unwrap_or_default();
        self.message.mapping.push(proto::Mapping {
            id,
            memory_start: mapping.start,
            memory_limit: mapping.end,
            file_offset: mapping.file_offset,
            filename: self.strings.index(&mapping.path),
            build_id: self.strings.index(build_id),
            ..Default::default()
        });
    }

    fn add_frames(&mut self) {
        let profile = self.profile;
        let awaits_names = profile.awaits_names();
        for frame in &profile.frames {
            let mut lines = Vec::with_capacity(frame.lines.len());
            for line in &frame.lines {
                lines.push(self.line(&line.function, line.file.as_deref(), line.line));
            }
            // For an address with no name, pprof would show the nearest symbol, or only the file.
            if lines.is_empty() && !awaits_names {
                let name = frame.placeholder(profile.mapping(frame.mapping));
                lines.push(self.line(&name, None, None));
            }
            self.add_frame(frame, lines);
        }
        if awaits_names {
            for (id, functions) in Functions::by_mapping(&profile.frames) {
                self.add_comment(Comment::Functions {
                    mapping_id: u64::from(id.0) + 1,
                    ranges: &functions.encode(),
                    path: &profile.mapping(id).path,
                });
            }
        }
    }

    fn add_frame(&mut self, frame: &Frame, lines: Vec<proto::Line>) {
        // pprof symbolizes a mapping again unless one of the first three is set.
        let mapping = &mut self.message.mapping[frame.mapping.index()];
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

    /// The location of a truncation marker. Having no mapping sets it apart from a function of the
    /// same name.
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
        proto::Line {
            function_id: self.function(function, file.unwrap_or_default()),
            line: line.unwrap_or(0).into(),
        }
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let name = self.strings.index(name);
        let filename = self.strings.index(file);
        let next_id = self.message.function.len() as u64 + 1;
        let id = *self.functions.entry((name, filename)).or_insert(next_id);
        if id == next_id {
            self.message.function.push(proto::Function {
                id,
                name,
                // Were it equal to `name`, pprof would strip brackets and turn `<T as Trait>::f`
                // into `::f`.
                system_name: 0,
                filename,
            });
        }
        id
    }

    /// Encodes the samples by hand, since a `proto::Sample` for each would take three allocations.
    fn encode_samples(
        &mut self,
        sample_types: &[Written],
        take: &mut impl FnMut(Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let profile = self.profile;
        let mut labels = LabelWriter::new(profile);
        let mut piece = Vec::new();
        let mut fields = Vec::new();
        let mut numbers = Vec::new();
        for sample in &profile.samples {
            let stack = profile.stack(sample.stack);
            for frame in &stack.frames {
                encode_varint(u64::from(frame.0) + 1, &mut numbers);
            }
            if let Some(reason) = &stack.truncated {
                encode_varint(self.marker(reason), &mut numbers);
            }
            move_into_field(&mut numbers, proto::SAMPLE_LOCATIONS, &mut fields);

            for written in sample_types {
                encode_varint(written.value_of(sample).cast_unsigned(), &mut numbers);
            }
            move_into_field(&mut numbers, proto::SAMPLE_VALUES, &mut fields);

            fields.extend_from_slice(labels.encoded(sample, &mut self.strings));
            move_into_field(&mut fields, proto::PROFILE_SAMPLE, &mut piece);

            if piece.len() >= PIECE {
                take(piece)?;
                // There is room for the sample that takes it past its size.
                piece = Vec::with_capacity(PIECE + PIECE / 8);
            }
        }
        take(piece)
    }
}

/// Appends `content`, if there is any, to `message` as the field `number`, and empties it for use
/// again.
fn move_into_field(content: &mut Vec<u8>, number: u32, message: &mut Vec<u8>) {
    if !content.is_empty() {
        bytes::encode(number, content, message);
        content.clear();
    }
}

fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}
