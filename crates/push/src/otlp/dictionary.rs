//! The tables of a request, which hold each string, frame and stack once. The rest of the request
//! refers to them by index.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use unspool_profile::{Frame, Language, Mapping, Measure, Profile, Stack};

use super::proto::{self, AnyValue, Value};

/// The index of each table's first entry, which stands for none.
pub(super) const NONE: i32 = 0;

/// Numbers values in the order that they are first seen, after the zero value.
struct Table<T>(FxHashMap<T, i32>);

impl<T: Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        Self(FxHashMap::from_iter([(T::default(), NONE)]))
    }
}

impl<T: Eq + Hash> Table<T> {
    fn index(&mut self, value: T) -> i32 {
        let next = self.0.len() as i32;
        *self.0.entry(value).or_insert(next)
    }

    fn finish(self) -> Vec<T> {
        let mut entries = Vec::from_iter(self.0);
        entries.sort_unstable_by_key(|&(_, index)| index);
        entries.into_iter().map(|(value, _)| value).collect()
    }
}

/// Each method adds what it is given, if that is new, and returns its index.
#[derive(Default)]
pub(super) struct Dictionary {
    strings: Table<String>,
    attributes: Table<proto::Attribute>,
    mappings: Table<proto::Mapping>,
    functions: Table<proto::Function>,
    locations: Table<proto::Location>,
    stacks: Table<proto::Stack>,
    links: Table<proto::Link>,
}

impl Dictionary {
    pub(super) fn value_type(&mut self, measure: &Measure) -> proto::ValueType {
        proto::ValueType {
            name: self.strings.index(measure.name.clone()),
            unit: self.strings.index(measure.unit.clone()),
        }
    }

    pub(super) fn attribute(&mut self, key: &str, value: Value) -> i32 {
        let key = self.strings.index(key.into());
        let value = Some(AnyValue { value: Some(value) });
        self.attributes.index(proto::Attribute { key, value })
    }

    pub(super) fn link(&mut self, link: proto::Link) -> i32 {
        self.links.index(link)
    }

    /// The location of each of a profile's frames.
    pub(super) fn locations(&mut self, profile: &Profile) -> Vec<i32> {
        // A frame that a runtime has named is in no file, so it has neither mapping nor address.
        let mut mappings = vec![NONE; profile.mappings.len()];
        for frame in &profile.frames {
            let index = &mut mappings[frame.mapping.index()];
            if *index == NONE && !frame.code.is_managed() {
                *index = self.mapping(profile.mapping(frame.mapping));
            }
        }
        let mut locations = Vec::new();
        for frame in &profile.frames {
            let mut location = self.location(frame, profile.mapping(frame.mapping));
            if !frame.code.is_managed() {
                location.mapping = mappings[frame.mapping.index()];
                location.address = frame.address;
            }
            locations.push(self.locations.index(location));
        }
        locations
    }

    /// `locations` is what [`Dictionary::locations`] gave for the stack's profile.
    pub(super) fn stack(&mut self, stack: &Stack, locations: &[i32]) -> i32 {
        let mut locations: Vec<_> = stack
            .frames
            .iter()
            .map(|id| locations[id.index()])
            .collect();
        if let Some(reason) = &stack.truncated {
            let marker = proto::Location {
                lines: vec![self.line(&format!("[truncated: {reason}]"), None, None)],
                attributes: vec![self.frame_type("native")],
                ..Default::default()
            };
            locations.push(self.locations.index(marker));
        }
        self.stacks.index(proto::Stack { locations })
    }

    pub(super) fn finish(self) -> proto::Dictionary {
        proto::Dictionary {
            mappings: self.mappings.finish(),
            locations: self.locations.finish(),
            functions: self.functions.finish(),
            links: self.links.finish(),
            strings: self.strings.finish(),
            attributes: self.attributes.finish(),
            stacks: self.stacks.finish(),
        }
    }

    fn mapping(&mut self, mapping: &Mapping) -> i32 {
        let mut attributes = Vec::new();
        if let Some(id) = &mapping.build_id {
            let id = Value::Text(id.clone());
            attributes.push(self.attribute("process.executable.build_id.gnu", id));
        }
        self.mappings.index(proto::Mapping {
            memory_start: mapping.start,
            memory_limit: mapping.end,
            file_offset: mapping.file_offset,
            filename: self.strings.index(mapping.path.clone()),
            attributes,
        })
    }

    /// A frame's type and names, without its mapping and address.
    fn location(&mut self, frame: &Frame, mapping: &Mapping) -> proto::Location {
        let attributes = vec![self.frame_type(frame_type_of(frame, mapping))];
        let mut lines = Vec::new();
        for line in &frame.lines {
            lines.push(self.line(&line.function, line.file.as_deref(), line.line));
        }
        // Pyroscope leaves a location with no line out of its stack, and charges its time to the
        // caller.
        if lines.is_empty() {
            lines.push(self.line(&frame.placeholder(mapping), None, None));
        }
        proto::Location {
            lines,
            attributes,
            ..Default::default()
        }
    }

    fn frame_type(&mut self, name: &str) -> i32 {
        self.attribute("profile.frame.type", Value::Text(name.into()))
    }

    fn line(&mut self, function: &str, file: Option<&str>, line: Option<u32>) -> proto::Line {
        let function = proto::Function {
            name: self.strings.index(function.into()),
            filename: self.strings.index(file.unwrap_or_default().into()),
        };
        proto::Line {
            function: self.functions.index(function),
            line: line.unwrap_or(0).into(),
        }
    }
}

/// The value of `profile.frame.type` in OpenTelemetry's semantic conventions.
fn frame_type_of(frame: &Frame, mapping: &Mapping) -> &'static str {
    if frame.code.is_kernel() {
        return "kernel";
    }
    if frame.code.language != Language::Unknown {
        return frame.code.language.opentelemetry_frame_type();
    }
    // No runtime has claimed the frame, so only its source file can show what it is: Go, which the
    // conventions set apart from other machine code, or Java that a jitdump has named.
    let source_file = frame.lines.last().and_then(|line| line.file.as_deref());
    if source_file.is_some_and(|file| file.ends_with(".go")) {
        return "go";
    }
    if !frame.code.is_managed() {
        return "native";
    }
    let mut inferred = frame.clone();
    inferred.infer_code(mapping);
    inferred.code.language.opentelemetry_frame_type()
}
