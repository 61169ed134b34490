//! `--sudo`: runs this same command line again, under sudo.
//!
//! This process stays as sudo's parent. The unspool that sudo starts can then read the
//! user's environment from this one's `/proc` entry, whatever sudo's policy is. So no variable goes
//! onto a command line or into a process of root's.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use nix::unistd::geteuid;
use unspool_linux::target::Launch;

use super::exit_status::shell_status;
use super::signals::Signals;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// Run the profiler under sudo, for the kernel walker. A command still runs as you, with your
    /// whole environment
    #[arg(long)]
    sudo: bool,
}

impl Arguments {
    pub(crate) fn is_needed(&self) -> bool {
        self.sudo && !geteuid().is_root()
    }
}

pub(crate) fn run_again() -> Result<ExitCode> {
    // sudo has a PATH of its own, which may not lead to us.
    let program = std::env::current_exe().context("cannot find unspool's own file")?;
    let mut words: Vec<OsString> = vec![
        "sudo".into(),
        "--user=root".into(),
        "--".into(),
        program.into(),
    ];
    words.extend(std::env::args_os().skip(1));

    let signals = Signals::take_over().context("cannot handle signals")?;
    let launch =
        Launch::prepare(&words, signals.original_mask, None).context("cannot start a process")?;
    let mut sudo = launch
        .release()
        .context("cannot run sudo; install it, or run unspool as root")?;
    loop {
        while let Some(request) = signals.next_request() {
            if !request.by_terminal {
                pass_on(request.for_child(), sudo.pid());
            }
        }
        if let Some(status) = sudo.status() {
            return Ok(ExitCode::from(shell_status(status)));
        }
        signals.wait(u16::MAX);
    }
}

/// Older releases of sudo ignore a signal from their own process group, which is ours, so it is
/// sent from another.
fn pass_on(signal: Signal, sudo: u32) {
    let mut shell = Command::new("/bin/sh");
    shell
        .arg("-c")
        .arg(format!("kill -{} {sudo}", signal as i32));
    let _ = shell.stdin(Stdio::null()).process_group(0).status();
}
