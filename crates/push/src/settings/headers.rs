//! The headers that the user adds to each request. They may hold secrets, so no error quotes one.

use std::io::Read;
use std::path::Path;

use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use unspool_http::secret;

use super::flags::Flags;
use super::variables::Variables;

/// The headers that never change. The URL's password wins over the variables, and the flags over
/// both.
pub(super) fn fixed(
    flags: &Flags,
    variables: &Variables,
    password: Option<HeaderValue>,
) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in variables.headers()? {
        set_header(&mut headers, &name, &value)?;
    }
    if let Some(password) = password {
        headers.insert(AUTHORIZATION, password);
    }
    if let Some(tenant) = &flags.tenant {
        set_header(&mut headers, "x-scope-orgid", tenant)?;
    }
    for header in &flags.headers {
        let (name, value) = header
            .split_once(['=', ':'])
            .ok_or("write a header like NAME=VALUE")?;
        set_header(&mut headers, name, value)?;
    }
    Ok(headers)
}

fn set_header(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), String> {
    let name = HeaderName::try_from(name.trim())
        .map_err(|_| "a header's name has a character that it cannot have")?;
    if belongs_to_the_protocol(name.as_str()) {
        return Err(format!("the header {name} is the protocol's own"));
    }
    let value = secret(value.trim())
        .ok_or_else(|| format!("the value of the header {name} has a control character"))?;
    headers.insert(name, value);
    Ok(())
}

fn belongs_to_the_protocol(name: &str) -> bool {
    name.starts_with("content-")
        || name.starts_with("grpc-")
        || name == "te"
        || name == "transfer-encoding"
}

/// The `Authorization` header for the bearer token in a file.
pub(super) fn read_token(path: &Path) -> Result<HeaderValue, String> {
    const MAX_BYTES: usize = 64 << 10;
    let text = unspool_elf::Source::open_regular(path)
        .and_then(|file| std::io::read_to_string(file.take(MAX_BYTES as u64 + 1)))
        .map_err(|error| error.to_string())?;
    // Some editors start a file with a byte order mark.
    let token = text.trim_start_matches('\u{feff}').trim();
    if !token.is_empty()
        && text.len() <= MAX_BYTES
        && let Some(value) = secret(&format!("Bearer {token}"))
    {
        return Ok(value);
    }
    Err("it must be one line, of up to 64 KiB".into())
}
