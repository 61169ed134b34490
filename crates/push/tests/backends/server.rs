//! A backend on loopback that speaks HTTP/1.1 and HTTP/2, and answers as a test says.

use std::convert::Infallible;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::HeaderMap;
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::wire::Wire;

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
    seen: Arc<Mutex<Vec<Seen>>>,
    _runtime: tokio::runtime::Runtime,
}

fn unzipped(bytes: &[u8], is_zipped: bool) -> Wire {
    let mut plain = Vec::new();
    Wire(if is_zipped {
        flate2::read::GzDecoder::new(bytes)
            .read_to_end(&mut plain)
            .map(|_| plain)
            .unwrap()
    } else {
        bytes.into()
    })
}

impl Server {
    /// `answer` gets the number of requests before this one.
    pub(crate) fn start(answer: impl Fn(usize, &Seen) -> Reply + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let (address, seen, answer) = (
            listener.local_addr().unwrap(),
            Arc::<Mutex<Vec<_>>>::default(),
            Arc::new(answer),
        );
        let log = seen.clone();
        let begun = Arc::new(AtomicUsize::new(0));
        let service = hyper::service::service_fn(move |request| {
            respond(request, answer.clone(), log.clone(), begun.clone())
        });
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (server, service) = (
                    hyper_util::server::conn::auto::Builder::new(TokioExecutor::new()),
                    service.clone(),
                );
                tokio::spawn(async move {
                    server.serve_connection(TokioIo::new(stream), service).await
                });
            }
        });
        Self {
            address,
            seen,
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
        self.seen.lock().unwrap().clone()
    }
}

async fn respond(
    request: hyper::Request<Incoming>,
    answer: Arc<impl Fn(usize, &Seen) -> Reply>,
    log: Arc<Mutex<Vec<Seen>>>,
    begun: Arc<AtomicUsize>,
) -> Result<hyper::Response<http_body_util::combinators::BoxBody<Bytes, Infallible>>, hyper::Error>
{
    let (head, body) = request.into_parts();
    let (body, is_grpc) = (
        body.collect().await?.to_bytes(),
        head.headers.get("te").is_some(),
    );
    let (mut rest, mut messages) = (&body[..], Vec::new());
    while let Some(&[flag, a, b, c, d]) = rest.split_off(..5).filter(|_| is_grpc) {
        messages.push(unzipped(
            rest.split_off(..u32::from_be_bytes([a, b, c, d]) as usize)
                .unwrap(),
            flag == 1,
        ));
    }
    messages
        .extend((!is_grpc).then(|| unzipped(&body, head.headers.contains_key("content-encoding"))));
    let seen = Seen {
        path: head.uri.path().into(),
        headers: head.headers,
        messages,
        time: Instant::now(),
        answered: Instant::now(),
        was_taken: false,
    };
    let mut reply = answer(begun.fetch_add(1, Relaxed), &seen);
    if let Reply::After(delay, later) = reply {
        tokio::time::sleep(delay).await;
        reply = *later;
    }
    log.lock().unwrap().push(Seen {
        answered: Instant::now(),
        was_taken: matches!(reply, Reply::Taken(_)),
        ..seen
    });

    let (response, whole) = (hyper::Response::builder(), |bytes: Vec<u8>| {
        Full::new(Bytes::from(bytes))
    });
    let response = match reply {
        Reply::Hang | Reply::After(..) => std::future::pending().await,
        Reply::Taken(message) if is_grpc => {
            let trailers = HeaderMap::from_iter([("grpc-status".try_into().unwrap(), 0.into())]);
            let body = whole([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat());
            response.body(
                body.with_trailers(std::future::ready(Some(Ok(trailers))))
                    .boxed(),
            )
        }
        Reply::Taken(message) => response.body(whole(message).boxed()),
        Reply::Http(status, headers, text) => headers
            .iter()
            .fold(response.status(status), |all, &(name, value)| {
                all.header(name, value)
            })
            .body(whole(text.into()).boxed()),
        Reply::Grpc(code, text, details) => {
            let details = base64::Engine::encode(&base64::prelude::BASE64_STANDARD_NO_PAD, details);
            let response = response
                .header("grpc-status", code)
                .header("grpc-message", text);
            response
                .header("grpc-status-details-bin", details)
                .body(whole(Vec::new()).boxed())
        }
    };
    Ok(response.unwrap())
}
