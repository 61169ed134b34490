//! URLs as users write them, with a name and password before the host.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::Uri;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;

/// An `http` or `https` URL, with its password set apart so that the rest can be shown.
pub struct Url {
    /// Without `USER:PASSWORD@`.
    pub uri: Uri,
    /// For the `Authorization` header, if the URL had a user.
    pub authorization: Option<HeaderValue>,
}

impl Url {
    /// `None` if it has another scheme, no host, or a port that is not a number.
    pub fn parse(text: &str) -> Option<Self> {
        let given: Uri = text.parse().ok()?;
        let scheme = given
            .scheme_str()
            .filter(|scheme| ["http", "https"].contains(scheme))?;
        let authority = given.authority()?.as_str();
        let (user, address) = match authority.rsplit_once('@') {
            Some((user, address)) => (Some(user), address),
            None => (None, authority),
        };
        let host = given.host().filter(|host| !host.is_empty())?;
        let has_port = address != host;
        if has_port && given.port().is_none() {
            return None;
        }
        let path = given.path_and_query().map_or("/", |path| path.as_str());
        let uri = Uri::builder()
            .scheme(scheme)
            .authority(address)
            .path_and_query(path)
            .build()
            .ok()?;
        Some(Self {
            uri,
            authorization: user.and_then(basic_authorization),
        })
    }
}

/// The header for `USER` or `USER:PASSWORD`. RFC 7617 wants the colon even with no password.
fn basic_authorization(user: &str) -> Option<HeaderValue> {
    let mut credentials: Vec<u8> = percent_decode_str(user).collect();
    if !user.contains(':') {
        credentials.push(b':');
    }
    secret(&format!("Basic {}", BASE64_STANDARD.encode(credentials)))
}

/// A header's value that HTTP/2 keeps out of its compression tables. `None` if it has a control
/// character.
pub fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
