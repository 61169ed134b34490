//! The parameters in a request's URL, and how a request fails.

use std::fmt::Display;

use hyper::StatusCode;
use unspool_profile::Measure;
use unspool_store::{Query, parse_range};

use crate::output::http::Request;

const PARAMETERS: [&str; 10] = [
    "since",
    "until",
    "where",
    "sample_type",
    "base_since",
    "base_until",
    "base_where",
    "by",
    "steps",
    "limit",
];
/// These are taken too, but not advertised. `seconds` is `go tool pprof`'s way to say `since`.
const UNLISTED_PARAMETERS: [&str; 2] = ["token", "seconds"];

/// Why a request gets no answer but an error.
pub(super) struct Failure {
    pub(super) status: StatusCode,
    /// What to tell the client.
    pub(super) cause: String,
}

pub(super) type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub(super) fn new(status: StatusCode, cause: impl Display) -> Self {
        Self {
            status,
            cause: cause.to_string(),
        }
    }

    pub(super) fn bad_request(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }
}

impl From<unspool_store::Error> for Failure {
    fn from(error: unspool_store::Error) -> Self {
        let status = match error {
            unspool_store::Error::UnknownLabel { .. }
            | unspool_store::Error::UnknownMeasure { .. } => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format_args!("cannot query the store: {error}"))
    }
}

/// Names and values, in the order of the URL.
pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub(super) fn of(request: &Request) -> Result<Self> {
        let query = request.uri.query().unwrap_or_default();
        let all: Vec<_> = form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .collect();
        for (name, _) in &all {
            let name = name.as_str();
            if !PARAMETERS.contains(&name) && !UNLISTED_PARAMETERS.contains(&name) {
                return Err(Failure::bad_request(format_args!(
                    "there is no parameter called {name}; use {}",
                    PARAMETERS.join(", ")
                )));
            }
        }
        Ok(Self(all))
    }

    /// The values of one parameter. An empty value counts as none, as from a blank field of a form.
    fn all(&self, wanted: &str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(name, value)| name == wanted && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }

    pub(super) fn last(&self, name: &str) -> Option<&str> {
        self.all(name).last()
    }

    /// A number from 1 to `most`, or `usual` if it is not given.
    pub(super) fn number(&self, name: &str, usual: u32, most: u32) -> Result<u32> {
        let Some(text) = self.last(name) else {
            return Ok(usual);
        };
        match text.parse() {
            Ok(number) if (1..=most).contains(&number) => Ok(number),
            _ => Err(Failure::bad_request(format_args!(
                "{name} must be from 1 to {most}"
            ))),
        }
    }

    /// The most entries that a list may have.
    pub(super) fn limit(&self) -> Result<usize> {
        Ok(self.number("limit", 100, u32::MAX)? as usize)
    }

    /// The range and the labels that are asked for.
    pub(super) fn query(&self) -> Result<Query> {
        let seconds_ago = self.last("seconds").map(|count| format!("{count}s"));
        let since = self.last("since").or(seconds_ago.as_deref());
        parse_query(since, self.last("until"), self.all("where"), self.measure())
    }

    /// Those that they are to be compared with.
    pub(super) fn base_query(&self) -> Result<Query> {
        parse_query(
            self.last("base_since"),
            self.last("base_until"),
            self.all("base_where"),
            self.measure(),
        )
    }

    fn measure(&self) -> Measure {
        self.last("sample_type")
            .map_or_else(Measure::samples, Measure::named)
    }
}

fn parse_query<'a>(
    since: Option<&str>,
    until: Option<&str>,
    filters: impl Iterator<Item = &'a str>,
    measure: Measure,
) -> Result<Query> {
    let range = parse_range(since, until).map_err(Failure::bad_request)?;
    let mut matchers = Vec::new();
    for text in filters {
        let matcher = text.parse().map_err(|cause| {
            Failure::bad_request(format_args!("cannot read the filter {text}: {cause}"))
        })?;
        matchers.push(matcher);
    }
    Ok(Query {
        since: range.since,
        until: range.until,
        matchers,
        measure,
    })
}
