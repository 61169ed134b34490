//! What an answer means for the request that was sent. The codes are sorted as OTLP's specification
//! does; Pyroscope and Parca use them alike.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use jiff::civil::DateTime;
use jiff::tz::Offset;
use prost::Message;

/// The kind of a failure, which decides whether and when the request is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Nothing was sent.
    Unreachable,
    /// The backend is away or busy, or its answer was lost.
    Later,
    /// The backend limits how much it takes.
    Throttled,
    /// We were not let in, or the URL leads to no backend. Someone must mend that, as with a new
    /// token, which may take any time.
    Refused,
    /// An error that may be the server's or the request's.
    Doubtful,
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
        let is_page = headers
            .get(CONTENT_TYPE)?
            .as_bytes()
            .starts_with(b"text/html")
            && !body.is_empty();
        is_page.then(|| Self::new(Verdict::Refused, "the answer is a web page"))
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
        in_utc(time.parse().ok()?)
    };
    match (time_after("profile timestamp: "), time_after("ends at ")) {
        // Our clock is ahead of the server's, so the profile's time will come.
        (Some(time), Some(end)) if time >= end => Verdict::Refused,
        _ => Verdict::TooOld(time_after("starts at ")),
    }
}

fn in_utc(time: DateTime) -> Option<SystemTime> {
    Some(Offset::UTC.to_timestamp(time).ok()?.into())
}

/// The header is a number of seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    parse_http_date(text)?
        .duration_since(SystemTime::now())
        .ok()
}

/// RFC 9110, 5.6.7, has a recipient accept three forms.
fn parse_http_date(text: &str) -> Option<SystemTime> {
    const FORMS: [&str; 3] = [
        "%a, %d %b %Y %H:%M:%S GMT",
        "%A, %d-%b-%y %H:%M:%S GMT",
        "%a %b %e %H:%M:%S %Y",
    ];
    let time = FORMS
        .iter()
        .find_map(|form| DateTime::strptime(form, text).ok())?;
    in_utc(time)
}

/// gRPC's way to ask for a pause, in the trailer `grpc-status-details-bin`.
fn retry_info(details: &str) -> Option<Duration> {
    let bytes = BASE64_STANDARD_NO_PAD
        .decode(details.trim_end_matches('='))
        .ok()?;
    let status = Status::decode(&bytes[..]).ok()?;
    let is_retry_info = |detail: &&Any| detail.type_url.ends_with("google.rpc.RetryInfo");
    let detail = status.details.iter().find(is_retry_info)?;
    let info = RetryInfo::decode(&detail.value[..]).ok()?;
    let Delay { seconds, nanos } = info.retry_delay.unwrap_or_default();
    Some(Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanos.into())))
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

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    /// The seconds here are those that `date -u +%s` gives.
    #[test]
    fn each_form_of_an_http_date_is_read() {
        let expected = UNIX_EPOCH + Duration::from_secs(1_799_143_445);
        for text in [
            "Tue, 05 Jan 2027 10:04:05 GMT",
            "Tuesday, 05-Jan-27 10:04:05 GMT",
            "Tue Jan  5 10:04:05 2027",
        ] {
            assert_eq!(parse_http_date(text), Some(expected), "{text}");
        }
        for text in [
            "",
            "soon",
            "Tue, 05 Jan 2027 10:04:05 CET",
            "Tue, 32 Jan 2027 10:04:05 GMT",
        ] {
            assert_eq!(parse_http_date(text), None, "{text}");
        }
    }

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
