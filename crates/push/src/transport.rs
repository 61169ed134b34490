//! Requests over HTTP and gRPC, each with a deadline. No redirect is followed, so secrets go only where they were meant.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::path::Path;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Frame};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::runtime::Runtime;

use crate::Settings;
use crate::verdict::{Failure, Verdict};

const MAX_ANSWER_BYTES: usize = 1 << 20;
const LONGEST_CAUSE: usize = 300;

type Body = UnsyncBoxBody<Bytes, io::Error>;
type Pool = Client<HttpsConnector<HttpConnector>, Body>;

/// The headers with the trailers, and the body.
type Answer = (HeaderMap, Bytes);

pub(crate) struct Transport {
    pub(crate) settings: Settings,
    runtime: Runtime,
    tls: ClientConfig,
    /// For HTTP/1.1 and for HTTP/2. They are replaced when a request hangs, since its connection may be dead.
    pools: Mutex<[Pool; 2]>,
    /// The last few that were sent, since a token can be replaced while its answer is on the way.
    authorizations: Mutex<VecDeque<HeaderValue>>,
}

impl Transport {
    pub(crate) fn new(settings: Settings) -> Result<Self, String> {
        let (tls, mut runtime) = (tls(&settings)?, tokio::runtime::Builder::new_multi_thread());
        let runtime = runtime
            .worker_threads(1)
            .thread_name("unspool-net")
            .enable_all()
            .build()
            .map_err(|error| error.to_string())?;
        Ok(Self { settings, runtime, pools: pools(&tls).into(), tls, authorizations: Default::default() })
    }

    /// Gives the answer's body, and the size of the request's.
    pub(crate) fn post(
        &self,
        path: &str,
        content_type: &'static str,
        body: &[u8],
    ) -> Result<(Vec<u8>, usize), Failure> {
        let mut headers = self.settings.headers().map_err(Failure::later)?;
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers
            .extend(self.settings.compresses.then_some((header::CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
        let body = if self.settings.compresses { gzip(body) } else { body.to_vec() };
        let (size, url) = (body.len(), self.url(path));
        let (headers, answer) = self.exchange(Method::POST, &url, headers, whole(body), self.settings.timeout)?;
        Failure::of_page(&headers, &answer).map_or(Ok((answer.into(), size)), Err)
    }

    /// Calls a gRPC method, and gives its answer and the size of the request.
    pub(crate) fn call(&self, method: &str, message: &[u8]) -> Result<(Vec<u8>, usize), Failure> {
        let body = if self.settings.compresses { framed(true, &gzip(message)) } else { framed(false, message) };
        let size = body.len();
        Ok((self.grpc(method, whole(body), self.settings.timeout)?, size))
    }

    /// Calls a gRPC method that takes a stream.
    pub(crate) fn stream(
        &self,
        method: &str,
        messages: impl Iterator<Item = io::Result<Vec<u8>>> + Send + 'static,
        timeout: Duration,
    ) -> Result<(), Failure> {
        self.grpc(
            method,
            Pieces(Box::new(messages.map(|message| Ok(framed(false, &message?))))).boxed_unsync(),
            timeout,
        )
        .map(drop)
    }

    /// Uploads to a URL that the backend has signed, which gets none of our headers.
    pub(crate) fn put(
        &self,
        url: &str,
        size: u64,
        pieces: impl Iterator<Item = io::Result<Vec<u8>>> + Send + 'static,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let headers = HeaderMap::from_iter([(header::CONTENT_LENGTH, size.into())]);
        self.exchange(Method::PUT, url, headers, Pieces(Box::new(pieces)).boxed_unsync(), timeout).map(drop)
    }

    fn url(&self, path: &str) -> String {
        format!("{}{}{path}", self.settings.origin, self.settings.path)
    }

    fn grpc(&self, method: &str, body: Body, timeout: Duration) -> Result<Vec<u8>, Failure> {
        let mut headers = self.settings.headers().map_err(Failure::later)?;
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
        if self.settings.compresses {
            headers.insert("grpc-encoding", HeaderValue::from_static("gzip"));
        }
        let (trailers, answer) = self.exchange(Method::POST, &self.url(method), headers, body, timeout)?;
        if let Some(failure) = Failure::of_grpc(&trailers) {
            return Err(Failure { cause: self.without_secrets(failure.cause), ..failure });
        }
        let mut message = answer.get(5..).unwrap_or_default().to_vec();
        if answer.first() == Some(&1) {
            message.clear();
            let _ = flate2::read::GzDecoder::new(answer.get(5..).unwrap_or_default())
                .take(MAX_ANSWER_BYTES as u64)
                .read_to_end(&mut message);
        }
        Ok(message)
    }

    fn exchange(
        &self,
        method: Method,
        url: &str,
        headers: HeaderMap,
        body: Body,
        timeout: Duration,
    ) -> Result<Answer, Failure> {
        let request = Request::builder().method(method).uri(url).body(body);
        let mut request =
            request.map_err(|_| Failure { verdict: Verdict::Rejected, cause: "a URL is malformed".into() })?;
        request
            .headers_mut()
            .insert(header::USER_AGENT, HeaderValue::from_static(concat!("unspool/", env!("CARGO_PKG_VERSION"))));
        request.headers_mut().extend(headers.clone());
        let mut recent = self.authorizations.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(new) = headers.get(header::AUTHORIZATION).filter(|&sent| !recent.contains(sent)) {
            recent.push_front(new.clone());
            recent.truncate(4);
        }
        drop(recent);
        let pools_now = || self.pools.lock().unwrap_or_else(PoisonError::into_inner);
        let pool = pools_now()[usize::from(headers.contains_key(header::TE))].clone();
        let exchange = async {
            let (mut head, body) =
                pool.request(request).await.map_err(|error| Failure::later(causes(&error)))?.into_parts();
            // The status stands, whatever becomes of the rest.
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.unwrap_or_default();
            head.headers.extend(body.trailers().cloned().unwrap_or_default());
            let body = body.to_bytes();
            if head.status.is_success() {
                Ok((head.headers, body))
            } else {
                Err(Failure::of_http(head.status, &head.headers, &body))
            }
        };
        let answer =
            self.runtime.block_on(async { tokio::time::timeout(timeout, exchange).await }).unwrap_or_else(|_| {
                *pools_now() = pools(&self.tls);
                Err(Failure::later(format_args!("no answer within {timeout:?}")))
            });
        answer.map_err(|failure| Failure { cause: self.without_secrets(failure.cause), ..failure })
    }

    /// A server's words, made fit for a log: it may quote what it was sent.
    pub(crate) fn without_secrets(&self, mut text: String) -> String {
        let sent = self.settings.headers().unwrap_or_default();
        let recent = self.authorizations.lock().unwrap_or_else(PoisonError::into_inner);
        let secrets = sent.values().chain(&*recent).filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        secrets.filter(|secret| secret.len() > 3).for_each(|secret| text = text.replace(secret, "[secret]"));
        text.truncate(text.floor_char_boundary(LONGEST_CAUSE));
        text
    }
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(error.source().or(Some(error)), |error| error.source());
    let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    let hints = [("InvalidContentType", "does it speak TLS?"), ("frame with invalid size", "does it speak gRPC?")];
    hints.iter().find(|(sign, _)| text.contains(sign)).map_or(text.clone(), |(_, hint)| format!("{text} ({hint})"))
}

fn pools(tls: &ClientConfig) -> [Pool; 2] {
    let connector = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
    let mut client = Client::builder(TokioExecutor::new());
    client.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(60));
    [
        client.build(connector().enable_http1().build()),
        client.http2_only(true).build(connector().enable_http2().build()),
    ]
}

fn tls(settings: &Settings) -> Result<ClientConfig, String> {
    let certificates = |path: &Path| {
        let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let all = all
            .map_err(|error| error.to_string())
            .and_then(|all| if all.is_empty() { Err("it has none in PEM".into()) } else { Ok(all) });
        all.map_err(|cause| format!("cannot read the certificates in {}: {cause}", path.display()))
    };
    let mut roots = RootCertStore::empty();
    match &settings.authority {
        Some(path) => certificates(path)?
            .into_iter()
            .try_for_each(|each| roots.add(each))
            .map_err(|error| format!("{}: {error}", path.display()))?,
        // A container may have none.
        None if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0 => {
            roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        }
        None => {}
    }
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, as docs/push.md says")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    let builder = builder.with_root_certificates(roots);
    let Some((certificate, key)) = &settings.identity else { return Ok(builder.with_no_client_auth()) };
    let secret =
        PrivateKeyDer::from_pem_file(key).map_err(|_| format!("cannot read a private key in {}", key.display()))?;
    builder
        .with_client_auth_cert(certificates(certificate)?, secret)
        .map_err(|error| format!("{}: {error}", key.display()))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap_or_default()
}

/// A message of gRPC's.
fn framed(is_compressed: bool, message: &[u8]) -> Vec<u8> {
    [&[is_compressed.into()][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

fn whole(bytes: Vec<u8>) -> Body {
    Full::new(Bytes::from(bytes)).map_err(|never: Infallible| match never {}).boxed_unsync()
}

/// A body that is made as it is sent.
struct Pieces(Box<dyn Iterator<Item = io::Result<Vec<u8>>> + Send>);

impl hyper::body::Body for Pieces {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(self.0.next().map(|piece| Ok(Frame::data(piece?.into()))))
    }
}
