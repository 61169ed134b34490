//! The messages of a batch. Each is the type of the same name in `unspool_profile`, with indexes
//! into the lists of [`Profile`] for its ids.
//!
//! A field that older readers may ignore can be added under a new number. Any other change needs a
//! new version.

use prost::Message;
use unspool_profile::Labels;

#[derive(Message)]
pub(super) struct File {
    /// A gzipped [`Profile`].
    #[prost(bytes, tag = "1")]
    pub(super) profile: Vec<u8>,
}

#[derive(Message)]
pub(super) struct Profile {
    /// Since 1970.
    #[prost(uint64, optional, tag = "1")]
    pub(super) start_nanoseconds: Option<u64>,
    #[prost(uint64, tag = "2")]
    pub(super) duration_nanoseconds: u64,
    #[prost(uint64, tag = "3")]
    pub(super) period_nanoseconds: u64,
    #[prost(message, repeated, tag = "4")]
    pub(super) measures: Vec<Measure>,
    #[prost(message, repeated, tag = "5")]
    pub(super) mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "6")]
    pub(super) frames: Vec<Frame>,
    #[prost(message, repeated, tag = "7")]
    pub(super) stacks: Vec<Stack>,
    #[prost(message, repeated, tag = "8")]
    pub(super) threads: Vec<Thread>,
    #[prost(message, repeated, tag = "9")]
    pub(super) label_sets: Vec<LabelSet>,
    #[prost(message, repeated, tag = "10")]
    pub(super) samples: Vec<Sample>,
}

#[derive(Message)]
pub(super) struct Measure {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    pub(super) unit: String,
}

#[derive(Message)]
pub(super) struct Mapping {
    #[prost(string, tag = "1")]
    pub(super) path: String,
    #[prost(string, optional, tag = "2")]
    pub(super) build_id: Option<String>,
    #[prost(fixed64, optional, tag = "3")]
    pub(super) code_hash: Option<u64>,
    #[prost(uint64, tag = "4")]
    pub(super) start: u64,
    #[prost(uint64, tag = "5")]
    pub(super) end: u64,
    #[prost(uint64, tag = "6")]
    pub(super) file_offset: u64,
}

#[derive(Message)]
pub(super) struct Frame {
    #[prost(uint32, tag = "1")]
    pub(super) mapping: u32,
    #[prost(uint64, tag = "2")]
    pub(super) address: u64,
    #[prost(string, tag = "3")]
    pub(super) language: String,
    #[prost(string, tag = "4")]
    pub(super) execution: String,
    #[prost(message, repeated, tag = "5")]
    pub(super) lines: Vec<Line>,
    #[prost(uint64, tag = "6")]
    pub(super) function_offset: u64,
}

#[derive(Message)]
pub(super) struct Line {
    #[prost(string, tag = "1")]
    pub(super) function: String,
    #[prost(string, optional, tag = "2")]
    pub(super) file: Option<String>,
    #[prost(uint32, optional, tag = "3")]
    pub(super) line: Option<u32>,
}

#[derive(Message)]
pub(super) struct Stack {
    #[prost(uint32, repeated, tag = "1")]
    pub(super) frames: Vec<u32>,
    #[prost(string, optional, tag = "2")]
    pub(super) truncated: Option<String>,
}

#[derive(Message)]
pub(super) struct Thread {
    #[prost(uint32, tag = "1")]
    pub(super) pid: u32,
    #[prost(uint32, tag = "2")]
    pub(super) tid: u32,
    #[prost(string, tag = "3")]
    pub(super) name: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub(super) labels: Labels,
}

#[derive(Message)]
pub(super) struct LabelSet {
    #[prost(btree_map = "string, string", tag = "1")]
    pub(super) labels: Labels,
}

#[derive(Message)]
pub(super) struct Sample {
    #[prost(uint32, tag = "1")]
    pub(super) thread: u32,
    #[prost(uint32, tag = "2")]
    pub(super) stack: u32,
    #[prost(uint32, tag = "3")]
    pub(super) label_set: u32,
    #[prost(uint64, repeated, tag = "4")]
    pub(super) values: Vec<u64>,
}
