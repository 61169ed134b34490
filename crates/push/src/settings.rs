//! Where to send, and with what, from flags and OpenTelemetry's variables.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use unspool_http::{Config, Identity, Proxies, Trust, Url, secret};

use crate::backend::Backend;
use crate::variables::Variables;

const SCHEMES: &str =
    "otlp+http://, otlp+grpc://, pyroscope+http:// or parca+grpc://, each also with s for TLS";
const OTLP_PATH: &str = "/v1development/profiles";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// What the user gave.
#[derive(Default)]
pub struct Flags {
    /// Such as `otlp+grpc://localhost:4317`; or `otlp`, for the one that OpenTelemetry's variables
    /// give.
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
    /// Over OTLP, send the ids of processes and threads.
    pub sends_pids: bool,
}

/// Flags and variables that have been checked. It shows itself without its secrets.
pub struct Settings {
    /// The protocol.
    pub backend: Backend,
    /// `http://host:port`
    pub(crate) origin: String,
    /// For OTLP over HTTP the whole path, and otherwise what goes before the protocol's own.
    pub(crate) path: String,
    headers: HeaderMap,
    token_file: Option<PathBuf>,
    pub(crate) network: Config,
    pub(crate) timeout: Duration,
    pub(crate) compresses: bool,
    /// For every OTLP resource.
    pub(crate) resource: Vec<(String, String)>,
    pub(crate) sends_pids: bool,
    /// About the variables that were ignored.
    pub(crate) warnings: Vec<String>,
}

impl Settings {
    /// `variable` reads the environment. The error quotes no secret.
    pub fn new(flags: &Flags, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let is_otlp = flags.url.starts_with("otlp");
        // OpenTelemetry's variables may hold secrets that are meant for no other backend.
        let if_otlp = |name: &str| if is_otlp { variable(name) } else { None };
        let mut variables = Variables::new(&if_otlp);
        let is_from_variables = flags.url == "otlp";
        let (backend, url) = if is_from_variables {
            variables.endpoint()?
        } else {
            split_scheme(&flags.url)?
        };
        let Url { uri, authorization } =
            Url::parse(&url).ok_or("the URL must go on like host:4317")?;
        if uri.query().is_some() {
            return Err("the URL can have a path, but no query".into());
        }
        let scheme = uri.scheme_str().unwrap_or_default();
        if flags.authority.is_some() && scheme != "https" {
            return Err(
                "an authority is given, but the URL has no TLS; end its scheme in s".into(),
            );
        }
        let path = match (backend, uri.path().trim_end_matches('/')) {
            (Backend::OtlpHttp, _) if is_from_variables && variables.has_own_endpoint() => {
                uri.path().into()
            }
            (Backend::OtlpHttp, path) if !path.ends_with("/profiles") => {
                format!("{path}{OTLP_PATH}")
            }
            (_, path) => path.into(),
        };
        let authority = flags
            .authority
            .clone()
            .or(variables.text("CERTIFICATE").map(Into::into));
        let settings = Self {
            backend,
            origin: format!(
                "{scheme}://{}",
                uri.authority().map_or("", |place| place.as_str())
            ),
            path,
            headers: headers(flags, &variables, authorization)?,
            token_file: flags.token_file.clone(),
            network: Config {
                proxies: Proxies::from_variables(&variable),
                trust: authority.map_or(Trust::System, Trust::Only),
                identity: identity(&variables)?,
            },
            timeout: flags
                .timeout
                .or_else(|| variables.timeout())
                .unwrap_or(DEFAULT_TIMEOUT),
            compresses: variables.compresses().unwrap_or(is_otlp),
            resource: variables.resource(),
            sends_pids: flags.sends_pids && is_otlp,
            warnings: variables.warnings,
        };
        // A token that cannot be read is reported now, and not at the first request.
        settings.headers()?;
        Ok(settings)
    }

    /// The token is read each time, so that it can be replaced.
    pub(crate) fn headers(&self) -> Result<HeaderMap, String> {
        let mut headers = self.headers.clone();
        if let Some(path) = &self.token_file {
            let token = read_token(path)
                .map_err(|cause| format!("cannot read the token in {}: {cause}", path.display()))?;
            headers.insert(AUTHORIZATION, token);
        }
        Ok(headers)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // What follows `http` is `s` for TLS, and then `://host:port`.
        write!(
            out,
            "{}{}",
            self.backend.scheme(),
            &self.origin["http".len()..]
        )
    }
}

/// The protocol, and the URL with `http` or `https` in its place.
fn split_scheme(url: &str) -> Result<(Backend, String), String> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    for backend in Backend::ALL {
        match scheme.strip_prefix(backend.scheme()) {
            Some("") => return Ok((backend, format!("http://{rest}"))),
            Some("s") => return Ok((backend, format!("https://{rest}"))),
            _ => {}
        }
    }
    Err(format!("the URL must start with {SCHEMES}"))
}

fn identity(variables: &Variables) -> Result<Option<Identity>, String> {
    match (
        variables.text("CLIENT_CERTIFICATE"),
        variables.text("CLIENT_KEY"),
    ) {
        (None, None) => Ok(None),
        (Some(certificate), Some(key)) => Ok(Some(Identity {
            certificate: certificate.into(),
            key: key.into(),
        })),
        _ => Err(
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together"
                .into(),
        ),
    }
}

/// The URL's password wins over the variables, and the flags over both.
fn headers(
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
    if name.as_str().starts_with("content-")
        || name.as_str().starts_with("grpc-")
        || ["te", "transfer-encoding"].contains(&name.as_str())
    {
        return Err(format!("the header {name} is the protocol's own"));
    }
    let value = secret(value.trim())
        .ok_or_else(|| format!("the value of the header {name} has a control character"))?;
    headers.insert(name, value);
    Ok(())
}

fn read_token(path: &Path) -> Result<HeaderValue, String> {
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The names of `variables` are without `OTEL_EXPORTER_OTLP_`.
    fn settings(url: &str, variables: &[(&str, &str)]) -> Result<Settings, String> {
        let variables = BTreeMap::from_iter(variables.iter().copied());
        let flags = Flags {
            url: url.into(),
            ..Flags::default()
        };
        Settings::new(&flags, |name| {
            let value = variables.get(name.strip_prefix("OTEL_EXPORTER_OTLP_")?)?;
            Some(value.to_string())
        })
    }

    #[test]
    fn an_endpoint_is_found_as_opentelemetrys_specification_says() {
        let base = ("ENDPOINT", "https://a.invalid/b/");
        for (url, variables, expected) in [
            (
                "otlp",
                &[][..],
                "otlp+http://localhost:4318 /v1development/profiles",
            ),
            (
                "otlp",
                &[base],
                "otlp+https://a.invalid /b/v1development/profiles",
            ),
            (
                "otlp",
                &[base, ("PROFILES_ENDPOINT", "http://c.invalid:1/d")],
                "otlp+http://c.invalid:1 /d",
            ),
            (
                "otlp",
                &[("PROTOCOL", "grpc"), ("ENDPOINT", "a.invalid:4317")],
                "otlp+grpcs://a.invalid:4317 ",
            ),
            (
                "otlp",
                &[
                    ("PROTOCOL", "grpc"),
                    ("ENDPOINT", "a.invalid:1"),
                    ("INSECURE", "true"),
                ],
                "otlp+grpc://a.invalid:1 ",
            ),
            (
                "otlp",
                &[("PROTOCOL", "GRPC"), ("ENDPOINT", "dns:///a.invalid:1")],
                "otlp+grpcs://a.invalid:1 ",
            ),
            (
                "otlp",
                &[
                    ("PROFILES_ENDPOINT", "HTTP://c.invalid"),
                    ("INSECURE", "false"),
                ],
                "otlp+http://c.invalid /",
            ),
            ("otlp+grpc://[::1]:5", &[base], "otlp+grpc://[::1]:5 "),
            (
                "pyroscope+https://me:secret@a.invalid/x",
                &[base],
                "pyroscope+https://a.invalid /x",
            ),
        ] {
            let read = settings(url, variables).unwrap();
            assert_eq!(format!("{read} {}", read.path), expected);
        }
    }

    #[test]
    fn zero_means_no_timeout_and_words_are_read_in_either_case() {
        let read = settings("otlp", &[("TIMEOUT", "0"), ("COMPRESSION", "GZIP")]).unwrap();
        assert!(
            read.timeout > Duration::from_secs(7 * 24 * 3600)
                && read.compresses
                && read.warnings.is_empty()
        );
        let read = settings("otlp", &[("TIMEOUT", " 1500"), ("COMPRESSION", "None")]).unwrap();
        assert!(
            read.timeout == Duration::from_millis(1500)
                && !read.compresses
                && read.warnings.is_empty()
        );
    }

    #[test]
    fn a_value_that_is_not_understood_is_ignored_with_a_warning() {
        for (name, value) in [
            ("TIMEOUT", "-1"),
            ("TIMEOUT", "5s"),
            ("COMPRESSION", "zstd"),
            ("PROTOCOL", "http/json"),
            ("PROFILES_PROTOCOL", "pigeon"),
        ] {
            let read = settings("otlp", &[(name, value)]).unwrap();
            assert_eq!(
                (read.backend, read.timeout.as_secs(), read.compresses),
                (Backend::OtlpHttp, 10, true)
            );
            assert!(
                matches!(&read.warnings[..], [warning] if warning.contains(name)),
                "{:?}",
                read.warnings
            );
        }
        assert_eq!(
            settings("otlp", &[("PROFILES_TIMEOUT", "x"), ("TIMEOUT", "3000")])
                .unwrap()
                .timeout
                .as_secs(),
            3
        );
    }

    #[test]
    fn opentelemetrys_headers_go_to_no_other_backend() {
        let variables = [("HEADERS", "api-key=a%20b, other=c=d")];
        let headers = settings("otlp", &variables).unwrap().headers;
        assert_eq!([&headers["api-key"], &headers["other"]], ["a b", "c=d"]);
        assert!(
            settings("parca+grpc://a.invalid", &variables)
                .unwrap()
                .headers
                .is_empty()
        );
    }

    #[test]
    fn a_mistake_is_named_without_its_secret() {
        for (url, variables, words) in [
            (
                "https://me:secret@a.invalid",
                &[][..],
                "must start with otlp+http://",
            ),
            ("otlp+http://me:secret@a.invalid:port", &[], "host:4317"),
            ("otlp+http://a.invalid?key=secret", &[], "no query"),
            ("otlp", &[("HEADERS", "secret")], "name=value"),
            (
                "otlp",
                &[("HEADERS", "key=secret%0d%0aother: x")],
                "control character",
            ),
        ] {
            let error = settings(url, variables).err().unwrap();
            assert!(
                error.contains(words) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
