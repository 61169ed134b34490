//! The flags that `record`, `top` and `agent` share: what to sample, and with what.

use std::env;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{ArgGroup, ValueEnum};
use unspool_sampler::{Launch, Launched, Options, Target, Walker};

use crate::ending::Signals;
use crate::{invoker, privacy, terminal};

/// A command makes this group required, unless it has a default.
pub(crate) const TARGET: &str = "target";

#[derive(clap::Args)]
#[group(skip)]
#[command(group(ArgGroup::new(TARGET).args(["command", "pids", "cgroup", "all"])))]
pub(crate) struct Arguments {
    /// Where stacks are walked
    #[arg(long, value_enum, default_value_t = WalkerName::Auto)]
    walker: WalkerName,
    /// The memory for unwind tables, in the kernel and in this process together, such as 64M or 1G.
    /// The least recently used are evicted, and built again when needed [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,
    /// Under sudo, run the command as root with root's environment, and not as the user who ran
    /// sudo
    #[arg(long, requires = "command")]
    as_root: bool,

    /// Running processes, with all their descendants, until these processes themselves exit
    #[arg(
        short,
        long = "pid",
        value_name = "PID",
        value_delimiter = ',',
        help_heading = "Targets"
    )]
    pids: Vec<u32>,
    /// With -p, leave out the descendants that exist already; children that start from now on are
    /// still sampled
    #[arg(long, conflicts_with_all = ["command", "cgroup", "all"], requires = "pids", help_heading = "Targets")]
    pub(crate) no_children: bool,
    /// The folder of a cgroup, with the cgroups below it
    #[arg(long, value_name = "PATH", help_heading = "Targets")]
    cgroup: Option<PathBuf>,
    /// The whole machine
    #[arg(short, long, help_heading = "Targets")]
    pub(crate) all: bool,
    /// A command to run, with its threads and children
    #[arg(trailing_var_arg = true, help_heading = "Targets")]
    command: Vec<OsString>,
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
    pub(crate) fn options(&self, frequency: u32, debug_folders: &[PathBuf]) -> Options {
        let mut options = Options::default();
        options.frequency = frequency;
        options.walker = match self.walker {
            WalkerName::Auto => Walker::Auto,
            WalkerName::Kernel => Walker::Kernel,
            WalkerName::User => Walker::User,
        };
        options.takes_descendants = !self.no_children;
        options.debug_folders = debug_folders.into();
        options.memory_limit = self.memory_limit.unwrap_or(options.memory_limit);
        options
    }

    /// The command, if there is one, held before its start.
    pub(crate) fn prepare(&self, signals: &Signals) -> Result<Option<Launch>> {
        if self.command.is_empty() {
            return Ok(None);
        }
        let account = if self.as_root {
            None
        } else {
            invoker::account()
        };
        Launch::prepare(&self.command, signals.original_mask, account)
            .map(Some)
            .context("cannot start a process")
    }

    /// The folders in a variable such as `PATH`, as a command will have it.
    pub(crate) fn search_path(&self, variable: &str) -> Vec<PathBuf> {
        let theirs = if self.command.is_empty() || self.as_root {
            None
        } else {
            invoker::variable(variable)
        };
        let list = theirs.or_else(|| env::var_os(variable)).unwrap_or_default();
        env::split_paths(&list).collect()
    }

    pub(crate) fn target<'a>(&self, launch: Option<&'a Launch>) -> Target<'a> {
        match (launch, &self.cgroup) {
            (Some(launch), _) => Target::Launch(launch),
            (_, Some(path)) => Target::Cgroup(path.clone()),
            _ if self.pids.is_empty() => Target::Machine,
            _ => Target::of_pids(&self.pids),
        }
    }

    /// What a profile of `target` is called.
    pub(crate) fn title(&self, target: &Target<'_>, privacy: privacy::Arguments) -> String {
        if self.command.is_empty() {
            target.to_string()
        } else if privacy.with_source {
            self.command.join(" ".as_ref()).display().to_string()
        } else {
            privacy::safe_title(&self.command)
        }
    }

    /// Starts the command. If that fails, it says why, and the error is the status that a shell
    /// would give.
    pub(crate) fn release(&self, launch: Option<Launch>) -> Result<Option<Launched>, ExitCode> {
        launch.map(Launch::release).transpose().map_err(|error| {
            // A folder of PATH that may not be searched gives the same error as a file that may not
            // be run.
            let program = &self.command[0];
            let is_missing = !program.as_encoded_bytes().contains(&b'/')
                && !self
                    .search_path("PATH")
                    .iter()
                    .any(|folder| folder.join(program).exists());
            let kind = match error.kind() {
                io::ErrorKind::PermissionDenied if is_missing => io::ErrorKind::NotFound,
                kind => kind,
            };
            let (cause, status) = match kind {
                io::ErrorKind::NotFound => (
                    "no such command, or its interpreter is missing; check its name and PATH"
                        .into(),
                    127,
                ),
                io::ErrorKind::PermissionDenied if !self.as_root && invoker::find().is_some() => (
                    "permission denied; under sudo it runs as you, unless you give --as-root"
                        .into(),
                    126,
                ),
                io::ErrorKind::PermissionDenied => (
                    "permission denied; it must be an executable file".into(),
                    126,
                ),
                _ => (error.to_string(), 126),
            };
            terminal::note(format_args!("cannot run {}: {cause}", program.display()));
            ExitCode::from(status)
        })
    }
}

/// A bare number is seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => {
            Duration::try_from_secs_f64(seconds).map_err(|_| "it is out of range".into())
        }
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    };
    let positive = duration.and_then(|duration| {
        if duration.is_zero() {
            Err("it is zero".into())
        } else {
            Ok(duration)
        }
    });
    positive.map_err(|cause| format!("{cause}; write it like 30, 1.5s, 500ms or 2m"))
}

/// K, M and G are powers of 1,024, with or without `B` or `iB`.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .map_err(|cause| format!("{cause}; write it like 64M or 1G"))
}
