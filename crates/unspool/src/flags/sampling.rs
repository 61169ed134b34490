//! The flags that `record`, `top` and `agent` share: what to sample, and with what.

use std::env;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{ArgGroup, ValueEnum};
use unspool_linux::target::{Launch, Launched, Target};
use unspool_sampler::{Options, Walker};

use super::size;
use crate::launch::invoker;
use crate::launch::signals::Signals;
use crate::output::{privacy, terminal};

// The statuses that a shell gives for a command that it cannot start.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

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
    /// The least used are evicted, and built again when needed [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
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
    #[arg(
        long,
        conflicts_with_all = ["command", "cgroup", "all"],
        requires = "pids",
        help_heading = "Targets"
    )]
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
        let mut list = None;
        if !self.command.is_empty() && !self.as_root {
            list = invoker::variable(variable);
        }
        let list = list.or_else(|| env::var_os(variable)).unwrap_or_default();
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
        let Some(launch) = launch else {
            return Ok(None);
        };
        let error = match launch.release() {
            Ok(command) => return Ok(Some(command)),
            Err(error) => error,
        };
        let program = self.command[0].display();
        if self.is_missing(&error) {
            terminal::note(format_args!(
                "cannot run {program}: no such command, or its interpreter is missing; check its \
                 name and PATH"
            ));
            return Err(ExitCode::from(NOT_FOUND));
        }
        let cause = if error.kind() != io::ErrorKind::PermissionDenied {
            &error.to_string()
        } else if !self.as_root && invoker::find().is_some() {
            "permission denied; under sudo it runs as you, unless you give --as-root"
        } else {
            "permission denied; it must be an executable file"
        };
        terminal::note(format_args!("cannot run {program}: {cause}"));
        Err(ExitCode::from(CANNOT_RUN))
    }

    /// Whether the command failed to start because there is no such program.
    fn is_missing(&self, error: &io::Error) -> bool {
        let program = &self.command[0];
        let is_path = program.as_encoded_bytes().contains(&b'/');
        match error.kind() {
            io::ErrorKind::NotFound => true,
            // A folder of PATH that may not be searched gives the same error as a file that may not
            // be run.
            io::ErrorKind::PermissionDenied if !is_path => {
                let folders = self.search_path("PATH");
                !folders.iter().any(|folder| folder.join(program).exists())
            }
            _ => false,
        }
    }
}
