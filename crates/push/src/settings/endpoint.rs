//! Where requests go, from the URL that the user gave.

use hyper::header::HeaderValue;
use unspool_http::Url;

use super::variables::Variables;
use crate::backend::Backend;

const SCHEMES: &str =
    "otlp+http://, otlp+grpc://, pyroscope+http:// or parca+grpc://, each also with s for TLS";
const OTLP_PATH: &str = "/v1development/profiles";

pub(super) struct Endpoint {
    pub(super) backend: Backend,
    /// `http://host:port`, or the same with `https`.
    pub(super) origin: String,
    /// For OTLP over HTTP the whole path, and otherwise what goes before the protocol's own.
    pub(super) path: String,
    /// From the URL's `USER:PASSWORD@`.
    pub(super) authorization: Option<HeaderValue>,
}

impl Endpoint {
    /// The URL `otlp` stands for the one that the variables give.
    pub(super) fn parse(given: &str, variables: &mut Variables) -> Result<Self, String> {
        let is_from_variables = given == "otlp";
        let (backend, url) = if is_from_variables {
            variables.endpoint()?
        } else {
            split_scheme(given)?
        };
        let Url { uri, authorization } =
            Url::parse(&url).ok_or("the URL must go on like host:4317")?;
        if uri.query().is_some() {
            return Err("the URL can have a path, but no query".into());
        }

        let mut path = uri.path().trim_end_matches('/').to_owned();
        if backend == Backend::OtlpHttp {
            if is_from_variables && variables.has_own_endpoint() {
                path = uri.path().into();
            } else if !path.ends_with("/profiles") {
                path += OTLP_PATH;
            }
        }
        let scheme = uri.scheme_str().unwrap_or_default();
        let address = uri.authority().map_or("", |address| address.as_str());
        Ok(Self {
            backend,
            origin: format!("{scheme}://{address}"),
            path,
            authorization,
        })
    }

    pub(super) fn has_tls(&self) -> bool {
        self.origin.starts_with("https://")
    }
}

/// The protocol, and the URL with `http` or `https` in its place.
fn split_scheme(url: &str) -> Result<(Backend, String), String> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    for backend in Backend::ALL {
        match scheme.strip_prefix(backend.scheme()) {
            Some("") => return Ok((backend, format!("http://{rest}"))),
            Some("s") => return Ok((backend, format!("https://{rest}"))),
            _ => {}
        }
    }
    Err(format!("the URL must start with {SCHEMES}"))
}
