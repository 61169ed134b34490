//! Sends requests, and keeps their connections for the next.

use std::convert::Infallible;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{HeaderValue, PROXY_AUTHORIZATION, USER_AGENT};
use hyper::{Request, Response, Uri, Version};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use tokio::runtime::Runtime;

use crate::connector::{Connector, Protocol, is_forwarded};
use crate::error::{Error, describe};
use crate::proxies::Proxies;
use crate::tls::{self, Identity, Trust};

/// A connection that no request has used for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// A request's body.
pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A body that is in memory, as opposed to one that is made while it is sent.
pub fn whole(bytes: Vec<u8>) -> Body {
    Full::new(Bytes::from(bytes))
        .map_err(|never: Infallible| match never {})
        .boxed_unsync()
}

/// How hosts are reached.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The proxies on the way.
    pub proxies: Proxies,
    /// The authorities for `https`.
    pub trust: Trust,
    /// Our certificate, for a server that asks.
    pub identity: Option<Identity>,
}

type Pool = legacy::Client<HttpsConnector<Connector>, Body>;

struct Pools {
    http1: Pool,
    http2: Pool,
}

/// A client, with the thread that serves its connections.
pub struct Client {
    proxies: Proxies,
    host_tls: ClientConfig,
    proxy_tls: ClientConfig,
    pools: Mutex<Pools>,
    /// `None` only while the client is dropped.
    runtime: Option<Runtime>,
}

impl Client {
    /// Reads the certificates, and connects to nothing yet.
    pub fn new(config: Config) -> Result<Self, String> {
        let Config {
            proxies,
            trust,
            identity,
        } = config;
        let host_tls = tls::configure(&trust, identity.as_ref())?;
        // Reading the system's authorities takes time, which is spared if no proxy is set.
        let proxy_tls = if proxies == Proxies::default() {
            host_tls.clone()
        } else {
            tls::configure(&trust.with_system(), None)?
        };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("unspool-net")
            .enable_all()
            .build()
            .map_err(|error| error.to_string())?;
        let pools = Mutex::new(new_pools(&proxies, &host_tls, &proxy_tls));
        Ok(Self {
            proxies,
            host_tls,
            proxy_tls,
            pools,
            runtime: Some(runtime),
        })
    }

    /// Fails if a proxy's variable applies to this URL and has a value that cannot be used.
    pub fn check_route(&self, uri: &Uri) -> Result<(), String> {
        self.proxies.choose(uri).map(drop)
    }

    /// Runs work that uses [`Client::send`]. Several threads may do so at once.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime
            .as_ref()
            .expect("the client is not being dropped")
            .block_on(work)
    }

    /// Sends a request over HTTP/1.1, or over HTTP/2 if that is its version, and gives the answer
    /// whatever its status.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Error> {
        let protocol = if request.version() == Version::HTTP_2 {
            Protocol::Http2
        } else {
            Protocol::Http1
        };
        let agent = HeaderValue::from_static(concat!("unspool/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().entry(USER_AGENT).or_insert(agent);
        let proxy = self
            .proxies
            .choose(request.uri())
            .map_err(Error::Unreachable)?;
        // In a tunnel the request goes to the host, which must not see the proxy's password.
        if let Some(proxy) = &proxy
            && is_forwarded(proxy, request.uri(), protocol)
            && let Some(authorization) = proxy.basic_auth()
        {
            request
                .headers_mut()
                .insert(PROXY_AUTHORIZATION, authorization.clone());
        }
        let pool = match protocol {
            Protocol::Http1 => self.pools().http1.clone(),
            Protocol::Http2 => self.pools().http2.clone(),
        };
        match pool.request(request).await {
            Ok(response) => Ok(response),
            Err(error) => Err(request_error(&error, proxy.as_ref())),
        }
    }

    /// Makes later requests use new connections. This is for after a timeout, since a connection
    /// that has left a request unanswered may be dead.
    pub fn forget_connections(&self) {
        *self.pools() = new_pools(&self.proxies, &self.host_tls, &self.proxy_tls);
    }

    fn pools(&self) -> MutexGuard<'_, Pools> {
        self.pools.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Dropping a runtime would wait for any name that the resolver is still looking up.
impl Drop for Client {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn request_error(error: &legacy::Error, proxy: Option<&Intercept>) -> Error {
    // The outermost error says only which stage failed.
    let mut text = describe(std::error::Error::source(error).unwrap_or(error));
    if let Some(proxy) = proxy
        && let Some(address) = proxy.uri().authority()
    {
        text = format!("through the proxy {address}: {text}");
    }
    if error.is_connect() {
        Error::Unreachable(text)
    } else {
        Error::Broken(text)
    }
}

fn new_pools(proxies: &Proxies, host_tls: &ClientConfig, proxy_tls: &ClientConfig) -> Pools {
    let connector = |protocol| Connector::new(proxies.clone(), proxy_tls.clone(), protocol);
    let tls = || {
        HttpsConnectorBuilder::new()
            .with_tls_config(host_tls.clone())
            .https_or_http()
    };
    let mut builder = legacy::Client::builder(TokioExecutor::new());
    builder
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT);
    let http1 = builder.build(
        tls()
            .enable_http1()
            .wrap_connector(connector(Protocol::Http1)),
    );
    let http2 = builder.http2_only(true).build(
        tls()
            .enable_http2()
            .wrap_connector(connector(Protocol::Http2)),
    );
    Pools { http1, http2 }
}
