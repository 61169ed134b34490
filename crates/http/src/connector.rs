//! Opens the connection that a request goes over: to its host, to a proxy, or through one. Any TLS
//! with the host is laid over that afterwards.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower_service::Service;

use crate::proxies::Proxies;

type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// The client sets no deadline, so only TCP's keepalive probes find that the other end has gone.
const KEEPALIVE: Duration = Duration::from_secs(30);
const SOCKS_PORT: u16 = 1080;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http1,
    Http2,
}

/// Whether the proxy is sent the request itself, with its whole URL. Proxies do that only for plain
/// HTTP/1, and many allow CONNECT only to port 443.
pub(crate) fn is_forwarded(proxy: &Intercept, uri: &Uri, protocol: Protocol) -> bool {
    !is_socks(proxy) && uri.scheme_str() == Some("http") && protocol == Protocol::Http1
}

fn is_socks(proxy: &Intercept) -> bool {
    matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h"))
}

/// What hyper calls when it needs a new connection.
#[derive(Clone)]
pub(crate) struct Connector {
    proxies: Proxies,
    protocol: Protocol,
    tcp: HttpConnector,
    to_proxy: HttpsConnector<HttpConnector>,
}

impl Connector {
    /// `proxy_tls` is for a proxy whose own URL is `https`.
    pub(crate) fn new(proxies: Proxies, proxy_tls: ClientConfig, protocol: Protocol) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        Self {
            proxies,
            protocol,
            to_proxy: HttpsConnector::from((tcp.clone(), proxy_tls)),
            tcp,
        }
    }

    async fn connect(mut self, uri: Uri) -> Result<Stream, AnyError> {
        let Some(proxy) = self.proxies.choose(&uri)? else {
            return Ok(Stream {
                inner: MaybeHttpsStream::Http(self.tcp.call(uri).await?),
                is_forwarded: false,
            });
        };
        let is_forwarded = is_forwarded(&proxy, &uri, self.protocol);
        let inner = if is_forwarded {
            self.to_proxy.call(proxy.uri().clone()).await?
        } else if is_socks(&proxy) {
            self.through_socks(&proxy, uri).await?
        } else {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), self.to_proxy);
            if let Some(authorization) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(authorization.clone());
            }
            tunnel.call(uri).await?
        };
        Ok(Stream {
            inner,
            is_forwarded,
        })
    }

    async fn through_socks(self, proxy: &Intercept, uri: Uri) -> Result<Socket, AnyError> {
        let host = proxy.uri().host().unwrap_or_default();
        let port = proxy.uri().port_u16().unwrap_or(SOCKS_PORT);
        let address = format!("socks5://{host}:{port}").parse()?;
        // With `socks5h`, it is the proxy that looks up the host's name.
        let resolves_here = proxy.uri().scheme_str() == Some("socks5");
        let mut socks = SocksV5::new(address, self.tcp).local_dns(resolves_here);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        Ok(MaybeHttpsStream::Http(socks.call(uri).await?))
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = AnyError;
    type Future = Pin<Box<dyn Future<Output = Result<Stream, AnyError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), AnyError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

type Socket = MaybeHttpsStream<TokioIo<TcpStream>>;

/// A socket that tells hyper whether to write whole URLs on it.
pub(crate) struct Stream {
    inner: Socket,
    is_forwarded: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        self.inner.connected().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(task, buffer)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(task)
    }
}
