//! `push.v1.PusherService`, over the Connect protocol. The limits are the defaults of Pyroscope's
//! `validation` package. OTLP keeps to those on size and depth too, since it may lead to Pyroscope,
//! even through a collector.

use prost::Message;
use unspool_profile::Profile;

use crate::batch;
use crate::labels::{self, Pair};
use crate::pusher::Encoded;

pub(crate) const PATH: &str = "/push.v1.PusherService/Push";
/// A request of more than the burst of 2 MiB, uncompressed, is refused as too fast however long we
/// wait.
pub(crate) const MAX_BYTES: usize = 1 << 20;
pub(crate) const MAX_STACKS: usize = 16_000;
/// Half of what a tenant may send, which all its hosts share.
pub(crate) const BYTES_PER_SECOND: f64 = (2 << 20) as f64;
/// The server would keep the frames nearest the root, and not say so.
const MAX_DEPTH: usize = 1000;
/// One is left for the thread's name, which becomes a label of the series.
const MAX_LABELS: usize = 29;
const MAX_VALUE_BYTES: usize = 2048;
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

pub(crate) fn cut_deep_stacks(profile: &mut Profile) {
    for stack in &mut profile.stacks {
        if stack.frames.len() + usize::from(stack.truncated.is_some()) > MAX_DEPTH {
            stack.frames.truncate(MAX_DEPTH - 1);
            stack.truncated = Some(format!("over {MAX_DEPTH} frames"));
        }
    }
}

/// All of the profile's threads have the same labels.
pub(crate) fn encode(mut profile: Profile) -> Encoded {
    let mut labels = labels::of_series(
        std::mem::take(&mut profile.thread_labels)
            .pop()
            .unwrap_or_default(),
    );
    labels.sort_by_key(|label| !KEPT_FIRST.contains(&&label.name[..]));
    labels.truncate(MAX_LABELS);
    labels.sort_by(|a, b| a.name.cmp(&b.name));
    for label in &mut labels {
        label
            .value
            .truncate(label.value.floor_char_boundary(MAX_VALUE_BYTES));
    }
    cut_deep_stacks(&mut profile);
    // Without these, the writer gives each frame that has no name one of file and offset.
    for mapping in &mut profile.mappings {
        mapping.code_hash = None;
    }
    let raw_profile = batch::pprof(&profile);
    // A gzip stream ends with its uncompressed size.
    let unzipped = raw_profile
        .last_chunk()
        .map_or(0, |&size| u32::from_le_bytes(size) as usize);
    let bytes = Request {
        series: vec![Series {
            labels,
            samples: vec![RawSample { raw_profile }],
        }],
    }
    .encode_to_vec();
    Encoded {
        weight: unzipped.max(bytes.len()),
        bytes,
    }
}
