//! What `unspool serve` answers at each path.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use hyper::StatusCode;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue};
use serde_json::Value;
use unspool_agent::query_profile;
use unspool_profile::{Comparison, Format, Measure, Normalization, Profile};
use unspool_store::{Query, Reader};
use unspool_symbols::Options;

use super::json;
use super::parameters::{Failure, Parameters, Result};
use crate::output::http::{self, Request, Response};
use crate::output::{privacy, sources};

/// The text of these files of the viewer, one after another.
macro_rules! viewer_files {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../../../../profile/viewer/", $name))),*)
    };
}

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const JSON: &str = "application/json";
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";

/// What is served.
pub(super) enum Source {
    Store {
        folder: PathBuf,
        naming: Options,
    },
    File {
        /// With source text from this disk, for the page at `/`.
        shown: Box<Profile>,
        /// Safe to send on, for every other route.
        download: Box<Profile>,
    },
}

impl Source {
    pub(super) fn file(mut profile: Profile) -> Self {
        let mut download = profile.clone();
        privacy::withhold(&mut download);
        sources::fill_hottest(&mut profile);
        Self::File {
            shown: profile.into(),
            download: download.into(),
        }
    }

    pub(super) fn answer(&self, request: &Request) -> Response {
        self.route(request).unwrap_or_else(|failure| {
            let mut response = http::text(failure.status, failure.cause);
            // With this header, `go tool pprof` shows the text of an error.
            response
                .headers_mut()
                .insert("x-go-pprof", HeaderValue::from_static("1"));
            response
        })
    }

    fn route(&self, request: &Request) -> Result<Response> {
        let path = request.uri.path();
        if let Self::Store { .. } = self
            && let Some(response) = part_of_store_page(path)
        {
            return Ok(response);
        }

        let given = Parameters::of(request)?;
        if let Some(format) = profile_format(path) {
            return reply_with(format, &*self.profile(&given.query()?)?);
        }
        if path == "/api/functions" {
            let profile = self.profile(&given.query()?)?;
            return Ok(reply_json(&json::functions(&profile, given.limit()?)));
        }
        match self {
            Self::Store { folder, .. } => self.route_in_store(path, folder, &given),
            Self::File { shown, .. } if path == "/" => {
                refuse_filters(&given.query()?)?;
                reply_with(Format::Html, shown)
            }
            Self::File { .. } => Err(not_found()),
        }
    }

    fn route_in_store(&self, path: &str, folder: &Path, given: &Parameters) -> Result<Response> {
        if let Some(format) = format_after("/diff.", path)
            && format.can_compare()
        {
            return reply_with(format, &self.comparison(given)?.profile);
        }
        let answer = match path {
            "/api/diff" => json::changes(&self.comparison(given)?, given.limit()?),
            "/api/span" => json::span(&Reader::open(folder)?)?,
            "/api/measures" => json::measures(&Reader::open(folder)?)?,
            "/api/labels" => json::labels(&Reader::open(folder)?, given)?,
            "/api/series" => json::series(&Reader::open(folder)?, given)?,
            _ => return Err(not_found()),
        };
        Ok(reply_json(&answer))
    }

    fn profile(&self, query: &Query) -> Result<Cow<'_, Profile>> {
        match self {
            Self::Store { folder, naming } => {
                let (profile, _notes) = query_profile(&Reader::open(folder)?, query, naming)?;
                Ok(Cow::Owned(profile))
            }
            Self::File { download, .. } => {
                refuse_filters(query)?;
                if query.measure.is_samples() {
                    return Ok(Cow::Borrowed(download));
                }
                let name = &query.measure.name;
                let mut profile = Profile::clone(download);
                let id = match name.as_str() {
                    Measure::PEAK_SPACE => profile.add_peak_measure(),
                    _ => profile.measure_named(name),
                };
                let id = id.ok_or_else(|| {
                    Failure::bad_request(format_args!(
                        "the profile has no sample type called {name}"
                    ))
                })?;
                profile.choose_measure(id);
                Ok(Cow::Owned(profile))
            }
        }
    }

    fn comparison(&self, given: &Parameters) -> Result<Comparison> {
        let base = self.profile(&given.base_query()?)?;
        let profile = self.profile(&given.query()?)?;
        if base.samples.is_empty() {
            return Err(Failure::bad_request("the base has no samples to compare"));
        }
        if profile.samples.is_empty() {
            return Err(Failure::bad_request("the range has no samples to compare"));
        }
        // A level does not grow with the length of its range.
        let normalization = if profile.measure().is_level() {
            Normalization::None
        } else {
            Normalization::Duration
        };
        Comparison::new(&base, &profile, normalization).map_err(Failure::bad_request)
    }
}

/// The fixed files of the page that shows a store.
fn part_of_store_page(path: &str) -> Option<Response> {
    let mut response = match path {
        "/" => http::reply(HTML, viewer_files!("store/page.html").into()),
        "/page.css" => http::reply(CSS, viewer_files!("theme.css", "store/page.css").into()),
        "/page.mjs" => http::reply(SCRIPT, viewer_files!("store/page.mjs").into()),
        "/chart.mjs" => http::reply(SCRIPT, viewer_files!("store/chart.mjs").into()),
        _ => return None,
    };
    response
        .headers_mut()
        .insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    Some(response)
}

/// The format that `path` asks for the profile in, if it does.
fn profile_format(path: &str) -> Option<Format> {
    if path == "/pprof" {
        return Some(Format::Pprof);
    }
    format_after("/profile.", path)
}

/// The format that the extension of `path` stands for, if it starts with `stem`.
fn format_after(stem: &str, path: &str) -> Option<Format> {
    if !path.starts_with(stem) {
        return None;
    }
    Format::from_path(Path::new(path)).ok()
}

fn not_found() -> Failure {
    Failure::new(
        StatusCode::NOT_FOUND,
        "there is nothing here; the page is at /",
    )
}

fn refuse_filters(query: &Query) -> Result<()> {
    if query.since.is_some() || query.until.is_some() || !query.matchers.is_empty() {
        return Err(Failure::bad_request(
            "times and labels are for a store, and this is one profile",
        ));
    }
    Ok(())
}

fn reply_json(answer: &Value) -> Response {
    http::reply(JSON, answer.to_string().into())
}

fn reply_with(format: Format, profile: &Profile) -> Result<Response> {
    let mut body = Vec::new();
    format
        .write(profile, &mut body)
        .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    let content_type = match format {
        Format::Html => HTML,
        Format::Svg => "image/svg+xml",
        Format::Folded => "text/plain; charset=utf-8",
        Format::Firefox => JSON,
        _ => "application/octet-stream",
    };
    Ok(http::reply(content_type, body))
}
