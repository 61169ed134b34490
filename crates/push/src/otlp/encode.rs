//! Builds a request of one resource and one profile, and reads the answer to it.
//!
//! Pyroscope makes a series of every value of an attribute, so process and thread ids are sent only
//! if the user asks.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use prost::Message;
use unspool_profile::{Labels, Measure, Profile, Sample};

use super::dictionary::{Dictionary, NONE};
use super::link;
use super::proto::{self, AnyValue, Value};
use crate::labels::{self, executable_name, service_name};
use crate::limits;
use crate::request::Encoded;
use crate::settings::Settings;

pub(crate) const METHOD: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";

const THREAD_NAME: &str = "thread.name";
const THREAD_ID: &str = "thread.id";

/// The name of one of the agent's labels in OpenTelemetry's semantic conventions.
fn conventional_name(label: &str) -> &str {
    match label {
        "host" => "host.name",
        "executable" => "process.executable.path",
        "cgroup" => "process.linux.cgroup",
        "container_id" => "container.id",
        "pod_uid" => "k8s.pod.uid",
        "pod" => "k8s.pod.name",
        "namespace" => "k8s.namespace.name",
        "container" => "k8s.container.name",
        "service_name" => "service.name",
        other => other,
    }
}

/// What an answer with a status of success may add.
pub(crate) struct PartialSuccess {
    /// The request's one profile was not taken after all.
    pub(crate) is_rejected: bool,
    /// Why, or else a warning. It may be empty.
    pub(crate) message: String,
}

pub(crate) fn partial_success(answer: &[u8]) -> PartialSuccess {
    let response = proto::Response::decode(answer).unwrap_or_default();
    let partial = response.partial_success.unwrap_or_default();
    PartialSuccess {
        is_rejected: partial.rejected_profiles > 0,
        message: partial.error_message,
    }
}

/// The profile has one measure. All its threads have the same labels, and if pids are sent, the
/// same pid.
pub(crate) fn encode(mut profile: Profile, settings: &Settings) -> Encoded {
    let resource = resource(&profile, settings);
    let of_resource = resource
        .attributes
        .iter()
        .map(|attribute| &attribute.key[..]);
    let taken = of_resource.chain([THREAD_NAME, THREAD_ID]);
    labels::rename_sample_labels(&mut profile, taken, attribute_name);
    limits::cut_deep_stacks(&mut profile);

    let mut dictionary = Dictionary::default();
    let scope_profiles = proto::ScopeProfiles {
        scope: Some(proto::Scope {
            name: "unspool".into(),
            version: env!("CARGO_PKG_VERSION").into(),
        }),
        profiles: vec![convert(&profile, settings, &mut dictionary)],
    };
    let request = proto::Request {
        resource_profiles: vec![proto::ResourceProfiles {
            resource: Some(resource),
            scope_profiles: vec![scope_profiles],
        }],
        dictionary: Some(dictionary.finish()),
    };
    let bytes = request.encode_to_vec();

    // Pyroscope applies its limits to the pprof that it makes of this, in which each sample spells
    // out its stack and its labels. These are about the bytes that they take there.
    let mut weight = bytes.len();
    for sample in &profile.samples {
        let frames = profile.stack(sample.stack).frames.len();
        weight += 24 + 3 * frames + 8 * profile.label_sets[sample.labels].len();
    }
    Encoded { bytes, weight }
}

/// As [`labels::identifier`], but with the dots that OpenTelemetry's names have.
fn attribute_name(label: &str) -> String {
    let parts: Vec<_> = label.split('.').map(labels::identifier).collect();
    parts.join(".")
}

/// The process, described by its labels. Attributes that the user has given replace ours.
fn resource(profile: &Profile, settings: &Settings) -> proto::Resource {
    let none = Labels::new();
    let labels = profile.thread_labels.first().unwrap_or(&none);
    let mut all = BTreeMap::from([("service.name", Value::Text(service_name(labels)))]);
    if settings.sends_pids
        && let Some(thread) = profile.threads.first()
    {
        all.insert("process.pid", Value::Number(thread.pid.into()));
    }
    if let Some(name) = executable_name(labels) {
        all.insert("process.executable.name", Value::Text(name.into()));
    }
    for (name, value) in labels {
        all.insert(conventional_name(name), Value::Text(value.clone()));
    }
    for (name, value) in &settings.resource {
        all.insert(conventional_name(name), Value::Text(value.clone()));
    }

    let mut attributes = Vec::new();
    for (key, value) in all {
        let value = Some(AnyValue { value: Some(value) });
        attributes.push(proto::KeyValue {
            key: key.into(),
            value,
        });
    }
    proto::Resource { attributes }
}

/// What tells one of OTLP's samples from another, as indexes into the dictionary.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    stack: i32,
    attributes: Vec<i32>,
    link: i32,
}

fn convert(profile: &Profile, settings: &Settings, dictionary: &mut Dictionary) -> proto::Profile {
    let locations = dictionary.locations(profile);
    // Unless their ids are sent, threads of one name share their samples.
    let mut values = BTreeMap::<Identity, u64>::new();
    for sample in &profile.samples {
        let attributes = attributes(profile, sample, settings, dictionary);
        let stack = dictionary.stack(profile.stack(sample.stack), &locations);
        let link = match link::of(&profile.label_sets[sample.labels]) {
            Some(link) => dictionary.link(link),
            None => NONE,
        };
        let identity = Identity {
            stack,
            attributes,
            link,
        };
        let sum = values.entry(identity).or_default();
        *sum = sum.saturating_add(profile.value(sample));
    }
    let mut samples = Vec::new();
    for (identity, value) in values {
        samples.push(proto::Sample {
            stack: identity.stack,
            attributes: identity.attributes,
            link: identity.link,
            values: vec![value.try_into().unwrap_or(i64::MAX)],
        });
    }

    let since_1970 = profile
        .start
        .unwrap_or(UNIX_EPOCH)
        .duration_since(UNIX_EPOCH);
    let sample_type = dictionary.value_type(profile.measure());
    let mut converted = proto::Profile {
        sample_type: Some(sample_type),
        samples,
        time_unix_nano: since_1970.unwrap_or_default().as_nanos() as u64,
        duration_nano: profile.duration.as_nanos() as u64,
        // Pyroscope names a profile after its period's type.
        period_type: Some(dictionary.value_type(profile.measure())),
        period: 1,
    };
    if profile.measure().is_samples() {
        converted.period_type = Some(dictionary.value_type(&Measure::new("cpu", "nanoseconds")));
        converted.period = profile.period.as_nanos() as i64;
    }
    converted
}

fn attributes(
    profile: &Profile,
    sample: &Sample,
    settings: &Settings,
    dictionary: &mut Dictionary,
) -> Vec<i32> {
    let thread = profile.thread(sample.thread);
    let mut attributes = vec![dictionary.attribute(THREAD_NAME, Value::Text(thread.name.clone()))];
    if settings.sends_pids {
        attributes.push(dictionary.attribute(THREAD_ID, Value::Number(thread.tid.into())));
    }
    for (name, value) in &profile.label_sets[sample.labels] {
        if !link::goes_in_link(name, value) {
            attributes.push(dictionary.attribute(name, Value::Text(value.clone())));
        }
    }
    attributes
}
