//! `unspool dump`: shows where every thread of a process is now, or was when a signal killed it.

mod groups;
mod json;
mod text;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result};
use clap::ArgGroup;
use nix::libc::SIGINT;
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::unistd::Pid;
use unspool_linux::target::Target;
use unspool_linux::trace::{Event, Supervisor};
use unspool_profile::Profile;
use unspool_sampler::{Options, Stopping};
use unspool_session::{Scope, TalliedRecording};

use crate::flags::{input, naming, targets};
use crate::launch::command::Command;
use crate::launch::exit_status::{describe_failure, is_crash, shell_status, signal_name};
use crate::launch::signals::Signals;
use crate::launch::{invoker, sudo};
use crate::output::files::Outputs;
use crate::output::{privacy, table, terminal};
use groups::Death;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("target").args(["processes", "command"]).required(true)))]
pub(crate) struct Arguments {
    /// Running processes, by pid or by name
    #[arg(short = 'p', long = "pid", value_name = "PID|NAME", num_args = 1.., value_delimiter = ',')]
    processes: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a profile in which each thread counts 1; the extension picks the format, as for
    /// `record` [repeatable]
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    #[command(flatten)]
    naming: naming::Arguments,
    #[command(flatten)]
    privacy: privacy::Arguments,
    #[command(flatten)]
    sudo: sudo::Arguments,
    /// Under sudo, run the command as root with root's environment, and not as the user who ran sudo
    #[arg(long, requires = "command")]
    as_root: bool,
    /// A command to run. Its threads are shown if a signal kills it, or a crash or Ctrl-C a child of it
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.sudo.is_needed() {
        return sudo::run_again();
    }
    invoker::take_descriptors();
    let outputs = Outputs::check(&arguments.outputs, arguments.privacy)?;
    arguments.naming.check()?;
    if !arguments.command.is_empty() {
        return supervise(arguments, &outputs);
    }

    let pids = targets::processes(&arguments.processes)?;
    let target = Target::Pids(pids.clone());
    target.check()?;
    // A thread that would not stop in time stays traced until the thread that asked it has ended.
    let options = options(arguments);
    let dumping =
        std::thread::spawn(move || unspool_session::dump(&pids, &options, Stopping::AsNeeded));
    let tallied = dumping
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    let mut profile = named_profile(tallied, target.to_string(), arguments);
    present(&mut profile, None, arguments, &outputs)?;
    Ok(ExitCode::SUCCESS)
}

fn options(arguments: &Arguments) -> Options {
    let mut options = Options::default();
    options
        .debug_folders
        .clone_from(&arguments.naming.debug_folders);
    options
}

fn supervise(arguments: &Arguments, outputs: &Outputs) -> Result<ExitCode> {
    let signals = Signals::take_over().context("cannot handle signals")?;
    let command = Command {
        words: &arguments.command,
        as_root: arguments.as_root,
    };
    let launch = command.prepare(&signals, Vec::new())?;
    let own_pid = launch.pid();
    let mut supervisor = Supervisor::seize(own_pid).context(
        "cannot trace the command; ptrace is forbidden here, or another debugger has it",
    )?;
    if let Err(status) = command.release(launch) {
        return Ok(status);
    }

    let mut was_shown = false;
    loop {
        // This also takes the signals that tell of events, so it comes before the look at those.
        while let Some(request) = signals.next_request() {
            // A terminal has sent its own to the command too.
            if !request.by_terminal {
                let _ = kill(Pid::from_raw(own_pid as i32), request.for_child());
            }
        }
        match supervisor
            .next_event()
            .context("cannot wait for the command")?
        {
            None => signals.wait(u16::MAX),
            Some(Event::Dying { pid, tid, signal })
                if pid == own_pid || is_crash(signal) || signal == SIGINT =>
            {
                supervisor.stop_others(pid, tid);
                let tallied = unspool_session::dump(&[pid], &options(arguments), Stopping::Done);
                supervisor.deliver(tid, signal);
                let death = Death {
                    tid,
                    signal: signal_name(signal),
                };
                let shown = tallied.map_err(Into::into).and_then(|tallied| {
                    let title = command.title(arguments.privacy);
                    present(
                        &mut named_profile(tallied, title, arguments),
                        Some(&death),
                        arguments,
                        outputs,
                    )
                });
                if let Err(error) = shown {
                    terminal::note(format_args!("{error:#}"));
                }
                was_shown = true;
            }
            Some(Event::Dying { tid, signal, .. }) => supervisor.deliver(tid, signal),
            Some(Event::Ended(status)) => {
                terminal::notes(describe_failure(status));
                if !was_shown && status.code().is_none() {
                    terminal::note(
                        "that signal ends a process before its threads can be looked at",
                    );
                } else if !was_shown && !arguments.outputs.is_empty() {
                    terminal::note("no signal has killed it, so no file is written");
                }
                // A shell ends its loop at Ctrl-C only if that has killed the job.
                if status.signal() == Some(SIGINT) {
                    let _ = SigSet::from(Signal::SIGINT)
                        .thread_unblock()
                        .and_then(|()| raise(Signal::SIGINT));
                }
                return Ok(ExitCode::from(shell_status(status)));
            }
        }
    }
}

fn named_profile(tallied: TalliedRecording, title: String, arguments: &Arguments) -> Profile {
    let sampled = arguments.naming.name_recording(tallied, Scope::All);
    Profile {
        title,
        title_is_safe: !arguments.privacy.with_source,
        start: Some(SystemTime::now()),
        ..sampled.profile
    }
}

fn present(
    profile: &mut Profile,
    death: Option<&Death>,
    arguments: &Arguments,
    outputs: &Outputs,
) -> Result<()> {
    let processes = groups::of(profile, death);
    if arguments.json {
        table::print_with(|out| writeln!(out, "{:#}", json::of(profile, &processes)))?;
    } else if death.is_some() {
        // Standard output is the command's.
        let mut out = io::BufWriter::new(io::stderr());
        let _ = text::write(profile, &processes, &mut out).and_then(|()| out.flush());
    } else if !arguments
        .outputs
        .iter()
        .any(|path| input::is_standard(path))
    {
        table::print_with(|out| text::write(profile, &processes, out))?;
    }
    if arguments.outputs.is_empty() {
        return Ok(());
    }
    outputs.write(profile)
}
