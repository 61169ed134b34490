//! Where to send, and with what, from flags and OpenTelemetry's variables.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::Uri;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

const SCHEMES: &str = "otlp+http://, otlp+grpc://, pyroscope+http:// or parca+grpc://, each also with s for TLS";
const OTLP_PATH: &str = "/v1development/profiles";

/// A protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// OTLP over HTTP.
    OtlpHttp,
    /// OTLP over gRPC.
    OtlpGrpc,
    /// Pyroscope's push API.
    Pyroscope,
    /// Parca's `WriteRaw`, and its upload of debug information.
    Parca,
}

/// What the user gave.
#[derive(Default)]
pub struct Flags {
    /// Such as `otlp+grpc://localhost:4317`; or `otlp`, for the one that OpenTelemetry's variables give.
    pub url: String,
    /// Holds a bearer token.
    pub token_file: Option<PathBuf>,
    /// For `X-Scope-OrgID`.
    pub tenant: Option<String>,
    /// Each is `NAME=VALUE`.
    pub headers: Vec<String>,
    /// Holds the certificates to trust in place of the system's.
    pub authority: Option<PathBuf>,
    /// For one request.
    pub timeout: Option<Duration>,
}

/// Flags and variables that have been checked. It shows itself without its secrets.
pub struct Settings {
    /// The protocol.
    pub backend: Backend,
    /// `http://host:port`, and a path that follows it or precedes the protocol's own.
    pub(crate) origin: String,
    pub(crate) path: String,
    headers: HeaderMap,
    token_file: Option<PathBuf>,
    pub(crate) authority: Option<PathBuf>,
    /// Our certificate and its key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
    pub(crate) timeout: Duration,
    pub(crate) compresses: bool,
    /// For every OTLP resource.
    pub(crate) resource: Vec<(String, String)>,
}

impl Settings {
    /// `variable` reads the environment. The error quotes no secret.
    pub fn new(flags: &Flags, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let is_otlp = flags.url.starts_with("otlp");
        let variable = |name: &str| variable(name).filter(|value| is_otlp && !value.trim().is_empty());
        let own = |name| variable(&format!("OTEL_EXPORTER_OTLP_PROFILES_{name}"));
        let otlp = |name| own(name).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")));
        let is_bare = flags.url == "otlp";
        let url =
            if is_bare { url_from(otlp("PROTOCOL"), otlp("ENDPOINT"), otlp("INSECURE"))? } else { flags.url.clone() };
        let (backend, uri) = parse_url(&url)?;
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let (user, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        let path = match (backend, uri.path().trim_end_matches('/')) {
            (Backend::OtlpHttp, _) if is_bare && own("ENDPOINT").is_some() => uri.path().into(),
            (Backend::OtlpHttp, path) if !path.ends_with("/profiles") => format!("{path}{OTLP_PATH}"),
            (_, path) => path.into(),
        };

        let basic =
            user.map(|user| format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(user)))));
        let mut given = pairs(otlp("HEADERS"), "OTEL_EXPORTER_OTLP_HEADERS")?;
        given.extend(basic.map(|value| ("authorization".into(), value)));
        given.extend(flags.tenant.clone().map(|tenant| ("x-scope-orgid".into(), tenant)));
        for header in &flags.headers {
            let (name, value) = header.split_once(['=', ':']).ok_or("write a header like NAME=VALUE")?;
            given.push((name.into(), value.into()));
        }
        let milliseconds =
            |text: String| text.trim().parse().ok().filter(|&count| count > 0).map(Duration::from_millis);
        let timeout = otlp("TIMEOUT")
            .map(|text| milliseconds(text).ok_or("OTEL_EXPORTER_OTLP_TIMEOUT must be in milliseconds"))
            .transpose()?;
        let mut resource = pairs(variable("OTEL_RESOURCE_ATTRIBUTES"), "OTEL_RESOURCE_ATTRIBUTES")?;
        resource.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name)));
        let settings = Self {
            backend,
            origin: format!("{}://{host}", uri.scheme_str().unwrap_or_default()),
            path,
            headers: headers(given)?,
            token_file: flags.token_file.clone(),
            authority: flags.authority.clone().or(otlp("CERTIFICATE").map(Into::into)),
            identity: match (otlp("CLIENT_CERTIFICATE"), otlp("CLIENT_KEY")) {
                (None, None) => None,
                (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
                _ => {
                    return Err(
                        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together".into()
                    );
                }
            },
            timeout: flags.timeout.or(timeout).unwrap_or(Duration::from_secs(10)),
            compresses: match otlp("COMPRESSION").as_deref() {
                None | Some("gzip") => is_otlp,
                Some("none") => false,
                Some(_) => return Err("OTEL_EXPORTER_OTLP_COMPRESSION must be gzip or none".into()),
            },
            resource,
        };
        if flags.authority.is_some() && !settings.origin.starts_with("https") {
            return Err("an authority is given, but the URL has no TLS; end its scheme in s".into());
        }
        settings.headers().map(|_| settings)
    }

    /// The token is read each time, so that it can be replaced.
    pub(crate) fn headers(&self) -> Result<HeaderMap, String> {
        let mut headers = self.headers.clone();
        if let Some(path) = &self.token_file {
            let token =
                read_token(path).map_err(|cause| format!("cannot read the token in {}: {cause}", path.display()))?;
            headers.insert(AUTHORIZATION, token);
        }
        Ok(headers)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.backend {
            Backend::OtlpHttp => "otlp+http",
            Backend::OtlpGrpc => "otlp+grpc",
            Backend::Pyroscope => "pyroscope+http",
            Backend::Parca => "parca+grpc",
        };
        write!(out, "{name}{}", &self.origin["http".len()..])
    }
}

fn url_from(protocol: Option<String>, endpoint: Option<String>, insecure: Option<String>) -> Result<String, String> {
    let (name, usual) = match protocol.as_deref() {
        None | Some("http/protobuf") => ("otlp+http", "http://localhost:4318"),
        Some("grpc") => ("otlp+grpc", "http://localhost:4317"),
        Some(_) => return Err("OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf".into()),
    };
    let endpoint = endpoint.unwrap_or(usual.into());
    let is_insecure = insecure.is_some_and(|text| text.eq_ignore_ascii_case("true"));
    Ok(match endpoint.trim().split_once("://") {
        Some(("http", rest)) => format!("{name}://{rest}"),
        Some(("https", rest)) => format!("{name}s://{rest}"),
        Some(_) => return Err("OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://".into()),
        None => format!("{name}{}://{}", if is_insecure { "" } else { "s" }, endpoint.trim()),
    })
}

fn parse_url(url: &str) -> Result<(Backend, Uri), String> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (plain, transport) = scheme.strip_suffix('s').map_or((scheme, "http"), |plain| (plain, "https"));
    let backend = match plain {
        "otlp+http" => Backend::OtlpHttp,
        "otlp+grpc" => Backend::OtlpGrpc,
        "pyroscope+http" => Backend::Pyroscope,
        "parca+grpc" => Backend::Parca,
        _ => return Err(format!("the URL must start with {SCHEMES}")),
    };
    let has_place = |uri: &Uri| {
        let place = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        uri.host().is_some_and(|host| !host.is_empty() && (place == Some(host) || uri.port().is_some()))
    };
    let uri =
        format!("{transport}://{rest}").parse().ok().filter(has_place).ok_or("the URL must go on like host:4317")?;
    Ok((backend, Some(uri).filter(|uri: &Uri| uri.query().is_none()).ok_or("the URL can have a path, but no query")?))
}

/// A list as OpenTelemetry writes it: `name=value,…`, with `%` escapes.
fn pairs(list: Option<String>, variable: &str) -> Result<Vec<(String, String)>, String> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let items = list.iter().flat_map(|list| list.split(',')).filter(|item| !item.trim().is_empty());
    let pairs: Option<_> =
        items.map(|item| item.split_once('=').map(|(name, value)| (decode(name), decode(value)))).collect();
    pairs.ok_or_else(|| format!("{variable} must be like name=value,name=value"))
}

/// Of two with one name, the later holds.
fn headers(given: Vec<(String, String)>) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let name =
            HeaderName::try_from(name.trim()).map_err(|_| "a header's name has a character that it cannot have")?;
        if name.as_str().starts_with("content-")
            || name.as_str().starts_with("grpc-")
            || ["te", "transfer-encoding"].contains(&name.as_str())
        {
            return Err(format!("the header {name} is the protocol's own"));
        }
        let value =
            secret(value.trim()).ok_or_else(|| format!("the value of the header {name} has a control character"))?;
        headers.insert(name, value);
    }
    Ok(headers)
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn read_token(path: &Path) -> Result<HeaderValue, String> {
    const LONGEST: u64 = 64 << 10;
    let read = |file: File| std::io::read_to_string(file.take(LONGEST + 1));
    let text = unspool_elf::Source::open_regular(path).and_then(read).map_err(|error| error.to_string())?;
    let token = Some(text.trim_start_matches('\u{feff}').trim())
        .filter(|token| !token.is_empty() && text.len() as u64 <= LONGEST);
    token.and_then(|token| secret(&format!("Bearer {token}"))).ok_or("it must be one line, of up to 64 KiB".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(url: &str, variables: &[(&str, &str)]) -> Result<Settings, String> {
        let variable =
            |name: &str| variables.iter().find(|each| name.strip_prefix("OTEL_EXPORTER_OTLP_") == Some(each.0));
        Settings::new(&Flags { url: url.into(), ..Flags::default() }, |name| variable(name).map(|each| each.1.into()))
    }

    #[test]
    fn an_endpoint_is_found_as_opentelemetrys_specification_says() {
        let base = ("ENDPOINT", "https://a.invalid/b/");
        for (url, variables, expected) in [
            ("otlp", &[][..], "otlp+http://localhost:4318 /v1development/profiles"),
            ("otlp", &[base], "otlp+https://a.invalid /b/v1development/profiles"),
            ("otlp", &[base, ("PROFILES_ENDPOINT", "http://c.invalid:1/d")], "otlp+http://c.invalid:1 /d"),
            ("otlp", &[("PROTOCOL", "grpc"), ("ENDPOINT", "a.invalid:4317")], "otlp+grpcs://a.invalid:4317 "),
            (
                "otlp",
                &[("PROTOCOL", "grpc"), ("ENDPOINT", "a.invalid:1"), ("INSECURE", "true")],
                "otlp+grpc://a.invalid:1 ",
            ),
            ("otlp+grpc://[::1]:5", &[base], "otlp+grpc://[::1]:5 "),
            ("pyroscope+https://me:secret@a.invalid/x", &[base], "pyroscope+https://a.invalid /x"),
        ] {
            let found = settings(url, variables).unwrap();
            assert_eq!(format!("{found} {}", found.path), expected);
        }
    }

    #[test]
    fn opentelemetrys_headers_go_to_no_other_backend() {
        let variables = [("HEADERS", "api-key=a%20b, other=c=d")];
        let headers = settings("otlp", &variables).unwrap().headers;
        assert_eq!([&headers["api-key"], &headers["other"]], ["a b", "c=d"]);
        assert!(settings("parca+grpc://a.invalid", &variables).unwrap().headers.is_empty());
    }

    #[test]
    fn a_mistake_is_named_without_its_secret() {
        for (url, variables, words) in [
            ("https://me:secret@a.invalid", &[][..], "must start with otlp+http://"),
            ("otlp+http://me:secret@a.invalid:port", &[], "host:4317"),
            ("otlp+http://a.invalid?key=secret", &[], "no query"),
            ("otlp", &[("HEADERS", "secret")], "name=value"),
            ("otlp", &[("HEADERS", "key=secret%0d%0aother: x")], "control character"),
            ("otlp", &[("PROTOCOL", "http/json")], "grpc or http/protobuf"),
        ] {
            let error = settings(url, variables).err().unwrap();
            assert!(error.contains(words) && !error.contains("secret"), "{error}");
        }
    }
}
