//! Parca's `DebuginfoService`. A file is sent only when the server has answered that it wants it.

use std::io;
use std::time::{Duration, Instant};

use prost::{Message, Oneof};
use unspool_elf::{FileOffset, Source};
use unspool_profile::Mapping;
use xxhash_rust::xxh3::Xxh3;

use crate::transport::Transport;
use crate::verdict::{Failure, Verdict};

const SERVICE: &str = "/parca.debuginfo.v1alpha1.DebuginfoService";
const PIECE: u64 = 512 << 10;
/// The server's own default.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Before it answers about a new build id, the server asks its debuginfod servers, and waits
/// minutes for them. It gives itself a minute to answer.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(70);
/// For this long after such a wait has come to nothing, the server is not made to ask them.
const WITHOUT_LOOKUPS: Duration = Duration::from_secs(3600);
/// Values of `BuildIDType` and of `UploadStrategy`.
const GNU: i32 = 1;
const HASH: i32 = 2;
const SIGNED_URL: i32 = 2;

/// Opens a file for one attempt, so that its file system is not kept busy while it waits. `None` if
/// it has gone.
pub type Opener = Box<dyn Fn() -> Option<Source> + Send>;

/// What names the code of a mapping: its separate debug file, or the binary itself.
pub(crate) struct DebugFile {
    pub(crate) id: String,
    pub(crate) path: String,
    id_type: i32,
    open: Opener,
    /// The server gives these once in 17 minutes, but lets them be used again. So a later try goes
    /// on with them.
    instructions: Option<Instructions>,
}

impl DebugFile {
    /// `None` for a mapping that is no file's.
    pub(crate) fn id_of(mapping: &Mapping) -> Option<String> {
        mapping.code_hash.and(super::id_of(mapping))
    }

    pub(crate) fn new(id: String, mapping: &Mapping, open: Opener) -> Self {
        let id_type = if mapping.build_id.is_some() {
            GNU
        } else {
            HASH
        };
        Self {
            id,
            path: mapping.path.clone(),
            id_type,
            open,
            instructions: None,
        }
    }

    /// Whether it was being sent to the server itself, and not to a bucket.
    pub(crate) fn has_begun(&self) -> bool {
        self.instructions
            .as_ref()
            .is_some_and(|instructions| instructions.strategy != SIGNED_URL)
    }
}

fn pieces(source: &Source) -> impl Iterator<Item = io::Result<Vec<u8>>> + Send + use<> {
    let (source, size) = (source.clone(), source.size());
    (0..size).step_by(PIECE as usize).map(move |at| {
        source
            .read(FileOffset(at), PIECE.min(size - at))
            .map_err(io::Error::other)
    })
}

pub(crate) enum Outcome {
    Uploaded(u64),
    NotWanted,
    /// Someone's upload has begun, which may yet fail.
    UnderWay,
    /// The file can no longer be opened.
    Gone,
}

pub(crate) struct Session<'a> {
    transport: &'a Transport,
    /// When the server last kept us waiting for debuginfod servers that gave it nothing.
    vain_lookup: Option<Instant>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(transport: &'a Transport) -> Self {
        Self {
            transport,
            vain_lookup: None,
        }
    }

    pub(crate) async fn offer(&mut self, file: &mut DebugFile) -> Result<Outcome, Failure> {
        if file.instructions.is_none()
            && let Some(outcome) = self.ask(file, "").await?
        {
            return Ok(outcome);
        }
        let Some(source) = (file.open)() else {
            return Ok(Outcome::Gone);
        };
        let instructions = match &file.instructions {
            Some(instructions) => instructions.clone(),
            None => {
                // The server may have these very bytes, and have found them useless.
                let hash = hash(&source)?;
                if let Some(outcome) = self.ask(file, &hash).await? {
                    return Ok(outcome);
                }
                let instructions = self.initiate(file, source.size(), hash).await?;
                file.instructions.insert(instructions).clone()
            }
        };
        let upload = Upload {
            build_id: file.id.clone(),
            upload_id: instructions.upload_id,
        };
        if instructions.strategy == SIGNED_URL {
            self.transport
                .put(
                    &instructions.signed_url,
                    source.size(),
                    pieces(&source),
                    UPLOAD_TIMEOUT,
                )
                .await?;
        } else {
            let chunks = pieces(&source).map(|piece| piece.map(Data::Chunk));
            let parts = std::iter::once(Ok(Data::Info(upload.clone()))).chain(chunks);
            let messages = parts.map(|data| Ok(Part { data: Some(data?) }.encode_to_vec()));
            self.transport
                .stream(&format!("{SERVICE}/Upload"), messages, UPLOAD_TIMEOUT)
                .await?;
        }
        self.call::<()>("MarkUploadFinished", &upload).await?;
        Ok(Outcome::Uploaded(source.size()))
    }

    /// The server looks up only an id that is said to be GNU's, and uses the type for nothing else.
    fn id_type(&self, file: &DebugFile) -> i32 {
        if self
            .vain_lookup
            .is_some_and(|time| time.elapsed() < WITHOUT_LOOKUPS)
        {
            HASH
        } else {
            file.id_type
        }
    }

    /// `None` if the server wants the file.
    async fn ask(&mut self, file: &DebugFile, hash: &str) -> Result<Option<Outcome>, Failure> {
        let question = Should {
            build_id: file.id.clone(),
            hash: hash.into(),
            build_id_type: self.id_type(file),
        };
        let began = Instant::now();
        let answer = self
            .call::<ShouldAnswer>("ShouldInitiateUpload", &question)
            .await;
        let is_vain = match &answer {
            Ok(answer) => answer.should_initiate_upload,
            Err(failure) => failure.verdict != Verdict::Unreachable,
        };
        if is_vain
            && began.elapsed() > self.transport.settings.timeout.min(QUESTION_TIMEOUT / 2) / 2
        {
            self.vain_lookup = Some(Instant::now());
        }
        let answer = answer?;
        Ok(if answer.should_initiate_upload {
            None
        } else if answer.reason.contains("in-progress") {
            // The answer has no code for this.
            Some(Outcome::UnderWay)
        } else {
            Some(Outcome::NotWanted)
        })
    }

    async fn initiate(
        &self,
        file: &DebugFile,
        size: u64,
        hash: String,
    ) -> Result<Instructions, Failure> {
        let request = Initiate {
            build_id: file.id.clone(),
            size,
            hash,
            build_id_type: self.id_type(file),
        };
        let answer: InitiateAnswer = self.call("InitiateUpload", &request).await?;
        answer
            .instructions
            .ok_or_else(|| Failure::new(Verdict::Rejected, "it gave no way to upload"))
    }

    async fn call<T: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
    ) -> Result<T, Failure> {
        let timeout = self.transport.settings.timeout.max(QUESTION_TIMEOUT);
        let answer = self
            .transport
            .call(
                &format!("{SERVICE}/{method}"),
                &request.encode_to_vec(),
                timeout,
            )
            .await?;
        T::decode(&answer.message[..]).map_err(|error| Failure::new(Verdict::Rejected, error))
    }
}

fn hash(source: &Source) -> Result<String, Failure> {
    let mut hasher = Xxh3::new();
    for piece in pieces(source) {
        hasher.update(&piece.map_err(|error| Failure::new(Verdict::Rejected, error))?);
    }
    Ok(format!("{:032x}", hasher.digest128()))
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

#[derive(Clone, Message)]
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
