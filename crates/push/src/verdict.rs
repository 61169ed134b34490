//! What an answer means for the request that was sent. The codes are sorted as OTLP's specification
//! does; Pyroscope and Parca use them alike.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use prost::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Nothing was sent.
    Unreachable,
    /// The backend is away or busy, or its answer was lost.
    Later,
    /// The backend limits how much it takes.
    Throttled,
    /// We were not let in, or found nobody. That is for someone to mend, as by a new token, which
    /// may take any time.
    Refused,
    /// An error that may be the server's or the request's.
    Doubtful,
    TooLarge,
    /// Pyroscope takes no profile from before this time, if it has said which.
    TooOld(Option<SystemTime>),
    Rejected,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) verdict: Verdict,
    pub(crate) cause: String,
    /// How long the backend has asked us to wait.
    pub(crate) delay: Option<Duration>,
}

impl Failure {
    pub(crate) fn new(verdict: Verdict, cause: impl ToString) -> Self {
        Self {
            verdict,
            cause: cause.to_string(),
            delay: None,
        }
    }

    /// `None` unless a success has come from a web page, such as a proxy's for logging in.
    pub(crate) fn of_page(headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let is_page = headers
            .get(CONTENT_TYPE)?
            .as_bytes()
            .starts_with(b"text/html")
            && !body.is_empty();
        is_page.then(|| Self::new(Verdict::Refused, "the answer is a web page"))
    }

    pub(crate) fn of_http(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let stated = Status::decode(body)
            .ok()
            .map(|status| status.message)
            .filter(|message| !message.is_empty());
        let text =
            without_labels(&stated.unwrap_or_else(|| String::from_utf8_lossy(body).trim().into()));
        let verdict = match status.as_u16() {
            400 => by_message(&text).unwrap_or(Verdict::Rejected),
            429 => by_message(&text).unwrap_or(Verdict::Throttled),
            500 => by_message(&text).unwrap_or(Verdict::Doubtful),
            413 => Verdict::TooLarge,
            408 | 502..=504 => Verdict::Later,
            501.. => Verdict::Doubtful,
            300..=399 | 401..=405 | 407 => Verdict::Refused,
            _ => Verdict::Rejected,
        };
        let cause = if text.is_empty() {
            format!("HTTP {status}")
        } else {
            format!("HTTP {status}: {text}")
        };
        Self {
            verdict,
            cause,
            delay: retry_after(headers),
        }
    }

    /// `None` if the trailers say that all went well.
    pub(crate) fn of_grpc(trailers: &HeaderMap) -> Option<Self> {
        let text = |name| trailers.get(name).and_then(|value| value.to_str().ok());
        let Some(code) = text("grpc-status").and_then(|code| code.parse::<u32>().ok()) else {
            return Some(Self::new(Verdict::Doubtful, "the answer is not gRPC's"));
        };
        let message =
            percent_encoding::percent_decode_str(text("grpc-message").unwrap_or_default());
        let message = without_labels(&message.decode_utf8_lossy());
        let delay = text("grpc-status-details-bin")
            .and_then(retry_info)
            .or(retry_after(trailers));
        let verdict = match code {
            0 => return None,
            // INVALID_ARGUMENT
            3 => by_message(&message).unwrap_or(Verdict::Rejected),
            // RESOURCE_EXHAUSTED
            8 if delay.is_some() => by_message(&message).unwrap_or(Verdict::Throttled),
            // UNKNOWN, RESOURCE_EXHAUSTED, INTERNAL
            2 | 8 | 13 => by_message(&message).unwrap_or(Verdict::Doubtful),
            // CANCELLED, DEADLINE_EXCEEDED, ABORTED, OUT_OF_RANGE, UNAVAILABLE, DATA_LOSS
            1 | 4 | 10 | 11 | 14 | 15 => Verdict::Later,
            // PERMISSION_DENIED, UNIMPLEMENTED, UNAUTHENTICATED
            7 | 12 | 16 => Verdict::Refused,
            _ => Verdict::Rejected,
        };
        Some(Self {
            verdict,
            cause: format!("gRPC status {code}: {message}"),
            delay,
        })
    }
}

impl From<unspool_http::Error> for Failure {
    fn from(error: unspool_http::Error) -> Self {
        match error {
            unspool_http::Error::Unreachable(cause) => Self::new(Verdict::Unreachable, cause),
            unspool_http::Error::Broken(cause) => Self::new(Verdict::Later, cause),
        }
    }
}

/// Pyroscope quotes a series as `'{name="value", …}'`. Profiled programs choose those values, so
/// they must not be taken for the server's words; and they would push its reason off the end of a
/// note.
fn without_labels(message: &str) -> String {
    match (message.split_once("'{"), message.rsplit_once('\'')) {
        (Some((before, _)), Some((_, after))) => format!("{before}'…'{after}"),
        _ => message.to_owned(),
    }
}

/// Go's HTTP server, its gRPC and Pyroscope tell these apart only in words. Over OTLP, Pyroscope
/// before 2.2 even gives its rate limit the code of an unknown error.
fn by_message(message: &str) -> Option<Verdict> {
    const WORDS: [(&str, Verdict); 8] = [
        ("too large", Verdict::TooLarge),
        ("larger than max", Verdict::TooLarge),
        ("exceeds the size limit", Verdict::TooLarge),
        ("payload size exceeds limit", Verdict::TooLarge),
        ("exceeds the samples count limit", Verdict::TooLarge),
        ("push rate limit", Verdict::Throttled),
        ("reached, next reset at", Verdict::Throttled),
        // Some of the request's threads may have been stored, and waiting would hold up the series
        // that it does take.
        ("active series limit exceeded", Verdict::Rejected),
    ];
    if message.contains("outside of ingestion window") {
        return Some(outside_window(message));
    }
    WORDS
        .iter()
        .find(|(words, _)| message.contains(words))
        .map(|&(_, verdict)| verdict)
}

/// Reads `(profile timestamp: 2026-01-02 03:04:05.6 +0000 UTC, the ingestion window starts at … and
/// ends at …)`.
fn outside_window(message: &str) -> Verdict {
    let time_after = |words: &str| {
        let (time, _) = message.split_once(words)?.1.split_once(" +0000 UTC")?;
        humantime::parse_rfc3339_weak(time).ok()
    };
    match (time_after("profile timestamp: "), time_after("ends at ")) {
        // Our clock is ahead of the server's, so the profile's time will come.
        (Some(time), Some(end)) if time >= end => Verdict::Refused,
        _ => Verdict::TooOld(time_after("starts at ")),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let by_date = || {
        httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    text.parse().ok().map(Duration::from_secs).or_else(by_date)
}

fn retry_info(details: &str) -> Option<Duration> {
    let status = Status::decode(
        &BASE64_STANDARD_NO_PAD
            .decode(details.trim_end_matches('='))
            .ok()?[..],
    )
    .ok()?;
    let info = status
        .details
        .into_iter()
        .find(|detail| detail.type_url.ends_with("google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&info.value[..])
        .ok()?
        .retry_delay
        .unwrap_or_default();
    Some(
        Duration::from_secs(delay.seconds).saturating_add(Duration::from_nanos(delay.nanos.into())),
    )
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
