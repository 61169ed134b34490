//! The flags of `unspool agent`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;
use unspool_agent::{Store, StoreConfig, parse_label};
use unspool_store::{Matcher, Retention};

use super::push;
use crate::flags::{address, duration, heap, naming, sampling, size};

#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("destination").required(true).multiple(true).args(["data", "push"])),
    override_usage = "unspool agent (--data DIR | --push URL)... [OPTIONS] \
                      [-- COMMAND... | -p PID|NAME... | --unit NAME | --container NAME|ID | --cgroup PATH | -a]"
)]
pub(crate) struct Arguments {
    /// The folder of the store, which is made if need be
    #[arg(long, value_name = "DIR")]
    pub(super) data: Option<PathBuf>,
    /// Samples per second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 19)]
    pub(super) frequency: u32,
    #[command(flatten)]
    pub(super) heap: heap::Arguments,
    /// Close a profile this often
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_interval)]
    pub(super) interval: Duration,
    /// Delete profiles that are older than this
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_age)]
    max_age: Duration,
    /// Delete the oldest profiles when the store is larger than this
    #[arg(long, value_name = "SIZE", default_value = "2G", value_parser = size::parse_limit)]
    max_size: u64,
    /// The memory for profiles that wait while the store is locked or its disk is full. Past it,
    /// later ones are dropped
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = size::parse_limit)]
    backlog_size: u64,
    /// Give every sample this label [repeatable]
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = parse_label)]
    pub(super) labels: Vec<(String, String)>,
    /// Sample only the processes with this label, such as unit='web*' or executable!=sshd
    /// [repeatable]
    #[arg(long = "where", value_name = "LABEL=VALUE")]
    pub(super) matchers: Vec<Matcher>,
    /// Serve /healthz and Prometheus's /metrics here; a port alone is on loopback
    #[arg(long, value_name = "ADDRESS", value_parser = address::parse)]
    pub(super) listen: Option<SocketAddr>,
    #[command(flatten)]
    pub(super) naming: naming::Arguments,
    #[command(flatten)]
    pub(super) sampling: sampling::Arguments,
    #[command(flatten)]
    pub(super) pushing: push::Arguments,
}

impl Arguments {
    pub(super) fn open_store(&self) -> anyhow::Result<Option<StoreConfig>> {
        let Some(folder) = &self.data else {
            return Ok(None);
        };
        let retention = Retention {
            age: self.max_age,
            bytes: self.max_size,
        };
        Ok(Some(StoreConfig {
            store: Store::open(folder, retention)?,
            backlog_size: self.backlog_size,
        }))
    }
}

/// A bare number is refused: 30 that was meant as days would have all but 30 seconds deleted.
fn parse_age(text: &str) -> Result<Duration, String> {
    if text.parse::<f64>().is_ok() {
        return Err("it needs a unit, as in 12h or 30d".into());
    }
    duration::parse(text)
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = duration::parse(text)?;
    if interval < Duration::from_millis(100) || interval > Duration::from_secs(3600) {
        return Err("it must be from 100ms to 1h".into());
    }
    Ok(interval)
}
