//! How long a backend asks us to wait before the next try.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use hyper::header::{HeaderMap, RETRY_AFTER};
use jiff::civil::DateTime;
use jiff::tz::Offset;
use prost::Message;

use crate::grpc::{Any, Delay, RetryInfo, Status};

/// HTTP's way to ask for a pause. The header is a number of seconds or a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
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
    Some(Offset::UTC.to_timestamp(time).ok()?.into())
}

/// gRPC's way to ask for a pause, in the trailer `grpc-status-details-bin`.
pub(crate) fn retry_info(details: &str) -> Option<Duration> {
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
}
