//! OTLP profiles: a resource for each process, named by OpenTelemetry's semantic conventions.

mod proto;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::UNIX_EPOCH;

use prost::Message;
use rustc_hash::FxHashMap;
use unspool_profile::{Frame, Mapping, Profile, Sample};

use crate::batch;
use crate::labels::{Labels, service_name};
use crate::pusher::Encoded;
use proto::{AnyValue, Value};

pub(crate) const METHOD: &str = "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
/// A gRPC server takes 4 MiB unless it is told otherwise.
pub(crate) const MAX_BYTES: usize = 3 << 20;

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
pub(crate) fn rejected(answer: &[u8]) -> (u64, String) {
    let partial = proto::Response::decode(answer).unwrap_or_default().partial_success.unwrap_or_default();
    (partial.rejected_profiles.max(0) as u64, partial.error_message)
}

/// `resource` has attributes for every resource, which replace those that we would give it.
pub(crate) fn encode(profile: &Profile, resource: &[(String, String)]) -> Encoded {
    let mut tables = Tables::default();
    let mappings: Vec<_> = profile.mappings.iter().map(|mapping| tables.mapping(mapping)).collect();
    let frames: Vec<_> = profile
        .frames
        .iter()
        .map(|frame| tables.location(profile, frame, mappings[frame.mapping.0 as usize]))
        .collect();
    let none = Labels::new();
    let processes =
        batch::grouped(profile, |thread| (profile.threads[thread].pid, profile.labels.get(thread).unwrap_or(&none)));
    let one = |((pid, labels), samples): ((u32, &Labels), Vec<&Sample>)| {
        let own = proto::Profile {
            sample_type: tables.value_type("samples", "count"),
            samples: samples.into_iter().map(|sample| tables.sample(profile, sample, &frames)).collect(),
            time_unix_nano: profile
                .start
                .and_then(|start| start.duration_since(UNIX_EPOCH).ok())
                .unwrap_or_default()
                .as_nanos() as u64,
            duration_nano: profile.duration.as_nanos() as u64,
            period_type: tables.value_type("cpu", "nanoseconds"),
            period: profile.period.as_nanos() as i64,
        };
        let scope = Some(proto::Scope { name: "unspool".into(), version: env!("CARGO_PKG_VERSION").into() });
        let scope_profiles = vec![proto::ScopeProfiles { scope, profiles: vec![own] }];
        proto::ResourceProfiles { resource: Some(describe(pid, labels, resource)), scope_profiles }
    };
    let resource_profiles: Vec<_> = processes.into_iter().map(one).collect();
    let profiles = resource_profiles.len() as u64;
    let bytes = proto::Request { resource_profiles, dictionary: Some(tables.finish()) }.encode_to_vec();
    Encoded { weight: bytes.len(), bytes, profiles }
}

fn describe(pid: u32, labels: &Labels, given: &[(String, String)]) -> proto::Resource {
    let mut all = BTreeMap::from([
        ("service.name", Value::Text(service_name(labels))),
        ("process.pid", Value::Number(pid.into())),
    ]);
    let executable = labels.get("executable").and_then(|path| path.rsplit('/').next());
    all.extend(executable.map(|name| ("process.executable.name", Value::Text(name.into()))));
    for (name, value) in labels.iter().chain(given.iter().map(|(name, value)| (name, value))) {
        let convention = CONVENTIONS.iter().find(|(ours, _)| ours == name).map(|(_, theirs)| *theirs);
        all.insert(convention.unwrap_or(name), Value::Text(value.clone()));
    }
    let attribute =
        |(key, value): (&str, _)| proto::KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }) };
    proto::Resource { attributes: all.into_iter().map(attribute).collect() }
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
        Some(proto::ValueType { name: self.strings.index(name.into()), unit: self.strings.index(unit.into()) })
    }

    fn attribute(&mut self, key: &str, value: Value) -> i32 {
        let key = self.strings.index(key.into());
        self.attributes.index(proto::Attribute { key, value: Some(AnyValue { value: Some(value) }) })
    }

    fn mapping(&mut self, mapping: &Mapping) -> i32 {
        if [Mapping::PYTHON, Mapping::JAVASCRIPT, Mapping::JAVA_BYTECODE, Mapping::JIT].contains(&&mapping.path[..]) {
            return 0;
        }
        let id = mapping.build_id.clone().map(|id| self.attribute("process.executable.build_id.gnu", Value::Text(id)));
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
        proto::Line { function: self.functions.index(function), line: line.unwrap_or(0).into() }
    }

    fn location(&mut self, profile: &Profile, frame: &Frame, mapping: i32) -> i32 {
        let is_in = |extension| {
            frame.lines.last().and_then(|line| line.file.as_deref()).is_some_and(|file| file.ends_with(extension))
        };
        let kind = match &profile.mappings[frame.mapping.0 as usize].path[..] {
            Mapping::KERNEL => "kernel",
            Mapping::PYTHON => "cpython",
            Mapping::JAVASCRIPT => "v8js",
            Mapping::JAVA_BYTECODE => "jvm",
            Mapping::JIT if [".java", ".kt", ".scala", ".clj", ".groovy"].into_iter().any(is_in) => "jvm",
            _ if is_in(".go") => "go",
            _ => "native",
        };
        let attributes = vec![self.attribute("profile.frame.type", Value::Text(kind.into()))];
        let lines = frame.lines.iter().map(|line| self.line(&line.function, line.file.as_deref(), line.line)).collect();
        self.locations.index(proto::Location {
            mapping,
            address: if mapping == 0 { 0 } else { frame.address },
            lines,
            attributes,
        })
    }

    fn sample(&mut self, profile: &Profile, sample: &Sample, frames: &[i32]) -> proto::Sample {
        let (stack, thread) = (&profile.stacks[sample.stack.0 as usize], &profile.threads[sample.thread.0 as usize]);
        let marker = stack.truncated.as_ref().map(|reason| {
            let lines = vec![self.line(&format!("[truncated: {reason}]"), None, None)];
            let attributes = vec![self.attribute("profile.frame.type", Value::Text("native".into()))];
            self.locations.index(proto::Location { lines, attributes, ..Default::default() })
        });
        let locations = stack.frames.iter().map(|frame| frames[frame.0 as usize]).chain(marker).collect();
        let attributes = vec![
            self.attribute("thread.name", Value::Text(thread.name.clone())),
            self.attribute("thread.id", Value::Number(thread.tid.into())),
        ];
        proto::Sample {
            stack: self.stacks.index(proto::Stack { locations }),
            attributes,
            values: vec![sample.count as i64],
        }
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
