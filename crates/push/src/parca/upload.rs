//! Parca's `DebuginfoService`. A file is sent only when the server has answered that it wants it.

use std::io;
use std::time::Duration;

use prost::{Message, Oneof};
use unspool_elf::{FileOffset, Source};
use unspool_profile::Mapping;
use xxhash_rust::xxh3::Xxh3;

use crate::transport::Transport;
use crate::verdict::{Failure, Verdict};

const SERVICE: &str = "/parca.debuginfo.v1alpha1.DebuginfoService";
const PIECE: u64 = 512 << 10;
/// The server's own default.
const TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Values of `BuildIDType` and of `UploadStrategy`.
const GNU: i32 = 1;
const HASH: i32 = 2;
const SIGNED_URL: i32 = 2;

/// What names the code of a mapping: its separate debug file, or the binary itself.
pub(crate) struct DebugFile {
    pub(crate) id: String,
    pub(crate) path: String,
    id_type: i32,
    source: Source,
}

impl DebugFile {
    /// `None` for a mapping that is no file's.
    pub(crate) fn id_of(mapping: &Mapping) -> Option<String> {
        mapping.code_hash.and(super::id_of(mapping))
    }

    pub(crate) fn new(id: String, mapping: &Mapping, source: Source) -> Self {
        Self { id, path: mapping.path.clone(), id_type: if mapping.build_id.is_some() { GNU } else { HASH }, source }
    }

    fn pieces(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> + Send + use<> {
        let (source, size) = (self.source.clone(), self.source.size());
        (0..size)
            .step_by(PIECE as usize)
            .map(move |at| source.read(FileOffset(at), PIECE.min(size - at)).map_err(io::Error::other))
    }
}

pub(crate) enum Outcome {
    Uploaded(u64),
    NotWanted,
    /// Someone's upload has begun, which may yet fail.
    UnderWay,
}

pub(crate) fn offer(transport: &Transport, file: &DebugFile) -> Result<Outcome, Failure> {
    let (build_id, build_id_type, size) = (file.id.clone(), file.id_type, file.source.size());
    let should = |hash: &str| {
        let question = Should { build_id: build_id.clone(), hash: hash.into(), build_id_type };
        let answer: ShouldAnswer = call(transport, "ShouldInitiateUpload", &question)?;
        let is_under_way = answer.reason.contains("in-progress");
        Ok((!answer.should_initiate_upload).then_some(if is_under_way {
            Outcome::UnderWay
        } else {
            Outcome::NotWanted
        }))
    };
    if let Some(outcome) = should("")? {
        return Ok(outcome);
    }
    let mut hasher = Xxh3::new();
    let read = file.pieces().try_for_each(|piece| piece.map(|piece| hasher.update(&piece)));
    read.map_err(|error| Failure { verdict: Verdict::Rejected, cause: error.to_string() })?;
    // The server may have these very bytes, and have found them useless.
    let hash = format!("{:032x}", hasher.digest128());
    if let Some(outcome) = should(&hash)? {
        return Ok(outcome);
    }

    let request = Initiate { build_id: build_id.clone(), size, hash, build_id_type };
    let answer: InitiateAnswer = call(transport, "InitiateUpload", &request)?;
    let instructions =
        answer.instructions.ok_or(Failure { verdict: Verdict::Rejected, cause: "it gave no way to upload".into() })?;
    let upload = Upload { build_id, upload_id: instructions.upload_id };
    if instructions.strategy == SIGNED_URL {
        transport.put(&instructions.signed_url, size, file.pieces(), TIMEOUT)?;
    } else {
        let parts =
            [Ok(Data::Info(upload.clone()))].into_iter().chain(file.pieces().map(|piece| piece.map(Data::Chunk)));
        transport.stream(
            &format!("{SERVICE}/Upload"),
            parts.map(|data| Ok(Part { data: Some(data?) }.encode_to_vec())),
            TIMEOUT,
        )?;
    }
    call(transport, "MarkUploadFinished", &upload).map(|()| Outcome::Uploaded(size))
}

fn call<T: Message + Default>(transport: &Transport, method: &str, request: &impl Message) -> Result<T, Failure> {
    let (answer, _) = transport.call(&format!("{SERVICE}/{method}"), &request.encode_to_vec())?;
    T::decode(&answer[..]).map_err(|error| Failure { verdict: Verdict::Rejected, cause: error.to_string() })
}

#[derive(Message)]
struct Should {
    #[prost(string, tag = "1")]
    build_id: String,
    #[prost(string, tag = "2")]
    hash: String,
    #[prost(int32, tag = "5")]
    build_id_type: i32,
}

#[derive(Message)]
struct ShouldAnswer {
    #[prost(bool, tag = "1")]
    should_initiate_upload: bool,
    #[prost(string, tag = "2")]
    reason: String,
}

#[derive(Message)]
struct Initiate {
    #[prost(string, tag = "1")]
    build_id: String,
    #[prost(uint64, tag = "2")]
    size: u64,
    #[prost(string, tag = "3")]
    hash: String,
    #[prost(int32, tag = "6")]
    build_id_type: i32,
}

#[derive(Message)]
struct InitiateAnswer {
    #[prost(message, optional, tag = "1")]
    instructions: Option<Instructions>,
}

#[derive(Message)]
struct Instructions {
    #[prost(string, tag = "2")]
    upload_id: String,
    #[prost(int32, tag = "3")]
    strategy: i32,
    #[prost(string, tag = "4")]
    signed_url: String,
}

/// Both `UploadInfo` and `MarkUploadFinishedRequest`.
#[derive(Clone, Message)]
struct Upload {
    #[prost(string, tag = "1")]
    build_id: String,
    #[prost(string, tag = "2")]
    upload_id: String,
}

#[derive(Message)]
struct Part {
    #[prost(oneof = "Data", tags = "1, 2")]
    data: Option<Data>,
}

#[derive(Oneof)]
enum Data {
    #[prost(message, tag = "1")]
    Info(Upload),
    #[prost(bytes, tag = "2")]
    Chunk(Vec<u8>),
}
