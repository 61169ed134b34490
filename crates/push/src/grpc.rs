//! The parts of gRPC that lie above HTTP/2: the framing of messages, and the status of a call.

use std::io::Read;

use flate2::read::GzDecoder;
use prost::Message;

use crate::request::gzip;

// The codes in the trailer `grpc-status`.
pub(crate) const OK: u32 = 0;
pub(crate) const CANCELLED: u32 = 1;
pub(crate) const UNKNOWN: u32 = 2;
pub(crate) const INVALID_ARGUMENT: u32 = 3;
pub(crate) const DEADLINE_EXCEEDED: u32 = 4;
pub(crate) const PERMISSION_DENIED: u32 = 7;
pub(crate) const RESOURCE_EXHAUSTED: u32 = 8;
pub(crate) const ABORTED: u32 = 10;
pub(crate) const OUT_OF_RANGE: u32 = 11;
pub(crate) const UNIMPLEMENTED: u32 = 12;
pub(crate) const INTERNAL: u32 = 13;
pub(crate) const UNAVAILABLE: u32 = 14;
pub(crate) const DATA_LOSS: u32 = 15;
pub(crate) const UNAUTHENTICATED: u32 = 16;

// Each message follows one of these bytes, and its length in four more.
const PLAIN: u8 = 0;
const GZIPPED: u8 = 1;

pub(crate) fn frame_plain(message: &[u8]) -> Vec<u8> {
    frame(PLAIN, message)
}

pub(crate) fn frame_gzipped(message: &[u8]) -> Vec<u8> {
    frame(GZIPPED, &gzip(message))
}

fn frame(compression: u8, message: &[u8]) -> Vec<u8> {
    let mut bytes = vec![compression];
    bytes.extend((message.len() as u32).to_be_bytes());
    bytes.extend_from_slice(message);
    bytes
}

/// The message in the body of an answer, or as much of it as can be read. No more than `most_bytes`
/// are unzipped.
pub(crate) fn unframe(body: &[u8], most_bytes: usize) -> Vec<u8> {
    let [compression, _, _, _, _, message @ ..] = body else {
        return Vec::new();
    };
    if *compression != GZIPPED {
        return message.to_vec();
    }
    let mut plain = Vec::new();
    let mut unzipped = GzDecoder::new(message).take(most_bytes as u64);
    let _ = unzipped.read_to_end(&mut plain);
    plain
}

/// `google.rpc.Status`
#[derive(Message)]
pub(crate) struct Status {
    #[prost(string, tag = "2")]
    pub(crate) message: String,
    #[prost(message, repeated, tag = "3")]
    pub(crate) details: Vec<Any>,
}

#[derive(Message)]
pub(crate) struct Any {
    #[prost(string, tag = "1")]
    pub(crate) type_url: String,
    #[prost(bytes, tag = "2")]
    pub(crate) value: Vec<u8>,
}

#[derive(Message)]
pub(crate) struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    pub(crate) retry_delay: Option<Delay>,
}

#[derive(Message)]
pub(crate) struct Delay {
    #[prost(uint64, tag = "1")]
    pub(crate) seconds: u64,
    #[prost(uint32, tag = "2")]
    pub(crate) nanos: u32,
}
