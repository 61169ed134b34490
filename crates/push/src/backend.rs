//! The protocols that profiles can be pushed with.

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

impl Backend {
    pub(crate) const ALL: [Self; 4] =
        [Self::OtlpHttp, Self::OtlpGrpc, Self::Pyroscope, Self::Parca];

    /// How a URL names it. With TLS, an `s` follows.
    pub(crate) fn scheme(self) -> &'static str {
        match self {
            Self::OtlpHttp => "otlp+http",
            Self::OtlpGrpc => "otlp+grpc",
            Self::Pyroscope => "pyroscope+http",
            Self::Parca => "parca+grpc",
        }
    }

    pub(crate) fn is_otlp(self) -> bool {
        matches!(self, Self::OtlpHttp | Self::OtlpGrpc)
    }
}
