//! Where to send, and with what, from flags and OpenTelemetry's variables.

mod endpoint;
mod flags;
mod headers;
mod variables;

pub use flags::Flags;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use hyper::header::{AUTHORIZATION, HeaderMap};
use unspool_http::{Config, Proxies, Trust};

use self::endpoint::Endpoint;
use self::variables::Variables;
use crate::backend::Backend;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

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
        let endpoint = Endpoint::parse(&flags.url, &mut variables)?;
        if flags.authority.is_some() && !endpoint.has_tls() {
            return Err(
                "an authority is given, but the URL has no TLS; end its scheme in s".into(),
            );
        }
        let authority = match &flags.authority {
            Some(path) => Some(path.clone()),
            None => variables.text("CERTIFICATE").map(PathBuf::from),
        };
        let settings = Self {
            backend: endpoint.backend,
            origin: endpoint.origin,
            path: endpoint.path,
            headers: headers::fixed(flags, &variables, endpoint.authorization)?,
            token_file: flags.token_file.clone(),
            network: Config {
                proxies: Proxies::from_variables(&variable),
                trust: authority.map_or(Trust::System, Trust::Only),
                identity: variables.identity()?,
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
            let token = headers::read_token(path)
                .map_err(|cause| format!("cannot read the token in {}: {cause}", path.display()))?;
            headers.insert(AUTHORIZATION, token);
        }
        Ok(headers)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // What follows `http` is `s` for TLS, and then `://host:port`.
        let rest = &self.origin["http".len()..];
        write!(out, "{}{rest}", self.backend.scheme())
    }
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
