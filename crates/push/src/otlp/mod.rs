//! OTLP profiles: a resource for each set of labels, named by OpenTelemetry's semantic conventions.
//!
//! Pyroscope makes a series of every value of an attribute, so process and thread ids are sent only
//! if the user asks.

mod proto;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::UNIX_EPOCH;

use prost::Message;
use rustc_hash::FxHashMap;
use unspool_profile::{Frame, Language, Mapping, Profile, Sample, Stack};

use crate::labels::{Labels, service_name};
use crate::pusher::Encoded;
use crate::{Settings, pyroscope};
use proto::{AnyValue, Value};

pub(crate) const METHOD: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";

const CONVENTIONS: [(&str, &str); 9] = [
    ("host", "host.name"),
    ("executable", "process.executable.path"),
    ("cgroup", "process.linux.cgroup"),
    ("container_id", "container.id"),
    ("pod_uid", "k8s.pod.uid"),
    ("pod", "k8s.pod.name"),
    ("namespace", "k8s.namespace.name"),
    ("container", "k8s.container.name"),
    ("service_name", "service.name"),
];

/// How many profiles an answer rejects, and what it says.
pub(crate) fn partial_success(answer: &[u8]) -> (u64, String) {
    let partial = proto::Response::decode(answer)
        .unwrap_or_default()
        .partial_success
        .unwrap_or_default();
    (
        partial.rejected_profiles.max(0) as u64,
        partial.error_message,
    )
}

/// All of the profile's threads have the same labels, and if pids are sent, the same pid.
pub(crate) fn encode(mut profile: Profile, settings: &Settings) -> Encoded {
    pyroscope::cut_deep_stacks(&mut profile);
    let mut tables = Tables::default();
    let mut is_managed = vec![false; profile.mappings.len()];
    for frame in &profile.frames {
        is_managed[frame.mapping.index()] |= frame.code.is_managed();
    }
    let mappings: Vec<_> = profile
        .mappings
        .iter()
        .zip(is_managed)
        .map(|(mapping, is_managed)| {
            if is_managed {
                0
            } else {
                tables.mapping(mapping)
            }
        })
        .collect();
    let frames: Vec<_> = profile
        .frames
        .iter()
        .map(|frame| tables.location(&profile, frame, mappings[frame.mapping.0 as usize]))
        .collect();
    // Threads of one name share their samples.
    let mut counts = BTreeMap::<_, i64>::new();
    for sample in &profile.samples {
        let thread = &profile.threads[sample.thread.0 as usize];
        let mut attributes =
            vec![tables.attribute("thread.name", Value::Text(thread.name.clone()))];
        if settings.sends_pids {
            attributes.push(tables.attribute("thread.id", Value::Number(thread.tid.into())));
        }
        let stack = tables.stack(&profile.stacks[sample.stack.0 as usize], &frames);
        *counts.entry((stack, attributes)).or_default() += profile.value(sample) as i64;
    }
    let sample = |((stack, attributes), count)| proto::Sample {
        stack,
        attributes,
        values: vec![count],
    };
    let start = profile
        .start
        .and_then(|start| start.duration_since(UNIX_EPOCH).ok())
        .unwrap_or_default();
    let own = proto::Profile {
        sample_type: tables.value_type("samples", "count"),
        samples: counts.into_iter().map(sample).collect(),
        time_unix_nano: start.as_nanos() as u64,
        duration_nano: profile.duration.as_nanos() as u64,
        period_type: tables.value_type("cpu", "nanoseconds"),
        period: profile.period.as_nanos() as i64,
    };
    let scope = Some(proto::Scope {
        name: "unspool".into(),
        version: env!("CARGO_PKG_VERSION").into(),
    });
    let pid = profile
        .threads
        .first()
        .filter(|_| settings.sends_pids)
        .map(|thread| thread.pid);
    let resource_profiles = vec![proto::ResourceProfiles {
        resource: Some(describe(
            pid,
            profile.thread_labels.first().unwrap_or(&Labels::new()),
            &settings.resource,
        )),
        scope_profiles: vec![proto::ScopeProfiles {
            scope,
            profiles: vec![own],
        }],
    }];
    let bytes = proto::Request {
        resource_profiles,
        dictionary: Some(tables.finish()),
    }
    .encode_to_vec();
    // Pyroscope weighs it as a pprof, in which each sample spells out its stack and its labels.
    let spelled_out =
        |sample: &Sample| 3 * profile.stacks[sample.stack.0 as usize].frames.len() + 24;
    Encoded {
        weight: bytes.len() + profile.samples.iter().map(spelled_out).sum::<usize>(),
        bytes,
    }
}

/// The attributes that are `given` replace those that we would give it.
fn describe(pid: Option<u32>, labels: &Labels, given: &[(String, String)]) -> proto::Resource {
    let mut all = BTreeMap::from([("service.name", Value::Text(service_name(labels)))]);
    if let Some(pid) = pid {
        all.insert("process.pid", Value::Number(pid.into()));
    }
    let executable = labels
        .get("executable")
        .and_then(|path| path.rsplit('/').next());
    all.extend(executable.map(|name| ("process.executable.name", Value::Text(name.into()))));
    for (name, value) in labels
        .iter()
        .chain(given.iter().map(|(name, value)| (name, value)))
    {
        let convention = CONVENTIONS
            .iter()
            .find(|(ours, _)| ours == name)
            .map(|(_, theirs)| *theirs);
        all.insert(convention.unwrap_or(name), Value::Text(value.clone()));
    }
    let attribute = |(key, value): (&str, _)| proto::KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
    };
    proto::Resource {
        attributes: all.into_iter().map(attribute).collect(),
    }
}

/// Numbers values in the order that they are first seen, after the zero value.
struct Table<T>(FxHashMap<T, i32>);

impl<T: Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        Self(FxHashMap::from_iter([(T::default(), 0)]))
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

#[derive(Default)]
struct Tables {
    strings: Table<String>,
    attributes: Table<proto::Attribute>,
    mappings: Table<proto::Mapping>,
    functions: Table<proto::Function>,
    locations: Table<proto::Location>,
    stacks: Table<proto::Stack>,
}

impl Tables {
    fn value_type(&mut self, name: &str, unit: &str) -> Option<proto::ValueType> {
        Some(proto::ValueType {
            name: self.strings.index(name.into()),
            unit: self.strings.index(unit.into()),
        })
    }

    fn attribute(&mut self, key: &str, value: Value) -> i32 {
        let key = self.strings.index(key.into());
        self.attributes.index(proto::Attribute {
            key,
            value: Some(AnyValue { value: Some(value) }),
        })
    }

    fn mapping(&mut self, mapping: &Mapping) -> i32 {
        let id = mapping
            .build_id
            .clone()
            .map(|id| self.attribute("process.executable.build_id.gnu", Value::Text(id)));
        let (filename, attributes) = (self.strings.index(mapping.path.clone()), Vec::from_iter(id));
        self.mappings.index(proto::Mapping {
            memory_start: mapping.start,
            memory_limit: mapping.end,
            file_offset: mapping.file_offset,
            filename,
            attributes,
        })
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

    fn location(&mut self, profile: &Profile, frame: &Frame, mapping: i32) -> i32 {
        let is_in = |extension| {
            frame
                .lines
                .last()
                .and_then(|line| line.file.as_deref())
                .is_some_and(|file| file.ends_with(extension))
        };
        let kind = match frame.code.language {
            _ if frame.code.is_kernel() => "kernel",
            Language::Unknown if is_in(".go") => "go",
            language => language.opentelemetry_frame_type(),
        };
        let attributes = vec![self.attribute("profile.frame.type", Value::Text(kind.into()))];
        let mut lines: Vec<_> = frame
            .lines
            .iter()
            .map(|line| self.line(&line.function, line.file.as_deref(), line.line))
            .collect();
        // Pyroscope leaves a location with no line out of its stack, and charges its time to the
        // caller.
        if lines.is_empty() {
            lines.push(self.line(
                &frame.placeholder(&profile.mappings[frame.mapping.0 as usize]),
                None,
                None,
            ));
        }
        self.locations.index(proto::Location {
            mapping,
            address: if mapping == 0 { 0 } else { frame.address },
            lines,
            attributes,
        })
    }

    fn stack(&mut self, stack: &Stack, frames: &[i32]) -> i32 {
        let marker = stack.truncated.as_ref().map(|reason| {
            let lines = vec![self.line(&format!("[truncated: {reason}]"), None, None)];
            let attributes =
                vec![self.attribute("profile.frame.type", Value::Text("native".into()))];
            self.locations.index(proto::Location {
                lines,
                attributes,
                ..Default::default()
            })
        });
        let locations = stack
            .frames
            .iter()
            .map(|frame| frames[frame.0 as usize])
            .chain(marker)
            .collect();
        self.stacks.index(proto::Stack { locations })
    }

    fn finish(self) -> proto::Dictionary {
        proto::Dictionary {
            mappings: self.mappings.finish(),
            locations: self.locations.finish(),
            functions: self.functions.finish(),
            links: vec![proto::Link {}],
            strings: self.strings.finish(),
            attributes: self.attributes.finish(),
            stacks: self.stacks.finish(),
        }
    }
}
