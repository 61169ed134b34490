//! The flags that `record`, `top` and `agent` share: what to sample, and with what.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgGroup, ValueEnum};
use unspool_linux::target::{Launch, Launched, Target, cgroup_folder};
use unspool_sampler::{Options, Walker};

use super::{heap, size, targets};
use crate::launch::command::Command;
use crate::launch::signals::Signals;
use crate::output::privacy;

/// A command makes this group required, unless it has a default.
pub(crate) const TARGET: &str = "target";

#[derive(clap::Args)]
#[group(skip)]
#[command(group(ArgGroup::new(TARGET).args(["command", "pids", "unit", "container", "cgroup", "all"])))]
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

    /// Running processes, by pid or by name, with all their descendants, until these processes themselves exit
    #[arg(
        short,
        long = "pid",
        value_name = "PID|NAME",
        num_args = 1..,
        value_delimiter = ',',
        help_heading = "Targets"
    )]
    pids: Vec<String>,
    /// With -p, leave out the descendants that exist already; children that start from now on are
    /// still sampled
    #[arg(
        long,
        conflicts_with_all = ["command", "unit", "container", "cgroup", "all"],
        requires = "pids",
        help_heading = "Targets"
    )]
    pub(crate) no_children: bool,
    /// A unit of systemd, such as nginx or nginx.service
    #[arg(long, value_name = "NAME", help_heading = "Targets")]
    unit: Option<String>,
    /// A container of Docker, Podman, nerdctl or Kubernetes, by its name or the start of its id
    #[arg(long, value_name = "NAME|ID", help_heading = "Targets")]
    container: Option<String>,
    /// A cgroup with those below it, by its folder or as /proc/PID/cgroup shows it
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
    pub(crate) fn prepare(&self, signals: &Signals, options: &Options) -> Result<Option<Launch>> {
        if self.command.is_empty() {
            return Ok(None);
        }
        let command = self.command();
        let variables = options
            .heap
            .as_ref()
            .map(|heap| heap::environment(heap, &command));
        command
            .prepare(signals, variables.unwrap_or_default())
            .map(Some)
    }

    /// The folders in a variable such as `PATH`, as a command will have it.
    pub(crate) fn search_path(&self, variable: &str) -> Vec<PathBuf> {
        self.command().search_path(variable)
    }

    pub(crate) fn target<'a>(&self, launch: Option<&'a Launch>) -> Result<Target<'a>> {
        Ok(if let Some(launch) = launch {
            Target::Launch(launch)
        } else if let Some(name) = &self.unit {
            Target::Cgroup(targets::unit(name)?)
        } else if let Some(name) = &self.container {
            Target::Cgroup(targets::container(name)?)
        } else if let Some(path) = &self.cgroup {
            Target::Cgroup(cgroup_folder(path))
        } else if self.pids.is_empty() {
            Target::Machine
        } else {
            Target::of_pids(&targets::processes(&self.pids)?)
        })
    }

    /// What a profile of `target` is called.
    pub(crate) fn title(&self, target: &Target<'_>, privacy: privacy::Arguments) -> String {
        if let Some(name) = &self.unit {
            format!("unit {name}")
        } else if let Some(name) = &self.container {
            format!("container {name}")
        } else if self.command.is_empty() {
            target.to_string()
        } else {
            self.command().title(privacy)
        }
    }

    /// Starts the command, if there is one. See [`Command::release`].
    pub(crate) fn release(&self, launch: Option<Launch>) -> Result<Option<Launched>, ExitCode> {
        launch
            .map(|launch| self.command().release(launch))
            .transpose()
    }

    /// Its words are empty for any other target.
    pub(crate) fn command(&self) -> Command<'_> {
        Command {
            words: &self.command,
            as_root: self.as_root,
        }
    }
}
