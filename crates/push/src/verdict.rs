//! What an answer means for the batch that was sent. The codes are sorted as OTLP's specification does; Pyroscope and
//! Parca use them alike.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use prost::Message;

/// How often a batch is tried that meets an error which may be the server's or its own, and one that is not let in or finds
/// nobody. A token may just have been replaced, or a proxy not know the backend yet.
const SERVER_ERRORS: u32 = 8;
const REFUSALS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The backend is away or busy; it may have said for how long.
    Later(Option<Duration>),
    /// It is tried this many times in all.
    Doubtful(u32),
    TooLarge,
    Rejected,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) verdict: Verdict,
    pub(crate) cause: String,
}

impl Failure {
    pub(crate) fn later(cause: impl ToString) -> Self {
        Self { verdict: Verdict::Later(None), cause: cause.to_string() }
    }

    /// `None` unless a success has come from a web page, such as a proxy's for logging in.
    pub(crate) fn of_page(headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let is_page = headers.get(CONTENT_TYPE)?.as_bytes().starts_with(b"text/html") && !body.is_empty();
        is_page.then(|| Self { verdict: Verdict::Doubtful(REFUSALS), cause: "the answer is a web page".into() })
    }

    pub(crate) fn of_http(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let stated = Status::decode(body).ok().map(|status| status.message).filter(|message| !message.is_empty());
        let text = stated.unwrap_or_else(|| String::from_utf8_lossy(body).trim().into());
        let verdict = match status.as_u16() {
            413 => Verdict::TooLarge,
            400 | 429 if is_about_size(&text) => Verdict::TooLarge,
            408 | 429 | 502..=504 => Verdict::Later(retry_after(headers)),
            500.. => Verdict::Doubtful(SERVER_ERRORS),
            300..=399 | 401 | 403..=405 => Verdict::Doubtful(REFUSALS),
            _ => Verdict::Rejected,
        };
        Self { verdict, cause: format!("HTTP {status}{}{text}", if text.is_empty() { "" } else { ": " }) }
    }

    /// `None` if the trailers say that all went well.
    pub(crate) fn of_grpc(trailers: &HeaderMap) -> Option<Self> {
        let text = |name| trailers.get(name).and_then(|value| value.to_str().ok());
        let Some(code) = text("grpc-status").and_then(|code| code.parse::<u32>().ok()) else {
            return Some(Self { verdict: Verdict::Doubtful(SERVER_ERRORS), cause: "the answer is not gRPC's".into() });
        };
        let message =
            percent_encoding::percent_decode_str(text("grpc-message").unwrap_or_default()).decode_utf8_lossy();
        let delay = text("grpc-status-details-bin").and_then(retry_info).or(retry_after(trailers));
        let verdict = match code {
            0 => return None,
            // RESOURCE_EXHAUSTED
            8 if is_about_size(&message) => Verdict::TooLarge,
            8 if delay.is_some() => Verdict::Later(delay),
            // CANCELLED, DEADLINE_EXCEEDED, ABORTED, OUT_OF_RANGE, UNAVAILABLE, DATA_LOSS
            1 | 4 | 10 | 11 | 14 | 15 => Verdict::Later(delay),
            // UNKNOWN, RESOURCE_EXHAUSTED, INTERNAL
            2 | 8 | 13 => Verdict::Doubtful(SERVER_ERRORS),
            // PERMISSION_DENIED, UNIMPLEMENTED, UNAUTHENTICATED
            7 | 12 | 16 => Verdict::Doubtful(REFUSALS),
            _ => Verdict::Rejected,
        };
        Some(Self { verdict, cause: format!("gRPC status {code}: {message}") })
    }
}

/// The words of Go's HTTP server, of its gRPC, and of Pyroscope's limits on one profile.
fn is_about_size(message: &str) -> bool {
    ["too large", "larger than max", "exceeds the size limit", "exceeds the samples count limit"]
        .iter()
        .any(|words| message.contains(words))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let by_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(by_date)
}

fn retry_info(details: &str) -> Option<Duration> {
    let status = Status::decode(&BASE64_STANDARD_NO_PAD.decode(details.trim_end_matches('=')).ok()?[..]).ok()?;
    let info = status.details.into_iter().find(|detail| detail.type_url.ends_with("google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&info.value[..]).ok()?.retry_delay.unwrap_or_default();
    Some(Duration::from_secs(delay.seconds).saturating_add(Duration::from_nanos(delay.nanos.into())))
}

/// `google.rpc.Status`
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

#[derive(Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<Delay>,
}

#[derive(Message)]
struct Delay {
    #[prost(uint64, tag = "1")]
    seconds: u64,
    #[prost(uint32, tag = "2")]
    nanos: u32,
}
