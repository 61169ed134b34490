//! Parca's `WriteRaw`. Frames in files go as addresses, and the server names them from the files
//! that we [upload].

pub(crate) mod upload;

use prost::Message;
use unspool_profile::{Mapping, Profile, Sample};

use crate::batch;
use crate::labels::{self, Pair};
use crate::pusher::Encoded;

pub(crate) const METHOD: &str = "/parca.profilestore.v1alpha1.ProfileStoreService/WriteRaw";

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
    mapping
        .build_id
        .clone()
        .or(mapping.code_hash.map(|hash| format!("{hash:016x}")))
}

/// The server places a mapping by the program headers of the file that it names from. A separate
/// debug file's have other offsets than its binary's, which would give wrong names. A mapping of
/// the whole address space is pprof's way to say that the addresses are the linker's already.
fn adapt(mapping: &mut Mapping) {
    mapping.build_id = id_of(mapping);
    if mapping.code_hash.is_some() {
        (mapping.start, mapping.end, mapping.file_offset) = (0, u64::MAX, 0);
    }
}

/// The server keeps a series' labels and drops those of a pprof's samples. So each process and
/// thread name is a series.
pub(crate) fn encode(profile: &Profile) -> Encoded {
    let key = |index: usize| {
        (
            profile.thread_labels.get(index),
            profile.threads[index].pid,
            &profile.threads[index].name,
        )
    };
    let mut series = Vec::new();
    for ((labels, pid, thread), samples) in batch::grouped(profile, key) {
        let mut labels = labels.cloned().unwrap_or_default();
        labels.insert("pid".into(), pid.to_string());
        labels.insert("thread".into(), thread.clone());
        let mut part = profile.subset(samples);
        part.thread_labels.clear();
        // With the name in both places, the server would list an empty label `exported_thread`.
        for thread in &mut part.threads {
            thread.name.clear();
        }
        for mapping in &mut part.mappings {
            adapt(mapping);
        }
        series.push(Series {
            labels: Some(LabelSet {
                labels: labels::of_series(labels),
            }),
            samples: vec![RawSample {
                raw_profile: batch::pprof(&part),
            }],
        });
    }
    let bytes = Request {
        series,
        normalized: true,
    }
    .encode_to_vec();
    Encoded {
        weight: bytes.len(),
        bytes,
    }
}

/// Parts the stacks that pass through a mapping which the server cannot name from the rest, which
/// lose the names of their frames in files. They cannot share a pprof: once one file in it is
/// named, the server would name no other.
pub(crate) fn separate(profile: &Profile, cannot_name: &[bool]) -> [Profile; 2] {
    let keeps_names = |sample: &&Sample| {
        let frames = &profile.stacks[sample.stack.0 as usize].frames;
        frames
            .iter()
            .any(|frame| cannot_name[profile.frames[frame.0 as usize].mapping.0 as usize])
    };
    let (named, rest): (Vec<_>, Vec<_>) = profile.samples.iter().partition(keeps_names);
    let mut unnamed = profile.subset(rest);
    for frame in &mut unnamed.frames {
        if unnamed.mappings[frame.mapping.0 as usize]
            .code_hash
            .is_some()
        {
            frame.lines.clear();
        }
    }
    [unnamed, profile.subset(named)]
}
