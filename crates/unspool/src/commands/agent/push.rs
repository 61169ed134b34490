//! `--push`, and the flags that go with it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use unspool_agent::PushConfig;
use unspool_push::{Flags, Settings};

use crate::flags::{duration, size};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Pushing")]
pub(super) struct Arguments {
    /// Send profiles to otlp+http://, otlp+grpc://, pyroscope+http:// or parca+grpc://HOST:PORT,
    /// each also with s for TLS; or to `otlp`, which the OTEL_EXPORTER_OTLP_* variables describe
    #[arg(long, value_name = "URL")]
    push: Option<String>,
    /// A file with a bearer token, which is read again for each request
    #[arg(long, value_name = "FILE", requires = "push")]
    push_token_file: Option<PathBuf>,
    /// The tenant, for the header X-Scope-OrgID
    #[arg(long, value_name = "ID", requires = "push")]
    push_tenant: Option<String>,
    /// A further header [repeatable]
    #[arg(long = "push-header", value_name = "NAME=VALUE", requires = "push")]
    push_headers: Vec<String>,
    /// A PEM file of the authorities to trust, in place of the system's
    #[arg(long, value_name = "FILE", requires = "push")]
    push_ca: Option<PathBuf>,
    /// How long one request may take [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "push", value_parser = duration::parse)]
    push_timeout: Option<Duration>,
    /// Send native frames with their source lines and inlined functions, which takes much more CPU
    /// time and memory
    #[arg(long, requires = "push")]
    push_lines: bool,
    /// Over OTLP, send process.pid and thread.id; Pyroscope would make a series of each
    #[arg(long, requires = "push")]
    push_pids: bool,
    /// The folder where profiles wait for the backend [default: spool in --data; without that,
    /// memory]
    #[arg(long, value_name = "DIR", requires = "push")]
    spool: Option<PathBuf>,
    /// Past this, the oldest that wait are dropped
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = size::parse_limit)]
    spool_size: u64,
}

impl Arguments {
    /// `None` without `--push`. `data` is the store's folder.
    pub(super) fn config(&self, data: Option<&Path>) -> Result<Option<PushConfig>> {
        let Some(url) = self.push.clone() else {
            return Ok(None);
        };
        let flags = Flags {
            url,
            token_file: self.push_token_file.clone(),
            tenant: self.push_tenant.clone(),
            headers: self.push_headers.clone(),
            authority: self.push_ca.clone(),
            timeout: self.push_timeout,
            sends_pids: self.push_pids,
        };
        let settings = Settings::new(&flags, |name| std::env::var(name).ok())
            .map_err(|cause| anyhow!("cannot push: {cause}"))?;
        Ok(Some(PushConfig {
            settings,
            spool: self.spool.clone().or(data.map(|data| data.join("spool"))),
            spool_size: self.spool_size,
            sends_lines: self.push_lines,
        }))
    }
}
