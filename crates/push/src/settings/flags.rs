//! The settings as the command line has them.

use std::path::PathBuf;
use std::time::Duration;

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
