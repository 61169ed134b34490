//! The secret that requests must have.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, COOKIE, HeaderValue, LOCATION, SET_COOKIE, WWW_AUTHENTICATE};
use subtle::ConstantTimeEq;

use crate::http::{self, Request, Response};

const LENGTHS: std::ops::RangeInclusive<usize> = 16..=1024;
const COOKIE_NAME: &str = "unspool_token=";

pub(super) struct Token(String);

impl Token {
    pub(super) fn find(file: Option<&Path>) -> Result<Option<Self>> {
        let read = |path: &Path| {
            let text = File::open(path).and_then(|file| std::io::read_to_string(file.take(4096)));
            text.with_context(|| format!("cannot read the token in {}", path.display()))
        };
        let Some(text) = file
            .map(read)
            .transpose()?
            .or(std::env::var("UNSPOOL_TOKEN").ok())
        else {
            return Ok(None);
        };
        let text = text.trim_start_matches('\u{feff}').trim();
        let is_plain = text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte));
        ensure!(
            is_plain && LENGTHS.contains(&text.len()),
            "a token has from 16 to 1,024 letters, digits or any of -._~+/=; `openssl rand -hex 16` makes one"
        );
        Ok(Some(Self(text.into())))
    }

    /// Answers a request that lacks the token, or a browser's first, which trades the token in its
    /// URL for a cookie.
    pub(super) fn intercept(&self, request: &Request) -> Option<Response> {
        let is_right = |given: &str| bool::from(given.as_bytes().ct_eq(self.0.as_bytes()));
        let values = |name| {
            request
                .headers
                .get_all(name)
                .into_iter()
                .filter_map(|value| value.to_str().ok())
        };
        let bearers = values(AUTHORIZATION).filter_map(|value| {
            value
                .split_once(' ')
                .filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"))
        });
        let cookies = values(COOKIE)
            .flat_map(|all| all.split(';'))
            .filter_map(|cookie| cookie.trim().strip_prefix(COOKIE_NAME));
        let parameters =
            || form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let is_in_url =
            parameters().any(|(name, value)| name == "token" && is_right(&value.replace(' ', "+")));
        if is_in_url && request.uri.path() == "/" {
            let rest = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(parameters().filter(|(name, _)| name != "token"))
                .finish();
            let mut response = http::text(StatusCode::SEE_OTHER, "");
            for (name, value) in [
                (LOCATION, format!("./?{rest}")),
                (
                    SET_COOKIE,
                    format!("{COOKIE_NAME}{}; HttpOnly; SameSite=Lax", self.0),
                ),
            ] {
                response
                    .headers_mut()
                    .extend(HeaderValue::try_from(value).ok().map(|value| (name, value)));
            }
            return Some(response);
        }
        if is_in_url || bearers.map(|(_, token)| token).chain(cookies).any(is_right) {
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
}
