//! Which proxy a request goes through, from the variables that curl and Go read.

use std::net::IpAddr;

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

/// The values of `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy`. The default uses no
/// proxy.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Proxies {
    http: Option<Variable>,
    https: Option<Variable>,
    exceptions: String,
}

#[derive(Clone, PartialEq, Eq)]
struct Variable {
    name: String,
    value: String,
}

impl Variable {
    /// The variable with this name in lower case, or else in upper case, unless it is empty.
    fn read(lower: &str, environment: impl Fn(&str) -> Option<String>) -> Option<Self> {
        for name in [lower.to_owned(), lower.to_uppercase()] {
            let value = environment(&name).unwrap_or_default().trim().to_owned();
            if !value.is_empty() {
                return Some(Self { name, value });
            }
        }
        None
    }
}

/// Shows no field, because a proxy's URL may hold a password.
impl std::fmt::Debug for Proxies {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Proxies").finish_non_exhaustive()
    }
}

impl Proxies {
    /// `variable` reads the environment. A name in lower case wins over the same in upper case, and
    /// an empty value is the same as none.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let read = |name| Variable::read(name, &variable);
        Self {
            http: read("http_proxy").or_else(|| read("all_proxy")),
            https: read("https_proxy").or_else(|| read("all_proxy")),
            exceptions: read("no_proxy")
                .map(|variable| variable.value)
                .unwrap_or_default(),
        }
    }

    /// The proxy for a URL. A variable that applies but cannot be used is an error, since going
    /// round a proxy is not what its user asked for.
    pub(crate) fn choose(&self, uri: &Uri) -> Result<Option<Intercept>, String> {
        let variable = if uri.scheme_str() == Some("https") {
            &self.https
        } else {
            &self.http
        };
        let Some(Variable { name, value }) = variable else {
            return Ok(None);
        };
        if is_loopback(uri) || self.is_exception(uri) {
            return Ok(None);
        }
        if let Some(proxy) = Matcher::builder().all(value).build().intercept(uri)
            && let Some("http" | "https" | "socks5" | "socks5h") = proxy.uri().scheme_str()
        {
            return Ok(Some(proxy));
        }
        Err(format!(
            "{name} must be like http://host:3128, or start with https://, socks5:// or socks5h://"
        ))
    }

    /// Whether `no_proxy` lists the URL's host. hyper's matcher knows domains, addresses and
    /// networks, so `*.domain` and `host:port` are put in those terms first.
    fn is_exception(&self, uri: &Uri) -> bool {
        let usual_port = if uri.scheme_str() == Some("https") {
            443
        } else {
            80
        };
        let own_port = format!(":{}", uri.port_u16().unwrap_or(usual_port));
        let mut entries = Vec::new();
        for entry in self.exceptions.split([',', ' ']) {
            if entry == "*" {
                return true;
            }
            let is_address = entry.parse::<IpAddr>().is_ok();
            let host = if is_address {
                entry
            } else {
                entry.strip_suffix(&own_port).unwrap_or(entry)
            };
            entries.push(host.trim_start_matches(['*', '[']).trim_end_matches(']'));
        }
        // The matcher tests its exceptions only if it has a proxy, so it is given a made-up one.
        Matcher::builder()
            .all("http://proxy")
            .no(entries.join(","))
            .build()
            .intercept(uri)
            .is_none()
    }
}

/// Loopback is never reached through a proxy, which would take it to mean its own machine.
fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The proxy's host, or `direct`.
    fn route(variables: &[(&str, &str)], url: &str) -> Result<String, String> {
        let variables = BTreeMap::from_iter(variables.iter().copied());
        let variable = |name: &str| variables.get(name).map(|value| value.to_string());
        let proxy = Proxies::from_variables(variable).choose(&url.parse().unwrap())?;
        Ok(proxy.map_or("direct".into(), |proxy| proxy.uri().host().unwrap().into()))
    }

    #[test]
    fn the_schemes_own_variable_wins_and_then_lower_case() {
        let variables = [
            ("http_proxy", "lower:1"),
            ("HTTP_PROXY", "upper:1"),
            ("https_proxy", ""),
            ("ALL_PROXY", "socks5h://all:1"),
        ];
        assert_eq!(route(&variables, "http://a.invalid").unwrap(), "lower");
        assert_eq!(route(&variables[1..], "http://a.invalid").unwrap(), "upper");
        assert_eq!(route(&variables, "https://a.invalid").unwrap(), "all");
        assert_eq!(
            route(&variables[..2], "https://a.invalid").unwrap(),
            "direct"
        );
    }

    #[test]
    fn loopback_and_each_form_of_exception_go_direct() {
        for (exceptions, url, expected) in [
            ("", "http://localhost:1", "direct"),
            ("", "http://127.0.0.2", "direct"),
            ("", "http://[::1]:1", "direct"),
            ("*", "http://192.0.2.1", "direct"),
            ("b.invalid, a.invalid", "http://x.A.invalid", "direct"),
            ("b.invalid .a.invalid", "http://x.a.invalid", "direct"),
            ("*.a.invalid", "http://x.a.invalid", "direct"),
            ("a.invalid", "http://aa.invalid", "proxy"),
            ("a.invalid:443", "https://a.invalid", "direct"),
            ("a.invalid:4317", "http://a.invalid:4318", "proxy"),
            ("192.0.2.0/25", "http://192.0.2.7:1", "direct"),
            ("192.0.2.0/25", "http://192.0.2.200", "proxy"),
            ("[2001:db8::1]:80", "http://[2001:db8::1]", "direct"),
            ("2001:db8::1:80", "http://[2001:db8::1:80]", "direct"),
        ] {
            let variables = [("all_proxy", "http://proxy:1"), ("NO_PROXY", exceptions)];
            assert_eq!(
                route(&variables, url).unwrap(),
                expected,
                "{exceptions} {url}"
            );
        }
    }

    #[test]
    fn an_unusable_proxy_is_named_without_its_password_and_only_where_it_applies() {
        let variables = [
            ("HTTPS_PROXY", "ftp://me:sesame@proxy"),
            ("no_proxy", "b.invalid"),
        ];
        let error = route(&variables, "https://a.invalid").unwrap_err();
        assert!(
            error.contains("HTTPS_PROXY") && !error.contains("sesame"),
            "{error}"
        );
        assert_eq!(route(&variables, "https://b.invalid").unwrap(), "direct");
        assert_eq!(route(&variables, "http://a.invalid").unwrap(), "direct");
    }
}
