//! Gets one file over HTTP, within limits of time and size.

use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::LOCATION;
use hyper::{HeaderMap, Request, Response, Uri};
use iri_string::types::{UriAbsoluteStr, UriReferenceStr};
use unspool_http::Url;

/// A server must send this much within each timeout, or one byte at a time would hold us until the
/// deadline.
const LEAST_PROGRESS: u64 = 100 << 10;
const MAX_REDIRECTS: usize = 10;

/// Why a file was not got.
pub(super) enum Failure {
    /// The server does not have the file.
    Absent,
    TooLarge,
    TooSlow,
    /// We could not store what it sent.
    Storage(io::Error),
    /// The server is out of order, in the way that the text says.
    Server(String),
}

pub(super) struct Download<'a> {
    pub(super) http: &'a unspool_http::Client,
    /// The time allowed for each answer, and for each [`LEAST_PROGRESS`] of the file.
    pub(super) timeout: Duration,
    pub(super) deadline: Instant,
    pub(super) max_size: u64,
}

impl Download<'_> {
    /// Follows redirects to the file. `headers` may hold a token, so they go only to the server
    /// that was first asked.
    pub(super) fn start(&self, first: Uri, headers: &HeaderMap) -> Result<Incoming, Failure> {
        let mut uri = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::new(unspool_http::whole(Vec::new()));
            *request.uri_mut() = uri.clone();
            if is_same_server(&first, &uri) {
                *request.headers_mut() = headers.clone();
            }
            let answer = self.within(Instant::now() + self.timeout, self.http.send(request))?;
            let answer = answer.map_err(|error| Failure::Server(error.to_string()))?;
            match answer.status().as_u16() {
                200 if answer.body().size_hint().lower() > self.max_size => {
                    return Err(Failure::TooLarge);
                }
                200 => return Ok(answer.into_body()),
                404 | 410 => return Err(Failure::Absent),
                301..=303 | 307 | 308 => {
                    let problem = "it redirects to something other than an HTTP URL";
                    uri = location(&uri, &answer).ok_or_else(|| Failure::Server(problem.into()))?;
                }
                _ => return Err(Failure::Server(format!("HTTP {}", answer.status()))),
            }
        }
        Err(Failure::Server(format!(
            "it redirects more than {MAX_REDIRECTS} times"
        )))
    }

    pub(super) fn copy(&self, mut body: Incoming, file: &mut File) -> Result<(), Failure> {
        let mut size = 0;
        let mut next_size = LEAST_PROGRESS;
        let mut due = Instant::now() + self.timeout;
        while let Some(frame) = self.within(due, body.frame())? {
            let frame = frame
                .map_err(|error| Failure::Server(unspool_http::Error::from(error).to_string()))?;
            let Some(bytes) = frame.data_ref() else {
                continue;
            };
            size += bytes.len() as u64;
            if size > self.max_size {
                return Err(Failure::TooLarge);
            }
            file.write_all(bytes).map_err(Failure::Storage)?;
            if size >= next_size {
                next_size = size + LEAST_PROGRESS;
                due = Instant::now() + self.timeout;
            }
        }
        Ok(())
    }

    fn within<T>(&self, due: Instant, work: impl Future<Output = T>) -> Result<T, Failure> {
        let due = due.min(self.deadline);
        // The timer alone would never stop work that is always ready.
        if Instant::now() >= due {
            return Err(Failure::TooSlow);
        }
        self.http
            .block_on(async { tokio::time::timeout_at(due.into(), work).await })
            .map_err(|_| Failure::TooSlow)
    }
}

/// Where a redirect leads, which may be given relative to the URL that was asked.
fn location(asked: &Uri, answer: &Response<Incoming>) -> Option<Uri> {
    let text = answer.headers().get(LOCATION)?.to_str().ok()?;
    if let Some(url) = Url::parse(text) {
        return Some(url.uri);
    }
    let asked = asked.to_string();
    let resolved = UriReferenceStr::new(text)
        .ok()?
        .resolve_against(UriAbsoluteStr::new(&asked).ok()?)
        .to_string();
    Some(Url::parse(&resolved)?.uri)
}

/// The same host, scheme and port; or the usual step from a host's port 80 to its TLS.
fn is_same_server(first: &Uri, next: &Uri) -> bool {
    fn service(uri: &Uri) -> (&str, u16) {
        let scheme = uri.scheme_str().unwrap_or_default();
        let usual_port = if scheme == "https" { 443 } else { 80 };
        (scheme, uri.port_u16().unwrap_or(usual_port))
    }
    let is_same_host = first
        .host()
        .unwrap_or_default()
        .eq_ignore_ascii_case(next.host().unwrap_or_default());
    let is_upgrade = service(first) == ("http", 80) && service(next) == ("https", 443);
    is_same_host && (service(first) == service(next) || is_upgrade)
}
