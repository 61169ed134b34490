//! Parca's `DebuginfoService`. A file is sent only when the server has answered that it wants it.

use std::io;
use std::time::{Duration, Instant};

use prost::Message;
use unspool_elf::{FileOffset, Source};
use xxhash_rust::xxh3::Xxh3;

use super::debug_file::DebugFile;
use super::debuginfo_proto::{
    Data, GNU, HASH, Initiate, InitiateAnswer, Instructions, Part, SIGNED_URL, Should,
    ShouldAnswer, Upload,
};
use crate::transport::Transport;
use crate::verdict::{Failure, Verdict};

const SERVICE: &str = "/parca.debuginfo.v1alpha1.DebuginfoService";
const PIECE_BYTES: u64 = 512 << 10;
/// The server's own default.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Before it answers about a new build id, the server asks its debuginfod servers, and waits
/// minutes for them. It gives itself a minute to answer.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(70);
/// Once we have waited for such a lookup and it has found nothing, we have the server skip its
/// lookups for this long.
const WITHOUT_LOOKUPS: Duration = Duration::from_secs(3600);

/// The file's content, read as it is sent.
fn pieces(source: &Source) -> impl Iterator<Item = io::Result<Vec<u8>>> + Send + use<> {
    let source = source.clone();
    let size = source.size();
    (0..size).step_by(PIECE_BYTES as usize).map(move |at| {
        source
            .read(FileOffset(at), PIECE_BYTES.min(size - at))
            .map_err(io::Error::other)
    })
}

/// What has come of offering a file.
pub(crate) enum Outcome {
    /// With its size.
    Uploaded(u64),
    NotWanted,
    /// Someone's upload has begun, which may yet fail.
    UnderWay,
    /// The file can no longer be opened.
    Gone,
}

/// Offers files to the server, one at a time.
pub(crate) struct Uploader<'a> {
    transport: &'a Transport,
    /// When the server last kept us waiting for debuginfod servers that gave it nothing.
    fruitless_lookup: Option<Instant>,
}

impl<'a> Uploader<'a> {
    pub(crate) fn new(transport: &'a Transport) -> Self {
        Self {
            transport,
            fruitless_lookup: None,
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
        self.upload(file, instructions, &source).await?;
        Ok(Outcome::Uploaded(source.size()))
    }

    async fn upload(
        &self,
        file: &DebugFile,
        instructions: Instructions,
        source: &Source,
    ) -> Result<(), Failure> {
        let upload = Upload {
            build_id: file.id.clone(),
            upload_id: instructions.upload_id,
        };
        if instructions.strategy == SIGNED_URL {
            let url = &instructions.signed_url;
            self.transport
                .put(url, source.size(), pieces(source), UPLOAD_TIMEOUT)
                .await?;
        } else {
            let encode = |data| Part { data: Some(data) }.encode_to_vec();
            let header = Ok(encode(Data::Info(upload.clone())));
            let chunks = pieces(source).map(move |piece| Ok(encode(Data::Chunk(piece?))));
            let messages = std::iter::once(header).chain(chunks);
            let method = format!("{SERVICE}/Upload");
            self.transport
                .stream(&method, messages, UPLOAD_TIMEOUT)
                .await?;
        }
        self.call("MarkUploadFinished", &upload).await
    }

    /// The server asks its debuginfod servers only about an id that is said to be a GNU build id.
    /// It uses the type for nothing else, so another type spares that wait.
    fn id_type(&self, file: &DebugFile) -> i32 {
        let skips_lookup = self
            .fruitless_lookup
            .is_some_and(|time| time.elapsed() < WITHOUT_LOOKUPS);
        if file.has_build_id && !skips_lookup {
            GNU
        } else {
            HASH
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
        let was_fruitless = match &answer {
            Ok(answer) => answer.should_initiate_upload,
            Err(failure) => failure.verdict != Verdict::Unreachable,
        };
        let long_wait = self.transport.settings.timeout.min(QUESTION_TIMEOUT / 2) / 2;
        if was_fruitless && began.elapsed() > long_wait {
            self.fruitless_lookup = Some(Instant::now());
        }
        let answer = answer?;
        if answer.should_initiate_upload {
            return Ok(None);
        }
        // The server tells this reason from the others only in words.
        if answer.reason.contains("in-progress") {
            return Ok(Some(Outcome::UnderWay));
        }
        Ok(Some(Outcome::NotWanted))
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
