//! What an answer means for the request that was sent. The codes are sorted as OTLP's specification
//! does; Pyroscope and Parca use them alike.

use std::time::{Duration, SystemTime};

use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderMap};
use jiff::tz::Offset;
use prost::Message;

use crate::grpc::{self, Status};
use crate::retry_delay::{retry_after, retry_info};

/// The kind of a failure, which decides whether and when the request is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Nothing was sent.
    Unreachable,
    /// The backend is away or busy, or its answer was lost.
    Unavailable,
    /// The backend limits how much it takes.
    Throttled,
    /// We were not let in, or the URL leads to no backend. Someone must mend that, as with a new
    /// token, which may take any time.
    Refused,
    /// Such as HTTP 500. The fault may be the server's or the request's.
    ServerError,
    /// The request may be taken in smaller parts.
    TooLarge,
    /// Pyroscope takes no profile from before this time, if it has said which.
    TooOld(Option<SystemTime>),
    /// The backend will never take the request.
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
        let content_type = headers.get(CONTENT_TYPE)?.as_bytes();
        if !content_type.starts_with(b"text/html") || body.is_empty() {
            return None;
        }
        Some(Self::new(Verdict::Refused, "the answer is a web page"))
    }

    pub(crate) fn of_http(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        // OTLP answers with a `Status`, and others with text.
        let text = match Status::decode(body) {
            Ok(status) if !status.message.is_empty() => without_labels(&status.message),
            _ => without_labels(String::from_utf8_lossy(body).trim()),
        };
        let verdict = match status.as_u16() {
            400 => by_message(&text).unwrap_or(Verdict::Rejected),
            429 => by_message(&text).unwrap_or(Verdict::Throttled),
            500 => by_message(&text).unwrap_or(Verdict::ServerError),
            413 => Verdict::TooLarge,
            408 | 502..=504 => Verdict::Unavailable,
            501.. => Verdict::ServerError,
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
            return Some(Self::new(Verdict::ServerError, "the answer is not gRPC's"));
        };
        let message =
            percent_encoding::percent_decode_str(text("grpc-message").unwrap_or_default());
        let message = without_labels(&message.decode_utf8_lossy());
        let delay = text("grpc-status-details-bin")
            .and_then(retry_info)
            .or(retry_after(trailers));
        let verdict = match code {
            grpc::OK => return None,
            grpc::INVALID_ARGUMENT => by_message(&message).unwrap_or(Verdict::Rejected),
            grpc::RESOURCE_EXHAUSTED if delay.is_some() => {
                by_message(&message).unwrap_or(Verdict::Throttled)
            }
            grpc::UNKNOWN | grpc::RESOURCE_EXHAUSTED | grpc::INTERNAL => {
                by_message(&message).unwrap_or(Verdict::ServerError)
            }
            grpc::CANCELLED
            | grpc::DEADLINE_EXCEEDED
            | grpc::ABORTED
            | grpc::OUT_OF_RANGE
            | grpc::UNAVAILABLE
            | grpc::DATA_LOSS => Verdict::Unavailable,
            grpc::PERMISSION_DENIED | grpc::UNIMPLEMENTED | grpc::UNAUTHENTICATED => {
                Verdict::Refused
            }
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
            unspool_http::Error::Broken(cause) => Self::new(Verdict::Unavailable, cause),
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

/// The verdict for a server's message. Go's HTTP server, its gRPC and Pyroscope give these failures
/// no codes of their own, so their words are all that there is to go by. Over OTLP, Pyroscope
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
        // It is not tried again: Pyroscope may have stored some of its threads already, and a pause
        // would hold up the series that are within the limit.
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
        let time = Offset::UTC.to_timestamp(time.parse().ok()?).ok()?;
        Some(SystemTime::from(time))
    };
    match (time_after("profile timestamp: "), time_after("ends at ")) {
        // Our clock is ahead of the server's, so the profile's time will come.
        (Some(time), Some(end)) if time >= end => Verdict::Refused,
        _ => Verdict::TooOld(time_after("starts at ")),
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    /// Go writes as many digits of a second as a time has.
    #[test]
    fn the_start_of_pyroscopes_window_is_read_with_any_fraction() {
        for (fraction, nanoseconds) in [("", 0), (".5", 500_000_000), (".000000007", 7)] {
            let message = format!(
                "is outside of ingestion window (profile timestamp: 2027-01-05 09:00:00 +0000 UTC, \
                 the ingestion window starts at 2027-01-05 10:04:05{fraction} +0000 UTC \
                 and ends at 2027-01-05 11:14:05 +0000 UTC)"
            );
            let start = UNIX_EPOCH + Duration::new(1_799_143_445, nanoseconds);
            assert_eq!(by_message(&message), Some(Verdict::TooOld(Some(start))));
        }
    }
}
