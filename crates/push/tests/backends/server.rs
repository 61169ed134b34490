//! A backend on loopback that speaks HTTP/1.1 and HTTP/2, and answers as a test says.

use std::convert::Infallible;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::HeaderMap;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;

use crate::wire::Wire;

/// A request that has been answered.
#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    /// Unzipped. Only a gRPC stream has several.
    pub(crate) messages: Vec<Wire>,
    pub(crate) time: Instant,
    pub(crate) answered: Instant,
    pub(crate) was_taken: bool,
}

impl Seen {
    /// The last part of its path.
    pub(crate) fn method(&self) -> &str {
        self.path.rsplit('/').next().unwrap()
    }
}

pub(crate) enum Reply {
    Taken(Vec<u8>),
    Http(u16, &'static [(&'static str, &'static str)], &'static str),
    /// A status, its message, and its details.
    Grpc(u32, &'static str, Vec<u8>),
    Hang,
    After(Duration, Box<Reply>),
}

pub(crate) const TAKEN: Reply = Reply::Taken(Vec::new());

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    state: Arc<State>,
    _runtime: tokio::runtime::Runtime,
}

type Answer = dyn Fn(usize, &Seen) -> Reply + Send + Sync;
type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

struct State {
    answer: Box<Answer>,
    requests: AtomicUsize,
    seen: Mutex<Vec<Seen>>,
}

impl Server {
    /// `answer` gets the number of requests before this one.
    pub(crate) fn start(answer: impl Fn(usize, &Seen) -> Reply + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(State {
            answer: Box::new(answer),
            requests: AtomicUsize::new(0),
            seen: Mutex::default(),
        });
        runtime.spawn(accept(listener, Arc::clone(&state)));
        Self {
            address,
            state,
            _runtime: runtime,
        }
    }

    /// The most requests that it has had under way.
    pub(crate) fn most_at_once(&self) -> usize {
        let all = self.seen();
        let at = |time| {
            all.iter()
                .filter(|seen| (seen.time..=seen.answered).contains(&time))
                .count()
        };
        all.iter()
            .map(|seen| at(seen.time))
            .max()
            .unwrap_or_default()
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    while let Ok((stream, _)) = listener.accept().await {
        let state = Arc::clone(&state);
        let service =
            hyper::service::service_fn(move |request| respond(request, Arc::clone(&state)));
        let server = auto::Builder::new(TokioExecutor::new());
        tokio::spawn(async move { server.serve_connection(TokioIo::new(stream), service).await });
    }
}

async fn respond(request: hyper::Request<Incoming>, state: Arc<State>) -> hyper::Result<Response> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let is_grpc = head.headers.contains_key("te");
    let messages = if is_grpc {
        grpc_messages(&body)
    } else if head.headers.contains_key("content-encoding") {
        vec![unzipped(&body)]
    } else {
        vec![Wire(body.into())]
    };
    let mut seen = Seen {
        path: head.uri.path().into(),
        headers: head.headers,
        messages,
        time: Instant::now(),
        answered: Instant::now(),
        was_taken: false,
    };

    let mut reply = (state.answer)(state.requests.fetch_add(1, Relaxed), &seen);
    if let Reply::After(delay, later) = reply {
        tokio::time::sleep(delay).await;
        reply = *later;
    }
    seen.answered = Instant::now();
    seen.was_taken = matches!(reply, Reply::Taken(_));
    state.seen.lock().unwrap().push(seen);

    Ok(match reply {
        Reply::Hang | Reply::After(..) => std::future::pending().await,
        Reply::Taken(message) if is_grpc => grpc_success(&message),
        Reply::Taken(message) => response(200, &[], message),
        Reply::Http(status, headers, text) => response(status, headers, text.into()),
        Reply::Grpc(code, text, details) => {
            let headers = [
                ("grpc-status", &code.to_string()[..]),
                ("grpc-message", text),
                (
                    "grpc-status-details-bin",
                    &BASE64_STANDARD_NO_PAD.encode(details),
                ),
            ];
            response(200, &headers, Vec::new())
        }
    })
}

fn unzipped(bytes: &[u8]) -> Wire {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(bytes)
        .read_to_end(&mut plain)
        .unwrap();
    Wire(plain)
}

/// Each comes after a byte that says whether it is compressed, and its length.
fn grpc_messages(mut body: &[u8]) -> Vec<Wire> {
    let mut messages = Vec::new();
    while let Some(&[compression, a, b, c, d]) = body.split_off(..5) {
        let bytes = body
            .split_off(..u32::from_be_bytes([a, b, c, d]) as usize)
            .unwrap();
        messages.push(match compression {
            0 => Wire(bytes.into()),
            _ => unzipped(bytes),
        });
    }
    messages
}

fn response(status: u16, headers: &[(&str, &str)], body: Vec<u8>) -> Response {
    let mut response = hyper::Response::builder().status(status);
    for &(name, value) in headers {
        response = response.header(name, value);
    }
    response.body(Full::new(Bytes::from(body)).boxed()).unwrap()
}

fn grpc_success(message: &[u8]) -> Response {
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
    let trailers = HeaderMap::from_iter([("grpc-status".try_into().unwrap(), 0.into())]);
    let body = Full::new(Bytes::from(framed)).with_trailers(std::future::ready(Some(Ok(trailers))));
    hyper::Response::new(body.boxed())
}
