//! Where a server is, from its entry in `DEBUGINFOD_URLS`, and the headers that it is sent.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use unspool_elf::Source;
use unspool_http::Url;

use crate::notes::Notes;

const MAX_HEADERS_BYTES: u64 = 64 << 10;

pub(super) struct Server {
    /// For notes. It has no password.
    pub(super) label: String,
    pub(super) place: Place,
    pub(super) has_failed: AtomicBool,
}

pub(super) enum Place {
    /// `base` has no password, and no slash at its end.
    Web {
        base: String,
        authorization: Option<HeaderValue>,
    },
    /// It holds `buildid/ID/debuginfo`, as a server would.
    Folder(PathBuf),
    Malformed,
}

impl Server {
    pub(super) fn new(url: &str) -> Self {
        // elfutils hands its URLs to curl, for which no scheme means http.
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let scheme = scheme.to_ascii_lowercase();
        let place;
        let shown;
        if scheme == "file" {
            place = folder(rest);
            shown = rest;
        } else {
            place = web(&format!("{scheme}://{rest}"));
            // A password comes before an `@`.
            shown = rest.rsplit('@').next().unwrap_or_default();
        }
        Self {
            label: format!(
                "debuginfod server {scheme}://{}",
                shown.trim_end_matches('/')
            ),
            place,
            has_failed: AtomicBool::default(),
        }
    }
}

fn web(url: &str) -> Place {
    match Url::parse(url) {
        Some(Url { uri, authorization }) => Place::Web {
            base: uri.to_string().trim_end_matches('/').into(),
            authorization,
        },
        None => Place::Malformed,
    }
}

/// `rest` is what follows `file://`.
fn folder(rest: &str) -> Place {
    let path = rest.strip_prefix("localhost").unwrap_or(rest);
    if !path.starts_with('/') {
        return Place::Malformed;
    }
    Place::Folder(OsString::from_vec(percent_decode_str(path).collect()).into())
}

/// The lines of `DEBUGINFOD_HEADERS_FILE`. A note never quotes one, since it may hold a token.
pub(super) fn read_headers(path: &Path, notes: &Notes) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let subject = format!("DEBUGINFOD_HEADERS_FILE {}", path.display());
    let read = Source::open_regular(path)
        .and_then(|file| io::read_to_string(file.take(MAX_HEADERS_BYTES + 1)));
    let text = match read {
        Ok(text) if text.len() as u64 <= MAX_HEADERS_BYTES => text,
        Ok(_) => {
            notes.add(subject, "it is over 64 KiB, and is not used");
            return headers;
        }
        Err(error) => {
            notes.add(subject, error);
            return headers;
        }
    };
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        if let Some((name, value)) = parse_header(line) {
            headers.append(name, value);
        } else if !line.trim().is_empty() {
            notes.add(
                &subject,
                format_args!("line {number} is not like Name: value, and is skipped"),
            );
        }
    }
    headers
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((
        name.trim().parse().ok()?,
        unspool_http::secret(value.trim())?,
    ))
}
