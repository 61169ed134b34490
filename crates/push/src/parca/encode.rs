//! Requests for Parca's `WriteRaw`. Frames in files go as addresses, and the server names them from
//! the files that we upload.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;
use unspool_profile::{Labels, Mapping, Profile, Sample};

use super::debug_file::build_id_or_hash;
use crate::labels::{self, Pair};
use crate::request::{self, Encoded};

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

/// What the samples of a series have in common. The server keeps a series' labels and drops those
/// of a pprof's samples, so each process, thread name and set of labels must be a series.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SeriesKey<'a> {
    thread_labels: &'a Labels,
    pid: u32,
    thread_name: &'a str,
    sample_labels: &'a Labels,
}

/// The profile has one measure.
pub(crate) fn encode(mut profile: Profile) -> Encoded {
    let thread_labels = profile.thread_labels.clone();
    let names = thread_labels
        .iter()
        .flat_map(Labels::keys)
        .map(String::as_str);
    let taken = names.chain(["pid", "thread", "service_name"]);
    labels::rename_sample_labels(&mut profile, taken, labels::identifier);
    // Parca adds up the profiles that have a duration, and takes the others for levels.
    if profile.measure().is_level() {
        profile.duration = Duration::ZERO;
    }

    let mut groups = BTreeMap::<SeriesKey<'_>, Vec<&Sample>>::new();
    for sample in &profile.samples {
        let thread = profile.thread(sample.thread);
        let key = SeriesKey {
            thread_labels: profile.labels_of_thread(sample.thread),
            pid: thread.pid,
            thread_name: &thread.name,
            sample_labels: &profile.label_sets[sample.labels],
        };
        groups.entry(key).or_default().push(sample);
    }
    let mut series = Vec::new();
    for (key, samples) in groups {
        series.push(encode_series(&key, profile.subset(samples)));
    }
    let request = Request {
        series,
        normalized: true,
    };
    let bytes = request.encode_to_vec();
    Encoded {
        weight: bytes.len(),
        bytes,
    }
}

fn encode_series(key: &SeriesKey<'_>, mut profile: Profile) -> Series {
    let mut labels = key.thread_labels.clone();
    labels.insert("pid".into(), key.pid.to_string());
    labels.insert("thread".into(), key.thread_name.into());
    let mut labels = labels::of_series(labels, profile.measure());
    for (name, value) in key.sample_labels {
        labels.push(Pair {
            name: name.clone(),
            value: value.clone(),
        });
    }
    labels.sort_by(|a, b| a.name.cmp(&b.name));

    // For a label that is in the pprof too, the server would list an empty one like
    // `exported_thread`.
    profile.thread_labels.clear();
    labels::change_sample_labels(&mut profile, |_| Labels::new());
    for thread in &mut profile.threads {
        thread.name.clear();
    }
    for mapping in &mut profile.mappings {
        widen(mapping);
    }
    Series {
        labels: Some(LabelSet { labels }),
        samples: vec![RawSample {
            raw_profile: request::pprof(&profile),
        }],
    }
}

/// The server places a mapping by the program headers of the file that it names from. A separate
/// debug file's have other offsets than its binary's, which would give wrong names. A mapping of
/// the whole address space is pprof's way to say that the addresses are the linker's already.
fn widen(mapping: &mut Mapping) {
    mapping.build_id = build_id_or_hash(mapping);
    if mapping.code_hash.is_some() {
        mapping.start = 0;
        mapping.end = u64::MAX;
        mapping.file_offset = 0;
    }
}

/// A profile's samples, by who names their frames in files. They cannot share a pprof: once one
/// file in it has names, the server would name no other.
pub(crate) struct Separated {
    pub(crate) named_by_server: Profile,
    pub(crate) named_by_agent: Profile,
}

/// `server_lacks` tells for each mapping whether the server is without its file. A stack that
/// passes through such a mapping keeps the agent's names, and any other loses them.
pub(crate) fn separate(profile: &Profile, server_lacks: &[bool]) -> Separated {
    let keeps_names = |sample: &&Sample| {
        let frames = &profile.stack(sample.stack).frames;
        frames
            .iter()
            .any(|&frame| server_lacks[profile.frame(frame).mapping.index()])
    };
    let (named, rest): (Vec<_>, Vec<_>) = profile.samples.iter().partition(keeps_names);
    let mut unnamed = profile.subset(rest);
    for frame in &mut unnamed.frames {
        if unnamed.mappings[frame.mapping.index()].code_hash.is_some() {
            frame.lines.clear();
        }
    }
    Separated {
        named_by_server: unnamed,
        named_by_agent: profile.subset(named),
    }
}
