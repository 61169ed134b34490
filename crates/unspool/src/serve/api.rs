//! The routes of `unspool serve`.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use hyper::StatusCode;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue};
use serde_json::{Value, json};
use unspool_profile::{Comparison, Format, Normalization, Profile};
use unspool_store::{Query, Reader, parse_range};
use unspool_symbols::Options;

use crate::http::{self, Request, Response};
use crate::{privacy, sources};

macro_rules! page {
    ($($name:literal),*) => { concat!($(include_str!(concat!("../../../profile/viewer/", $name))),*) };
}

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const JSON: &str = "application/json";
const FILES: [(&str, &str, &str); 4] = [
    ("/", HTML, page!("store/page.html")),
    (
        "/page.css",
        "text/css; charset=utf-8",
        page!("theme.css", "store/page.css"),
    ),
    ("/page.mjs", SCRIPT, page!("store/page.mjs")),
    ("/chart.mjs", SCRIPT, page!("store/chart.mjs")),
];
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";

/// `seconds` is `go tool pprof`'s way to say `since`.
const PARAMETERS: [&str; 11] = [
    "since",
    "until",
    "where",
    "base_since",
    "base_until",
    "base_where",
    "by",
    "steps",
    "limit",
    "token",
    "seconds",
];

pub(super) enum Source {
    Store(PathBuf, Options),
    File {
        /// With source text from this disk, for the page at `/`.
        shown: Box<Profile>,
        /// Safe to send on, for every other route.
        download: Box<Profile>,
    },
}

/// A status, and what to tell the client.
struct Failure(StatusCode, String);

type Result<T> = std::result::Result<T, Failure>;

fn refused(cause: impl ToString) -> Failure {
    Failure(StatusCode::BAD_REQUEST, cause.to_string())
}

impl From<unspool_store::Error> for Failure {
    fn from(error: unspool_store::Error) -> Self {
        let is_theirs = matches!(error, unspool_store::Error::UnknownLabel(..));
        Self(
            if is_theirs {
                StatusCode::BAD_REQUEST
            } else {
                StatusCode::INTERNAL_SERVER_ERROR
            },
            format!("cannot query the store: {error}"),
        )
    }
}

struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn of(request: &Request) -> Result<Self> {
        let all: Vec<_> =
            form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
        match all
            .iter()
            .find(|(name, _)| !PARAMETERS.contains(&&name[..]))
        {
            Some((name, _)) => Err(refused(format_args!(
                "there is no parameter called {name}; use {}",
                PARAMETERS[..9].join(", ")
            ))),
            None => Ok(Self(all)),
        }
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |pair| pair.0 == name && !pair.1.is_empty())
            .map(|pair| &pair.1[..])
    }

    fn number(&self, name: &str, usual: u32, most: u32) -> Result<u32> {
        let number = self
            .all(name)
            .last()
            .map_or(Some(usual), |text| text.parse().ok());
        number
            .filter(|number| (1..=most).contains(number))
            .ok_or_else(|| refused(format_args!("{name} must be from 1 to {most}")))
    }

    fn query(&self, prefix: &str) -> Result<Query> {
        let names = ["since", "until", "where"].map(|name| format!("{prefix}{name}"));
        let last = self
            .all("seconds")
            .last()
            .filter(|_| prefix.is_empty())
            .map(|count| format!("{count}s"));
        let since = self.all(&names[0]).last().or(last.as_deref());
        let [since, until] = parse_range(since, self.all(&names[1]).last()).map_err(refused)?;
        let matcher = |text: &str| {
            text.parse()
                .map_err(|cause| refused(format_args!("cannot read the filter {text}: {cause}")))
        };
        Ok(Query {
            since,
            until,
            matchers: self.all(&names[2]).map(matcher).collect::<Result<_>>()?,
        })
    }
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
        let path = request.uri.path();
        if let (Self::Store(..), Some(&(_, kind, text))) =
            (self, FILES.iter().find(|file| file.0 == path))
        {
            let mut response = http::reply(kind, text.into());
            response
                .headers_mut()
                .insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
            return response;
        }
        let answered = Parameters::of(request).and_then(|given| self.route(path, &given));
        answered.unwrap_or_else(|Failure(status, cause)| {
            let mut response = http::text(status, cause);
            // With this, `go tool pprof` shows the text.
            response
                .headers_mut()
                .insert("x-go-pprof", HeaderValue::from_static("1"));
            response
        })
    }

    fn route(&self, path: &str, given: &Parameters) -> Result<Response> {
        let format = |stem| {
            Format::from_path(Path::new(path))
                .ok()
                .filter(|_| path.starts_with(stem))
        };
        let json = match (path, self, format("/profile."), format("/diff.")) {
            ("/", Self::File { shown, .. }, ..) => {
                refuse_filters(&given.query("")?)?;
                return write(Format::Html, shown);
            }
            ("/pprof", ..) => return write(Format::Pprof, &*self.profile(given, "")?),
            (_, _, Some(format), _) => return write(format, &*self.profile(given, "")?),
            (_, Self::Store(..), _, Some(format)) if format.can_compare() => {
                return write(format, &self.comparison(given)?.profile);
            }
            ("/api/functions", ..) => functions(
                &*self.profile(given, "")?,
                given.number("limit", 100, u32::MAX)?,
            ),
            ("/api/diff", Self::Store(..), ..) => changes(
                &self.comparison(given)?,
                given.number("limit", 100, u32::MAX)?,
            ),
            ("/api/span", Self::Store(folder, _), ..) => {
                let span = Reader::open(folder)?
                    .span()?
                    .map(|span| [span.start, span.end].map(seconds));
                json!({ "start": span.map(|span| span[0]), "end": span.map(|span| span[1]) })
            }
            ("/api/labels", Self::Store(folder, _), ..) => labels(&Reader::open(folder)?, given)?,
            ("/api/series", Self::Store(folder, _), ..) => series(&Reader::open(folder)?, given)?,
            _ => {
                return Err(Failure(
                    StatusCode::NOT_FOUND,
                    "there is nothing here; the page is at /".into(),
                ));
            }
        };
        Ok(http::reply(JSON, json.to_string().into()))
    }

    fn profile(&self, given: &Parameters, prefix: &str) -> Result<Cow<'_, Profile>> {
        match (self, given.query(prefix)?) {
            (Self::Store(folder, naming), query) => Ok(Cow::Owned(
                crate::query::profile(&Reader::open(folder)?, &query, naming)?.0,
            )),
            (Self::File { download, .. }, query) => {
                refuse_filters(&query)?;
                Ok(Cow::Borrowed(download))
            }
        }
    }

    fn comparison(&self, given: &Parameters) -> Result<Comparison> {
        let (base, profile) = (self.profile(given, "base_")?, self.profile(given, "")?);
        match [("base", &base), ("range", &profile)]
            .iter()
            .find(|(_, side)| side.samples.is_empty())
        {
            Some((name, _)) => Err(refused(format_args!(
                "the {name} has no samples to compare"
            ))),
            None => Comparison::new(&base, &profile, Normalization::Duration).map_err(refused),
        }
    }
}

fn refuse_filters(query: &Query) -> Result<()> {
    if query.since.is_some() || query.until.is_some() || !query.matchers.is_empty() {
        return Err(refused(
            "times and labels are for a store, and this is one profile",
        ));
    }
    Ok(())
}

fn write(format: Format, profile: &Profile) -> Result<Response> {
    let mut body = Vec::new();
    format
        .write(profile, &mut body)
        .map_err(|error| Failure(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let kind = match format {
        Format::Html => HTML,
        Format::Svg => "image/svg+xml",
        Format::Folded => "text/plain; charset=utf-8",
        _ if body.starts_with(b"{") => JSON,
        _ => "application/octet-stream",
    };
    Ok(http::reply(kind, body))
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs_f64()
}

fn functions(profile: &Profile, limit: u32) -> Value {
    let rows = profile.hottest(limit as usize).into_iter().map(|hot| {
        let (file, line) = hot.line.unzip();
        json!({ "name": hot.name, "kernel": hot.kernel, "self": hot.self_count, "total": hot.total_count, "file": file, "line": line })
    });
    json!({
        "total": profile.total(),
        "lost": profile.lost,
        "seconds": profile.duration.as_secs_f64(),
        "period_seconds": profile.period.as_secs_f64(),
        "functions": Value::from_iter(rows),
    })
}

fn changes(comparison: &Comparison, limit: u32) -> Value {
    let mut rows = Vec::from_iter(
        comparison
            .changes
            .iter()
            .filter(|each| each.before + each.after > 0.0),
    );
    rows.sort_by(|a, b| b.growth().abs().total_cmp(&a.growth().abs()));
    let rows = rows.into_iter().take(limit as usize);
    let rows = rows
        .map(|each| json!({ "name": each.name, "kernel": each.kernel, "before": each.before, "after": each.after }));
    json!({ "before": comparison.earlier_total, "after": comparison.profile.total(), "functions": Value::from_iter(rows) })
}

fn labels(store: &Reader, given: &Parameters) -> Result<Value> {
    let limit = given.number("limit", 100, u32::MAX)? as usize;
    let values = |values: Vec<(String, f64)>| {
        Value::from_iter(
            values
                .into_iter()
                .take(limit)
                .map(|(value, seconds)| json!({ "value": value, "seconds": seconds })),
        )
    };
    Ok(store
        .labels(&given.query("")?)?
        .into_iter()
        .map(|(name, all)| (name, values(all)))
        .collect())
}

fn series(store: &Reader, given: &Parameters) -> Result<Value> {
    let (by, steps) = (
        given.all("by").last().unwrap_or("executable"),
        given.number("steps", 360, 10_000)?,
    );
    let series = store.series(
        &given.query("")?,
        by,
        steps,
        given.number("limit", 8, 100)? as usize,
    )?;
    let values = series
        .values
        .iter()
        .map(|(value, seconds)| json!({ "value": value, "seconds": seconds }));
    Ok(json!({
        "start": seconds(series.start),
        "step": series.step.as_secs_f64(),
        "covered": series.covered,
        "values": Value::from_iter(values),
    }))
}
