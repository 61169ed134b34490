//! Requests over HTTP and gRPC, each with a deadline. No redirect is followed, so secrets go only
//! where they were meant.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Frame};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, Version};
use unspool_http::{Body, Client, Config, whole};

use crate::grpc;
use crate::request::gzip;
use crate::settings::Settings;
use crate::verdict::{Failure, Verdict};

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// So much of a server's words go in a note.
const MAX_CAUSE_BYTES: usize = 300;
const REMEMBERED_AUTHORIZATIONS: usize = 4;

/// What a server has taken, and said.
pub(crate) struct Answer {
    pub(crate) message: Vec<u8>,
    /// The size of the request's body, compressed if it was.
    pub(crate) sent_bytes: usize,
}

/// An answer with a status of success.
struct Response {
    /// With its trailers.
    headers: HeaderMap,
    body: Bytes,
}

pub(crate) struct Transport {
    pub(crate) settings: Settings,
    client: Client,
    /// The last few `Authorization` headers that were sent, to be kept out of notes. A token can be
    /// replaced while an answer that quotes it is on the way.
    authorizations: Mutex<VecDeque<HeaderValue>>,
}

impl Transport {
    pub(crate) fn new(settings: Settings) -> Result<Self, String> {
        let client = Client::new(settings.network.clone())?;
        let origin = settings
            .origin
            .parse()
            .map_err(|_| "the URL is malformed")?;
        client.check_route(&origin)?;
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
        let response = self
            .exchange(&self.client, request, self.settings.timeout)
            .await?;
        match Failure::of_page(&response.headers, &response.body) {
            Some(failure) => Err(failure),
            None => Ok(Answer {
                message: response.body.into(),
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
            grpc::frame_gzipped(message)
        } else {
            grpc::frame_plain(message)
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
        let frames = messages.map(|message| Ok(grpc::frame_plain(&message?)));
        let body = Pieces(Box::new(frames));
        self.grpc(method, body.boxed_unsync(), timeout).await?;
        Ok(())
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
        let client = client.map_err(|cause| Failure::new(Verdict::ServerError, cause))?;
        let request = Request::put(url).header(header::CONTENT_LENGTH, size);
        let request = request
            .body(Pieces(Box::new(pieces)).boxed_unsync())
            .map_err(malformed)?;
        match self.exchange(&client, request, timeout).await {
            Ok(_) => Ok(()),
            // A bucket's status says nothing about the backend, so the upload is only tried again.
            Err(failure) => Err(Failure {
                verdict: Verdict::ServerError,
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
        if let Some(authorization) = headers.get(header::AUTHORIZATION) {
            self.remember(authorization);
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
        let Response { headers, body } = self.exchange(&self.client, request, timeout).await?;
        match Failure::of_page(&headers, &body).or_else(|| Failure::of_grpc(&headers)) {
            Some(failure) => Err(Failure {
                cause: self.without_secrets(failure.cause),
                ..failure
            }),
            None => Ok(grpc::unframe(&body, MAX_ANSWER_BYTES)),
        }
    }

    /// Sends a request, and waits up to `timeout` for the whole answer.
    async fn exchange(
        &self,
        client: &Client,
        request: Request<Body>,
        timeout: Duration,
    ) -> Result<Response, Failure> {
        let Ok(answer) = tokio::time::timeout(timeout, send(client, request)).await else {
            client.forget_connections();
            return Err(Failure::new(
                Verdict::Unavailable,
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
            // The secret is the last word, after any `Bearer` or `Basic`.
            let value = value.to_str().unwrap_or_default();
            let secret = value.rsplit(' ').next().unwrap_or_default();
            if secret.len() > 3 {
                text = text.replace(secret, "[secret]");
            }
        }
        text.truncate(text.floor_char_boundary(MAX_CAUSE_BYTES));
        text
    }

    fn remember(&self, authorization: &HeaderValue) {
        let mut recent = self.authorizations();
        if !recent.contains(authorization) {
            recent.push_front(authorization.clone());
            recent.truncate(REMEMBERED_AUTHORIZATIONS);
        }
    }

    fn authorizations(&self) -> MutexGuard<'_, VecDeque<HeaderValue>> {
        self.authorizations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

async fn send(client: &Client, request: Request<Body>) -> Result<Response, Failure> {
    let (mut head, body) = client.send(request).await?.into_parts();
    // If the body is cut off or too long, the status still says what became of the request.
    let body = Limited::new(body, MAX_ANSWER_BYTES)
        .collect()
        .await
        .unwrap_or_default();
    head.headers
        .extend(body.trailers().cloned().unwrap_or_default());
    let body = body.to_bytes();
    if !head.status.is_success() {
        return Err(Failure::of_http(head.status, &head.headers, &body));
    }
    Ok(Response {
        headers: head.headers,
        body,
    })
}

fn malformed(_: hyper::http::Error) -> Failure {
    Failure::new(Verdict::Rejected, "a URL is malformed")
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
