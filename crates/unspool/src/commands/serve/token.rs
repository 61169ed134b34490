//! The secret that requests must have.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hyper::StatusCode;
use hyper::header::{
    AUTHORIZATION, COOKIE, HeaderName, HeaderValue, LOCATION, SET_COOKIE, WWW_AUTHENTICATE,
};
use subtle::ConstantTimeEq;

use crate::output::http::{self, Request, Response};

const LENGTHS: std::ops::RangeInclusive<usize> = 16..=1024;
const COOKIE_NAME: &str = "unspool_token=";

pub(super) struct Token(String);

impl Token {
    /// The token in `file`, or without one in the variable `UNSPOOL_TOKEN`.
    pub(super) fn find(file: Option<&Path>) -> Result<Option<Self>> {
        let text = match (file, std::env::var("UNSPOOL_TOKEN")) {
            (Some(path), _) => File::open(path)
                .and_then(|file| io::read_to_string(file.take(4096)))
                .with_context(|| format!("cannot read the token in {}", path.display()))?,
            (None, Ok(text)) => text,
            (None, Err(_)) => return Ok(None),
        };
        let text = text.trim_start_matches('\u{feff}').trim();
        let is_plain = text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte));
        ensure!(
            is_plain && LENGTHS.contains(&text.len()),
            "a token has from 16 to 1,024 letters, digits or any of -._~+/=; \
             `openssl rand -hex 16` makes one"
        );
        Ok(Some(Self(text.into())))
    }

    /// Answers a request that lacks the token, or a browser's first, which trades the token in its
    /// URL for a cookie.
    pub(super) fn intercept(&self, request: &Request) -> Option<Response> {
        let is_in_url = self.is_in_url(request);
        if is_in_url && request.uri.path() == "/" {
            return Some(self.trade_for_cookie(request));
        }
        if is_in_url || self.is_bearer(request) || self.is_in_cookie(request) {
            return None;
        }
        let mut response = http::text(
            StatusCode::UNAUTHORIZED,
            "add ?token=TOKEN, or send the header Authorization: Bearer TOKEN",
        );
        response
            .headers_mut()
            .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        Some(response)
    }

    /// It takes the same time wherever they differ, so that timing does not give the token away.
    fn equals(&self, given: &str) -> bool {
        given.as_bytes().ct_eq(self.0.as_bytes()).into()
    }

    fn is_in_url(&self, request: &Request) -> bool {
        // A `+` that was pasted into a URL as it is decodes as a space.
        parameters(request)
            .any(|(name, value)| name == "token" && self.equals(&value.replace(' ', "+")))
    }

    fn is_bearer(&self, request: &Request) -> bool {
        header_values(request, AUTHORIZATION)
            .filter_map(|value| value.split_once(' '))
            .any(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && self.equals(token))
    }

    fn is_in_cookie(&self, request: &Request) -> bool {
        header_values(request, COOKIE)
            .flat_map(|cookies| cookies.split(';'))
            .filter_map(|cookie| cookie.trim().strip_prefix(COOKIE_NAME))
            .any(|token| self.equals(token))
    }

    /// Sets the cookie, and redirects to the same page without the token in its URL.
    fn trade_for_cookie(&self, request: &Request) -> Response {
        let rest = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters(request).filter(|(name, _)| name != "token"))
            .finish();
        let cookie = format!("{COOKIE_NAME}{}; HttpOnly; SameSite=Lax", self.0);
        let mut response = http::text(StatusCode::SEE_OTHER, "");
        for (name, text) in [(LOCATION, format!("./?{rest}")), (SET_COOKIE, cookie)] {
            if let Ok(value) = HeaderValue::try_from(text) {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }
}

fn parameters(request: &Request) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
}

fn header_values(request: &Request, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = request.headers.get_all(name).into_iter();
    values.filter_map(|value| value.to_str().ok())
}
