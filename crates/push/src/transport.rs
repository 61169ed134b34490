//! Requests over HTTP and gRPC, each with a deadline. No redirect is followed, so secrets go only
//! where they were meant.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Frame};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, Version};
use unspool_http::{Body, Client, Config, whole};

use crate::Settings;
use crate::verdict::{Failure, Verdict};

const MAX_ANSWER_BYTES: usize = 1 << 20;
const LONGEST_CAUSE: usize = 300;

/// What a server has taken, and said.
pub(crate) struct Answer {
    pub(crate) message: Vec<u8>,
    /// The size of the request's body, compressed if it was.
    pub(crate) sent_bytes: usize,
}

pub(crate) struct Transport {
    pub(crate) settings: Settings,
    client: Client,
    /// The last few that were sent, since a token can be replaced while its answer is on the way.
    authorizations: Mutex<VecDeque<HeaderValue>>,
}

impl Transport {
    pub(crate) fn new(settings: Settings) -> Result<Self, String> {
        let client = Client::new(settings.network.clone())?;
        client.check_route(
            &settings
                .origin
                .parse()
                .map_err(|_| "the URL is malformed")?,
        )?;
        Ok(Self {
            settings,
            client,
            authorizations: Mutex::default(),
        })
    }

    /// Runs work that makes requests.
    pub(crate) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.client.block_on(work)
    }

    pub(crate) async fn post(
        &self,
        path: &str,
        content_type: &'static str,
        body: &[u8],
    ) -> Result<Answer, Failure> {
        let body = if self.settings.compresses {
            gzip(body)
        } else {
            body.to_vec()
        };
        let sent_bytes = body.len();
        let mut request = self.request(path, content_type, whole(body))?;
        if self.settings.compresses {
            request
                .headers_mut()
                .insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let (headers, message) = self
            .exchange(&self.client, request, self.settings.timeout)
            .await?;
        match Failure::of_page(&headers, &message) {
            Some(failure) => Err(failure),
            None => Ok(Answer {
                message: message.into(),
                sent_bytes,
            }),
        }
    }

    /// Calls a gRPC method.
    pub(crate) async fn call(
        &self,
        method: &str,
        message: &[u8],
        timeout: Duration,
    ) -> Result<Answer, Failure> {
        let body = if self.settings.compresses {
            framed(GZIPPED, &gzip(message))
        } else {
            framed(PLAIN, message)
        };
        let sent_bytes = body.len();
        Ok(Answer {
            message: self.grpc(method, whole(body), timeout).await?,
            sent_bytes,
        })
    }

    /// Calls a gRPC method that takes a stream.
    pub(crate) async fn stream(
        &self,
        method: &str,
        messages: impl Iterator<Item = io::Result<Vec<u8>>> + Send + 'static,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let body = Pieces(Box::new(
            messages.map(|message| Ok(framed(PLAIN, &message?))),
        ));
        self.grpc(method, body.boxed_unsync(), timeout)
            .await
            .map(drop)
    }

    /// Uploads to a URL that the backend has signed. That is another party's, usually a cloud's
    /// bucket: it gets none of our headers, and need not have a certificate from the backend's
    /// authority.
    pub(crate) async fn put(
        &self,
        url: &str,
        size: u64,
        pieces: impl Iterator<Item = io::Result<Vec<u8>>> + Send + 'static,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let network = &self.settings.network;
        let client = Client::new(Config {
            trust: network.trust.with_system(),
            ..network.clone()
        });
        let client = client.map_err(|cause| Failure::new(Verdict::Doubtful, cause))?;
        let request = Request::put(url).header(header::CONTENT_LENGTH, size);
        let request = request
            .body(Pieces(Box::new(pieces)).boxed_unsync())
            .map_err(malformed)?;
        match self.exchange(&client, request, timeout).await {
            Ok(_) => Ok(()),
            // Whatever the bucket's trouble, it says nothing about the backend's own state.
            Err(failure) => Err(Failure {
                verdict: Verdict::Doubtful,
                ..failure
            }),
        }
    }

    /// A POST to the backend, with the user's headers.
    fn request(
        &self,
        path: &str,
        content_type: &'static str,
        body: Body,
    ) -> Result<Request<Body>, Failure> {
        let mut headers = self
            .settings
            .headers()
            .map_err(|cause| Failure::new(Verdict::Refused, cause))?;
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        let mut recent = self.authorizations();
        if let Some(new) = headers
            .get(header::AUTHORIZATION)
            .filter(|&sent| !recent.contains(sent))
        {
            recent.push_front(new.clone());
            recent.truncate(4);
        }
        let url = format!("{}{}{path}", self.settings.origin, self.settings.path);
        let mut request = Request::post(url).body(body).map_err(malformed)?;
        *request.headers_mut() = headers;
        Ok(request)
    }

    async fn grpc(&self, method: &str, body: Body, timeout: Duration) -> Result<Vec<u8>, Failure> {
        let mut request = self.request(method, "application/grpc", body)?;
        *request.version_mut() = Version::HTTP_2;
        request
            .headers_mut()
            .insert(header::TE, HeaderValue::from_static("trailers"));
        if self.settings.compresses {
            request
                .headers_mut()
                .insert("grpc-encoding", HeaderValue::from_static("gzip"));
        }
        let (trailers, answer) = self.exchange(&self.client, request, timeout).await?;
        if let Some(failure) =
            Failure::of_page(&trailers, &answer).or_else(|| Failure::of_grpc(&trailers))
        {
            return Err(Failure {
                cause: self.without_secrets(failure.cause),
                ..failure
            });
        }
        let framed = answer.get(5..).unwrap_or_default();
        if answer.first() != Some(&GZIPPED) {
            return Ok(framed.to_vec());
        }
        let mut message = Vec::new();
        let _ = flate2::read::GzDecoder::new(framed)
            .take(MAX_ANSWER_BYTES as u64)
            .read_to_end(&mut message);
        Ok(message)
    }

    /// Gives a successful answer's headers with its trailers, and its body.
    async fn exchange(
        &self,
        client: &Client,
        request: Request<Body>,
        timeout: Duration,
    ) -> Result<(HeaderMap, Bytes), Failure> {
        let exchange = async {
            let (mut head, body) = client.send(request).await?.into_parts();
            // The status stands, whatever becomes of the rest.
            let body = Limited::new(body, MAX_ANSWER_BYTES)
                .collect()
                .await
                .unwrap_or_default();
            head.headers
                .extend(body.trailers().cloned().unwrap_or_default());
            let body = body.to_bytes();
            if head.status.is_success() {
                Ok((head.headers, body))
            } else {
                Err(Failure::of_http(head.status, &head.headers, &body))
            }
        };
        let Ok(answer) = tokio::time::timeout(timeout, exchange).await else {
            client.forget_connections();
            return Err(Failure::new(
                Verdict::Later,
                format_args!("no answer within {timeout:?}"),
            ));
        };
        answer.map_err(|failure| Failure {
            cause: self.without_secrets(failure.cause),
            ..failure
        })
    }

    /// A server's words, made fit for a log: it may quote what it was sent.
    pub(crate) fn without_secrets(&self, mut text: String) -> String {
        let sent = self.settings.headers().unwrap_or_default();
        for value in sent.values().chain(&*self.authorizations()) {
            let secret = value
                .to_str()
                .unwrap_or_default()
                .rsplit(' ')
                .next()
                .unwrap_or_default();
            if secret.len() > 3 {
                text = text.replace(secret, "[secret]");
            }
        }
        text.truncate(text.floor_char_boundary(LONGEST_CAUSE));
        text
    }

    fn authorizations(&self) -> MutexGuard<'_, VecDeque<HeaderValue>> {
        self.authorizations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

fn malformed(_: hyper::http::Error) -> Failure {
    Failure::new(Verdict::Rejected, "a URL is malformed")
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder
        .write_all(bytes)
        .and_then(|()| encoder.finish())
        .unwrap_or_default()
}

/// Values of the first byte of a gRPC message.
const PLAIN: u8 = 0;
const GZIPPED: u8 = 1;

fn framed(compression: u8, message: &[u8]) -> Vec<u8> {
    [
        &[compression][..],
        &(message.len() as u32).to_be_bytes(),
        message,
    ]
    .concat()
}

/// A body that is made as it is sent.
struct Pieces(Box<dyn Iterator<Item = io::Result<Vec<u8>>> + Send>);

impl hyper::body::Body for Pieces {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(self.0.next().map(|piece| Ok(Frame::data(piece?.into()))))
    }
}
