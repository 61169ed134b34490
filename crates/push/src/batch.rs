//! Parts of a profile, and a profile as the spool keeps it.

use std::collections::BTreeMap;

use prost::Message;
use unspool_profile::{Format, Profile, Sample};

/// The samples by a key of their thread's index, in the order of the keys.
pub(crate) fn grouped<K: Ord>(
    profile: &Profile,
    key: impl Fn(usize) -> K,
) -> BTreeMap<K, Vec<&Sample>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for sample in &profile.samples {
        groups
            .entry(key(sample.thread.0 as usize))
            .or_default()
            .push(sample);
    }
    groups
}

/// Gzipped.
pub(crate) fn pprof(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Writing to memory does not fail.
    let _ = Format::Pprof.write(profile, &mut bytes);
    bytes
}

/// Version 1 of a spool's file. In its pprof, a thread's id is its index in `threads`.
#[derive(Message)]
struct Spooled {
    #[prost(bytes, tag = "1")]
    pprof: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    threads: Vec<SpooledThread>,
    /// These are appended to the file while it is sent. Protocol buffers read messages that follow
    /// each other as one.
    #[prost(message, repeated, tag = "3")]
    settled: Vec<Settled>,
}

/// The samples of a request that the backend has taken, or never will.
#[derive(Message)]
struct Settled {
    /// Indexes into the pprof's samples.
    #[prost(uint32, repeated, tag = "1")]
    samples: Vec<u32>,
}

pub(crate) struct Batch {
    pub(crate) profile: Profile,
    /// For each request that is over, the indexes of its samples.
    pub(crate) settled: Vec<Vec<u32>>,
}

#[derive(Message)]
struct SpooledThread {
    #[prost(uint32, tag = "1")]
    tid: u32,
    #[prost(btree_map = "string, string", tag = "2")]
    labels: BTreeMap<String, String>,
}

pub(crate) fn pack(mut profile: Profile) -> Vec<u8> {
    let mut labels = std::mem::take(&mut profile.thread_labels).into_iter();
    let threads = (0..).zip(&mut profile.threads);
    let threads = threads.map(|(index, thread)| SpooledThread {
        tid: std::mem::replace(&mut thread.tid, index),
        labels: labels.next().unwrap_or_default(),
    });
    Spooled {
        threads: threads.collect(),
        pprof: pprof(&profile),
        settled: Vec::new(),
    }
    .encode_to_vec()
}

/// What to append to a packed batch, so that these samples of it are not sent again.
pub(crate) fn settlement(indexes: &[u32]) -> Vec<u8> {
    Spooled {
        settled: vec![Settled {
            samples: indexes.to_vec(),
        }],
        ..Spooled::default()
    }
    .encode_to_vec()
}

/// `None` if it is damaged.
pub(crate) fn unpack(bytes: &[u8]) -> Option<Batch> {
    let Spooled {
        pprof,
        threads,
        settled,
    } = Spooled::decode(bytes).ok()?;
    let mut profile = Profile::read_pprof(&pprof[..]).ok()?;
    for thread in &mut profile.threads {
        let SpooledThread { tid, labels } = threads.get(thread.tid as usize)?;
        thread.tid = *tid;
        profile.thread_labels.push(labels.clone());
    }
    let settled: Vec<_> = settled.into_iter().map(|request| request.samples).collect();
    let is_in_range = settled
        .iter()
        .flatten()
        .all(|&index| (index as usize) < profile.samples.len());
    is_in_range.then_some(Batch { profile, settled })
}
