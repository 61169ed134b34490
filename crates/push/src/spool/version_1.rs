//! Reads version 1 of a batch, which release 0.1 wrote: a pprof of CPU samples, and the labels of
//! its threads.

use prost::Message;
use unspool_profile::{Labels, Profile};

#[derive(Message)]
struct File {
    /// Where a thread's tid belongs, it has an index into `threads`.
    #[prost(bytes, tag = "1")]
    pprof: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    threads: Vec<Thread>,
}

#[derive(Message)]
struct Thread {
    #[prost(uint32, tag = "1")]
    tid: u32,
    #[prost(btree_map = "string, string", tag = "2")]
    labels: Labels,
}

/// `None` if it is damaged.
pub(super) fn decode(bytes: &[u8]) -> Option<Profile> {
    let file = File::decode(bytes).ok()?;
    let mut profile = Profile::read_pprof(&file.pprof[..]).ok()?;
    for thread in &mut profile.threads {
        let stored = file.threads.get(thread.tid as usize)?;
        thread.tid = stored.tid;
        profile.thread_labels.push(stored.labels.clone());
    }
    Some(profile)
}
