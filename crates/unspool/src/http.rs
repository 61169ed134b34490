//! A small HTTP server, for `serve` and for the agent's metrics.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Semaphore;

pub(crate) type Request = hyper::http::request::Parts;
pub(crate) type Response = hyper::Response<Vec<u8>>;

const MAX_CONNECTIONS: usize = 128;
/// How many requests are answered at a time.
const THREADS: usize = 4;
/// A client has this long to send a request, and a connection lasts at most this long.
const PATIENCE: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(600)];

/// A port alone is on loopback.
pub(crate) fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let local = text
        .strip_prefix(':')
        .unwrap_or(text)
        .parse()
        .ok()
        .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    let resolved = || {
        text.replacen("localhost:", "127.0.0.1:", 1)
            .to_socket_addrs()
            .ok()?
            .next()
    };
    local
        .or_else(resolved)
        .ok_or("write it like 7171, 127.0.0.1:7171 or [::1]:7171".into())
}

pub(crate) fn text(status: StatusCode, message: impl std::fmt::Display) -> Response {
    let mut response = reply("text/plain; charset=utf-8", format!("{message}\n").into());
    *response.status_mut() = status;
    response
}

pub(crate) fn reply(content_type: &'static str, body: Vec<u8>) -> Response {
    let mut response = Response::new(body);
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_FRAME_OPTIONS, "SAMEORIGIN"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The two ends of a request's TCP connection.
#[derive(Clone, Copy)]
pub(crate) struct Connection {
    pub(crate) client: SocketAddr,
    pub(crate) server: SocketAddr,
}

/// An address that has been bound.
pub(crate) struct Server {
    listener: TcpListener,
    pub(crate) address: SocketAddr,
}

impl Server {
    pub(crate) fn bind(address: SocketAddr) -> Result<Self> {
        let bind = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            std::io::Result::Ok(Self {
                address: listener.local_addr()?,
                listener,
            })
        };
        bind().with_context(|| format!("cannot listen on {address}"))
    }

    /// Answers `GET` and `HEAD` for ever. On loopback, a request must name loopback as its host, or
    /// any web page could reach us by pointing a name of its own here.
    pub(crate) fn run(
        self,
        answer: impl Fn(&Request, Connection) -> Response + Send + Sync + 'static,
    ) -> Result<Infallible> {
        let is_local = self.address.ip().is_loopback();
        let answer = Arc::new(
            move |request: Request, ends: Connection| match request.method {
                _ if is_local && !names_loopback(&request) => {
                    text(StatusCode::FORBIDDEN, "the Host header must name localhost")
                }
                Method::GET | Method::HEAD => answer(&request, ends),
                _ => text(StatusCode::METHOD_NOT_ALLOWED, "only GET is answered"),
            },
        );
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime
            .enable_all()
            .max_blocking_threads(THREADS)
            .build()?
            .block_on(async {
                let (listener, places) = (
                    tokio::net::TcpListener::from_std(self.listener)?,
                    Arc::new(Semaphore::new(MAX_CONNECTIONS)),
                );
                loop {
                    let place = places.clone().acquire_owned().await?;
                    let Ok((stream, client)) = listener.accept().await else {
                        // It may be short of descriptors.
                        tokio::time::sleep(Duration::from_millis(100)).await;
                        continue;
                    };
                    let Ok(server) = stream.local_addr() else {
                        continue;
                    };
                    let ends = Connection { client, server };
                    let answer = answer.clone();
                    let service = hyper::service::service_fn(move |request: hyper::Request<_>| {
                        let (answer, (request, _body)) = (answer.clone(), request.into_parts());
                        async move {
                            let response =
                                tokio::task::spawn_blocking(move || answer(request, ends)).await;
                            let response = response.unwrap_or_else(|_| {
                                text(
                                    StatusCode::INTERNAL_SERVER_ERROR,
                                    "that failed unexpectedly",
                                )
                            });
                            Ok::<_, Infallible>(response.map(|body| Full::new(Bytes::from(body))))
                        }
                    });
                    let mut settings = http1::Builder::new();
                    settings
                        .timer(TokioTimer::new())
                        .header_read_timeout(PATIENCE[0]);
                    let connection = settings.serve_connection(TokioIo::new(stream), service);
                    tokio::spawn(async move {
                        drop((tokio::time::timeout(PATIENCE[1], connection).await, place))
                    });
                }
            })
    }
}

fn names_loopback(request: &Request) -> bool {
    let host = request
        .headers
        .get(header::HOST)
        .and_then(|host| hyper::http::uri::Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
