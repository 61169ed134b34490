//! Parca's `WriteRaw`. Frames in files go as addresses, and the server names them from the files that we [upload].

pub(crate) mod upload;

use prost::Message;
use unspool_profile::{Mapping, Profile};

use crate::batch;
use crate::labels::{Pair, series};
use crate::pusher::Encoded;

pub(crate) const METHOD: &str = "/parca.profilestore.v1alpha1.ProfileStoreService/WriteRaw";
/// The server takes 64 MiB, and a proxy before it often only 4.
pub(crate) const MAX_BYTES: usize = 3 << 20;

#[derive(Message)]
struct Request {
    #[prost(message, repeated, tag = "2")]
    series: Vec<Series>,
    /// The addresses are the linker's.
    #[prost(bool, tag = "3")]
    normalized: bool,
}

#[derive(Message)]
struct Series {
    #[prost(message, optional, tag = "1")]
    labels: Option<LabelSet>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelSet {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Pair>,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes, tag = "1")]
    raw_profile: Vec<u8>,
}

/// What Parca knows a file by: its build id, or failing that the hash of its code.
fn id_of(mapping: &Mapping) -> Option<String> {
    mapping.build_id.clone().or(mapping.code_hash.map(|hash| format!("{hash:016x}")))
}

/// The server places a mapping by the program headers of the file that it names from. A separate debug file's have
/// other offsets than its binary's, which would give wrong names. A mapping of the whole address space is pprof's way
/// to say that the addresses are the linker's already.
fn adapt(mapping: &mut Mapping) {
    mapping.build_id = id_of(mapping);
    if mapping.code_hash.is_some() {
        (mapping.start, mapping.end, mapping.file_offset) = (0, u64::MAX, 0);
    }
}

pub(crate) fn encode(profile: &Profile) -> Encoded {
    let one = |(labels, mut part): (Vec<Pair>, Profile)| {
        part.mappings.iter_mut().for_each(adapt);
        Series { labels: Some(LabelSet { labels }), samples: vec![RawSample { raw_profile: batch::pprof(&part) }] }
    };
    let bytes = Request { series: series(profile).map(one).collect(), normalized: true }.encode_to_vec();
    Encoded { weight: bytes.len(), bytes, profiles: 1 }
}
