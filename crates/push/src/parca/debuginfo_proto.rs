//! The part of `parca.debuginfo.v1alpha1` that we use.

use prost::{Message, Oneof};

/// Values of `BuildIDType`.
pub(super) const GNU: i32 = 1;
pub(super) const HASH: i32 = 2;
/// A value of `UploadStrategy`.
pub(super) const SIGNED_URL: i32 = 2;

/// `ShouldInitiateUploadRequest`
#[derive(Message)]
pub(super) struct Should {
    #[prost(string, tag = "1")]
    pub(super) build_id: String,
    #[prost(string, tag = "2")]
    pub(super) hash: String,
    #[prost(int32, tag = "5")]
    pub(super) build_id_type: i32,
}

#[derive(Message)]
pub(super) struct ShouldAnswer {
    #[prost(bool, tag = "1")]
    pub(super) should_initiate_upload: bool,
    #[prost(string, tag = "2")]
    pub(super) reason: String,
}

#[derive(Message)]
pub(super) struct Initiate {
    #[prost(string, tag = "1")]
    pub(super) build_id: String,
    #[prost(uint64, tag = "2")]
    pub(super) size: u64,
    #[prost(string, tag = "3")]
    pub(super) hash: String,
    #[prost(int32, tag = "6")]
    pub(super) build_id_type: i32,
}

#[derive(Message)]
pub(super) struct InitiateAnswer {
    #[prost(message, optional, tag = "1")]
    pub(super) instructions: Option<Instructions>,
}

#[derive(Clone, Message)]
pub(super) struct Instructions {
    #[prost(string, tag = "2")]
    pub(super) upload_id: String,
    #[prost(int32, tag = "3")]
    pub(super) strategy: i32,
    #[prost(string, tag = "4")]
    pub(super) signed_url: String,
}

/// Both `UploadInfo` and `MarkUploadFinishedRequest`.
#[derive(Clone, Message)]
pub(super) struct Upload {
    #[prost(string, tag = "1")]
    pub(super) build_id: String,
    #[prost(string, tag = "2")]
    pub(super) upload_id: String,
}

#[derive(Message)]
pub(super) struct Part {
    #[prost(oneof = "Data", tags = "1, 2")]
    pub(super) data: Option<Data>,
}

#[derive(Oneof)]
pub(super) enum Data {
    #[prost(message, tag = "1")]
    Info(Upload),
    #[prost(bytes, tag = "2")]
    Chunk(Vec<u8>),
}
