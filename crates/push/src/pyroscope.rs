//! Requests for Pyroscope's `push.v1.PusherService`, over the Connect protocol.

use std::collections::BTreeSet;

use prost::Message;
use unspool_profile::Profile;

use crate::labels::{self, Pair};
use crate::limits::{self, MAX_LABEL_VALUE_BYTES, MAX_LABELS};
use crate::request::{self, Encoded};

pub(crate) const PATH: &str = "/push.v1.PusherService/Push";
/// The labels that a pprof gives every sample.
const IN_PPROF: [&str; 3] = ["thread", "pid", "tid"];
/// If a series has too many labels, these are the last to be left out.
const KEPT_FIRST: [&str; 11] = [
    "__name__",
    "service_name",
    "host",
    "executable",
    "cgroup",
    "unit",
    "container_id",
    "pod_uid",
    "namespace",
    "pod",
    "container",
];

#[derive(Message)]
struct Request {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes, tag = "1")]
    raw_profile: Vec<u8>,
}

/// The profile has one measure, and all its threads have the same labels.
pub(crate) fn encode(mut profile: Profile) -> Encoded {
    // These go with the series, so the pprof need not repeat them in every sample.
    let thread_labels = std::mem::take(&mut profile.thread_labels).pop();
    let mut labels = labels::of_series(thread_labels.unwrap_or_default(), profile.measure());
    let taken = labels.iter().map(|label| &label.name[..]).chain(IN_PPROF);
    labels::rename_sample_labels(&mut profile, taken, labels::identifier);
    // The server adds the thread's name and the labels of each sample to those of the series.
    let of_samples: BTreeSet<_> = profile
        .label_sets
        .iter()
        .flat_map(|set| set.keys())
        .collect();
    keep_at_most(&mut labels, MAX_LABELS - 1 - of_samples.len());

    limits::cut_deep_stacks(&mut profile);
    // A pprof leaves frames without names if it has the code hashes to name them by later.
    // Pyroscope would not, so it is sent names like `libfoo.so+0x1a00`.
    for mapping in &mut profile.mappings {
        mapping.code_hash = None;
    }
    let raw_profile = request::pprof(&profile);
    // A gzip stream ends with its uncompressed size.
    let unzipped = raw_profile
        .last_chunk()
        .map_or(0, |&size| u32::from_le_bytes(size) as usize);
    let series = Series {
        labels,
        samples: vec![RawSample { raw_profile }],
    };
    let request = Request {
        series: vec![series],
    };
    let bytes = request.encode_to_vec();
    Encoded {
        weight: unzipped.max(bytes.len()),
        bytes,
    }
}

/// Leaves the labels in order, few enough and short enough.
fn keep_at_most(labels: &mut Vec<Pair>, most: usize) {
    labels.sort_by_key(|label| !KEPT_FIRST.contains(&&label.name[..]));
    labels.truncate(most);
    labels.sort_by(|a, b| a.name.cmp(&b.name));
    for label in labels {
        label.value = limits::shorten(&label.value, MAX_LABEL_VALUE_BYTES).into();
    }
}
