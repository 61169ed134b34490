//! OpenTelemetry's variables, read as its specification says: an empty one is unset, a word may be
//! in either case, and a value that is not understood gets a warning and is ignored.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use unspool_http::Identity;

use crate::backend::Backend;

/// The specification's stand-in for no limit: the most milliseconds that 31 bits hold.
const INDEFINITE: Duration = Duration::from_millis(i32::MAX as u64);

pub(super) struct Variables<'a> {
    environment: &'a dyn Fn(&str) -> Option<String>,
    pub(super) warnings: Vec<String>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(environment: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self {
            environment,
            warnings: Vec::new(),
        }
    }

    fn get(&self, name: &str) -> Option<String> {
        match (self.environment)(name)?.trim() {
            "" => None,
            value => Some(value.into()),
        }
    }

    /// The exporter's option for profiles, and then that for every signal.
    fn names(option: &str) -> [String; 2] {
        [
            format!("OTEL_EXPORTER_OTLP_PROFILES_{option}"),
            format!("OTEL_EXPORTER_OTLP_{option}"),
        ]
    }

    /// The first of those two that is set.
    pub(super) fn text(&self, option: &str) -> Option<String> {
        Self::names(option).iter().find_map(|name| self.get(name))
    }

    /// The first of those two that `parse` understands. It gets the value in lower case.
    fn parsed<T>(
        &mut self,
        option: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        for name in Self::names(option) {
            let Some(text) = self.get(&name) else {
                continue;
            };
            match parse(&text.to_lowercase()) {
                Some(value) => return Some(value),
                None => self
                    .warnings
                    .push(format!("{name} is ignored, since it is not {expected}")),
            }
        }
        None
    }

    pub(super) fn timeout(&mut self) -> Option<Duration> {
        self.parsed("TIMEOUT", "a number of milliseconds", |text| {
            match text.parse().ok()? {
                0 => Some(INDEFINITE),
                count => Some(Duration::from_millis(count).min(INDEFINITE)),
            }
        })
    }

    pub(super) fn compresses(&mut self) -> Option<bool> {
        self.parsed("COMPRESSION", "gzip or none", |text| match text {
            "gzip" => Some(true),
            "none" => Some(false),
            _ => None,
        })
    }

    /// Whether the endpoint is for profiles alone, so that no path is to be added to it.
    pub(super) fn has_own_endpoint(&self) -> bool {
        self.get("OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT").is_some()
    }

    /// The protocol, and its `http` or `https` URL.
    pub(super) fn endpoint(&mut self) -> Result<(Backend, String), String> {
        let protocol = self.parsed("PROTOCOL", "grpc or http/protobuf", |text| match text {
            "grpc" => Some(Backend::OtlpGrpc),
            "http/protobuf" => Some(Backend::OtlpHttp),
            _ => None,
        });
        let backend = protocol.unwrap_or(Backend::OtlpHttp);
        let usual = if backend == Backend::OtlpGrpc {
            "http://localhost:4317"
        } else {
            "http://localhost:4318"
        };
        let endpoint = self.text("ENDPOINT").unwrap_or(usual.into());
        // gRPC's own way to write a host.
        let endpoint = endpoint.strip_prefix("dns:///").unwrap_or(&endpoint);
        let url = match endpoint.split_once("://") {
            Some((scheme, _)) if ["http", "https"].contains(&&scheme.to_lowercase()[..]) => {
                endpoint.to_owned()
            }
            Some(_) => {
                return Err(
                    "OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://".into(),
                );
            }
            None => match self.parsed("INSECURE", "true or false", |text| text.parse().ok()) {
                Some(true) => format!("http://{endpoint}"),
                Some(false) | None => format!("https://{endpoint}"),
            },
        };
        Ok((backend, url))
    }

    /// A mistake here is an error, since a header that is left out may be the one that picks the
    /// tenant.
    pub(super) fn headers(&self) -> Result<Vec<(String, String)>, String> {
        pairs(&self.text("HEADERS").unwrap_or_default())
            .ok_or_else(|| "OTEL_EXPORTER_OTLP_HEADERS must be like name=value,name=value".into())
    }

    /// The client's own certificate, for a server that asks.
    pub(super) fn identity(&self) -> Result<Option<Identity>, String> {
        match (self.text("CLIENT_CERTIFICATE"), self.text("CLIENT_KEY")) {
            (None, None) => Ok(None),
            (Some(certificate), Some(key)) => Ok(Some(Identity {
                certificate: certificate.into(),
                key: key.into(),
            })),
            _ => Err(
                "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY \
                 go together"
                    .into(),
            ),
        }
    }

    /// The attributes for every resource. Of two with one name, the later holds.
    pub(super) fn resource(&mut self) -> Vec<(String, String)> {
        let given = pairs(&self.get("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default());
        if given.is_none() {
            self.warnings.push(
                "OTEL_RESOURCE_ATTRIBUTES is ignored, since it is not like name=value,name=value"
                    .into(),
            );
        }
        let mut attributes = given.unwrap_or_default();
        if let Some(name) = self.get("OTEL_SERVICE_NAME") {
            attributes.push(("service.name".into(), name));
        }
        attributes
    }
}

/// A list as OpenTelemetry writes it: `name=value,…`, with `%` escapes.
fn pairs(list: &str) -> Option<Vec<(String, String)>> {
    let decode = |text: &str| {
        percent_decode_str(text.trim())
            .decode_utf8_lossy()
            .into_owned()
    };
    let mut pairs = Vec::new();
    for item in list.split(',') {
        if !item.trim().is_empty() {
            let (name, value) = item.split_once('=')?;
            pairs.push((decode(name), decode(value)));
        }
    }
    Some(pairs)
}
