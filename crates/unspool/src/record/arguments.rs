//! The flags of `unspool record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, ValueEnum};
use unspool_sampler::{Options, Target, Walker};

use crate::naming;

#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("target").required(true).args(["command", "pids", "cgroup", "all"])),
    override_usage = "unspool record [OPTIONS] (-- COMMAND... | -p PID[,PID]... | --cgroup PATH | -a)"
)]
pub(crate) struct Arguments {
    /// Samples per second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = Options::default().frequency)]
    frequency: u32,
    /// Stop after this long, such as 30, 1.5s, 500ms or 2m. A command is then sent SIGTERM
    #[arg(short, long, value_parser = parse_duration)]
    pub(super) duration: Option<Duration>,
    /// Where to write; the extension picks the format: .pb.gz, .folded, .html or .svg [repeatable; default:
    /// profile.pb.gz and profile.html]
    #[arg(short, long = "output", value_name = "FILE")]
    pub(super) outputs: Vec<PathBuf>,
    /// Where stacks are walked
    #[arg(long, value_enum, default_value_t = WalkerName::Auto)]
    walker: WalkerName,
    /// Keep build ids and offsets only, for `unspool symbolize` to name later
    #[arg(long)]
    pub(super) no_symbols: bool,
    #[command(flatten)]
    pub(super) naming: naming::Arguments,
    /// Write what became of every sample, as JSON
    #[arg(long, value_name = "FILE")]
    pub(super) stats: Option<PathBuf>,
    /// The memory for unwind tables, in the kernel and in this process together, such as 64M or 1G. The least
    /// recently used are evicted, and built again when needed [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,
    /// Under sudo, run the command as root, and not as the user who ran sudo
    #[arg(long, requires = "command")]
    pub(super) as_root: bool,
    /// Repeat every walk of the kernel walker in the user walker, and count the differences in --stats
    #[arg(long, hide = true)]
    cross_check: bool,

    /// Running processes, with the children that they start from now on
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', help_heading = "Targets")]
    pids: Vec<u32>,
    /// The folder of a cgroup, with the cgroups below it
    #[arg(long, value_name = "PATH", help_heading = "Targets")]
    cgroup: Option<PathBuf>,
    /// The whole machine
    #[arg(short, long, help_heading = "Targets")]
    pub(super) all: bool,
    /// A command to run, with its threads and children
    #[arg(trailing_var_arg = true, help_heading = "Targets")]
    pub(super) command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum WalkerName {
    /// In the kernel where this machine allows it, else in user space
    Auto,
    /// In the kernel, with eBPF
    Kernel,
    /// In user space, from a copy of at most 64 KiB of the stack
    User,
}

impl Arguments {
    pub(super) fn outputs(&self) -> Vec<PathBuf> {
        if self.outputs.is_empty() { vec!["profile.pb.gz".into(), "profile.html".into()] } else { self.outputs.clone() }
    }

    pub(super) fn options(&self) -> Options {
        let mut options = Options::default();
        options.frequency = self.frequency;
        options.walker = match self.walker {
            WalkerName::Auto => Walker::Auto,
            WalkerName::Kernel => Walker::Kernel,
            WalkerName::User => Walker::User,
        };
        options.debug_folders.clone_from(&self.naming.debug_folders);
        options.memory_limit = self.memory_limit.unwrap_or(options.memory_limit);
        options.cross_check = self.cross_check;
        options
    }

    /// The target, when there is no command.
    pub(super) fn running_target(&self) -> Target<'static> {
        let mut pids = self.pids.clone();
        pids.sort_unstable();
        pids.dedup();
        match &self.cgroup {
            Some(path) => Target::Cgroup(path.clone()),
            None if self.all => Target::Machine,
            None => Target::Pids(pids),
        }
    }
}

/// A bare number is seconds.
fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|_| "it is out of range".into()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    };
    let positive =
        duration.and_then(|duration| if duration.is_zero() { Err("it is zero".into()) } else { Ok(duration) });
    positive.map_err(|cause| format!("{cause}; write it like 30, 1.5s, 500ms or 2m"))
}

/// K, M and G are powers of 1,024, with or without `B` or `iB`.
fn parse_size(text: &str) -> Result<u64, String> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .map_err(|cause| format!("{cause}; write it like 64M or 1G"))
}
