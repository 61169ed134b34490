//! A small HTTP server, for `serve` and for the agent's metrics.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

pub(crate) type Request = hyper::http::request::Parts;
pub(crate) type Response = hyper::Response<Vec<u8>>;
type Handler = Arc<dyn Fn(&Request, Connection) -> Response + Send + Sync>;

const MAX_CONNECTIONS: usize = 128;
/// How many requests are answered at a time.
const THREADS: usize = 4;
/// A client has this long to send a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_CONNECTION: Duration = Duration::from_secs(600);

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
        Self::try_bind(address).with_context(|| format!("cannot listen on {address}"))
    }

    fn try_bind(address: SocketAddr) -> std::io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            address: listener.local_addr()?,
            listener,
        })
    }

    /// Has `answer` answer each `GET` and `HEAD`. It returns only with an error.
    pub(crate) fn run(
        self,
        answer: impl Fn(&Request, Connection) -> Response + Send + Sync + 'static,
    ) -> Result<()> {
        let address = self.address;
        let handler: Handler = Arc::new(move |request, connection| {
            refuse(request, address).unwrap_or_else(|| answer(request, connection))
        });
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(THREADS)
            .build()?;
        runtime.block_on(accept_all(self.listener, handler))
    }
}

async fn accept_all(listener: TcpListener, handler: Handler) -> Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = permits.clone().acquire_owned().await?;
        let Ok((stream, client)) = listener.accept().await else {
            // We may be short of descriptors, which passes as connections end.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(server) = stream.local_addr() else {
            continue;
        };
        let serving = serve(stream, Connection { client, server }, handler.clone());
        tokio::spawn(async move {
            let _ = tokio::time::timeout(LONGEST_CONNECTION, serving).await;
            drop(permit);
        });
    }
}

async fn serve(stream: TcpStream, connection: Connection, handler: Handler) -> hyper::Result<()> {
    let service =
        hyper::service::service_fn(|request| respond(request, connection, handler.clone()));
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service)
        .await
}

async fn respond(
    request: hyper::Request<Incoming>,
    connection: Connection,
    handler: Handler,
) -> Result<hyper::Response<Full<Bytes>>, Infallible> {
    let (request, _body) = request.into_parts();
    let response = match tokio::task::spawn_blocking(move || handler(&request, connection)).await {
        Ok(response) => response,
        Err(_panic) => text(
            StatusCode::INTERNAL_SERVER_ERROR,
            "that failed unexpectedly",
        ),
    };
    Ok(response.map(|body| Full::new(Bytes::from(body))))
}

/// The answer to a request that a server at `address` does not take.
fn refuse(request: &Request, address: SocketAddr) -> Option<Response> {
    // Without this check, any web page could reach a server on loopback, by having a name of its
    // own resolve to that address.
    if address.ip().is_loopback() && !names_loopback(request) {
        return Some(text(
            StatusCode::FORBIDDEN,
            "the Host header must name localhost",
        ));
    }
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return Some(text(StatusCode::METHOD_NOT_ALLOWED, "only GET is answered"));
    }
    None
}

fn names_loopback(request: &Request) -> bool {
    let Some(host) = request.headers.get(header::HOST) else {
        return false;
    };
    let Ok(authority) = hyper::http::uri::Authority::try_from(host.as_bytes()) else {
        return false;
    };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}
