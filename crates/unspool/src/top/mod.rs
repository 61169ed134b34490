//! `unspool top`. This thread samples, another names, and a third draws, so a slow terminal or a
//! large file of debug information never holds up the rings.

mod screen;
mod window;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
use unspool_profile::Profile;
use unspool_sampler::{Launch, Options, Recorder, Recording};

use crate::assemble::Assembly;
use crate::ending::{Ending, Reason, Signals};
use crate::known_names::KnownNames;
use crate::tally::Tally;
use crate::{naming, privacy, sampling, sudo, terminal};
use window::Part;

const REFRESH: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(
    override_usage = "unspool top [OPTIONS] (-- COMMAND... | -p PID[,PID]... | --cgroup PATH | -a)"
)]
pub(crate) struct Arguments {
    /// Samples per second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = Options::default().frequency)]
    frequency: u32,
    /// Show the samples of this much of the past
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = sampling::parse_duration)]
    window: Duration,
    #[command(flatten)]
    naming: naming::Arguments,
    #[command(flatten)]
    sudo: sudo::Arguments,
    #[command(flatten)]
    sampling: sampling::Arguments,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; `unspool record` and `unspool report` give text"
    );
    if arguments.sudo.is_needed() {
        return sudo::run_again();
    }
    crate::invoker::take_descriptors();
    arguments.naming.check()?;
    let signals = Signals::take_over().context("cannot handle signals")?;
    let launch = away_from_terminal(|| arguments.sampling.prepare(&signals))??;
    let target = arguments.sampling.target(launch.as_ref());
    let options = arguments
        .sampling
        .options(arguments.frequency, &arguments.naming.debug_folders);
    let title = arguments
        .sampling
        .title(&target, privacy::Arguments::default());
    let has_gone = target.end_test(true);
    let mut recorder = Recorder::start(&options, &target)?;
    let command = match arguments.sampling.release(launch) {
        Ok(command) => command,
        Err(status) => return Ok(status),
    };
    let mut ending = Ending::new(signals, command, has_gone, None);

    let ((recordings, to_name), (parts, to_show)) = (std::sync::mpsc::sync_channel(1), channel());
    let (names, period) = (
        KnownNames::new(arguments.naming.options()),
        options.period(),
    );
    let view = screen::View::new(title, options.frequency, arguments.window, recorder.notes());
    std::thread::Builder::new().spawn(move || name(&to_name, names, &parts))?;
    let screen = std::thread::Builder::new().spawn(move || view.show(&to_show))?;

    let (mut tally, mut since) = (Tally::new(period), Instant::now());
    let mut sample = || loop {
        recorder.poll(TICK, Some(ending.as_fd()), |sample| tally.add(sample))?;
        // Leaving the view ends a command as `record -d` does.
        if let Some(reason) = ending
            .reason()
            .or(screen.is_finished().then_some(Reason::TimeUp))
        {
            return anyhow::Ok(reason);
        }
        if since.elapsed() >= REFRESH {
            let recording = recorder.take(|sample| tally.add(sample))?;
            let part = (
                recording,
                std::mem::replace(&mut tally, Tally::new(period)),
                since.elapsed(),
            );
            // While naming is behind, the view is of the parts that it has had.
            let _ = recordings.try_send(part);
            since = Instant::now();
        }
    };
    let reason = sample();
    ending.note_processes(&recorder);
    screen::close();
    let shown = screen.join().map_err(|_| anyhow!("the view failed"));
    let reason = reason?;
    ending.stop_command(reason);
    let status = ending.exit_status(reason);
    if reason == Reason::TargetGone && status == ExitCode::SUCCESS {
        terminal::note("the target has ended");
    } else if reason == Reason::TargetGone {
        terminal::note(
            "the command has failed; top hides its messages unless you redirect them, as with 2>log",
        );
    }
    shown?.context("cannot use the terminal").map(|()| status)
}

fn name(
    recordings: &Receiver<(Recording, Tally, Duration)>,
    mut names: KnownNames,
    parts: &Sender<Part>,
) {
    for (mut recording, tally, duration) in recordings {
        let (stats, mut notes) = (
            recording.stats.clone(),
            std::mem::take(&mut recording.notes),
        );
        let mut assembly = Assembly::new(
            Profile {
                duration,
                ..Profile::default()
            },
            recording,
            tally,
        );
        notes.extend(names.name_kernel(&mut assembly.profile).err());
        notes.extend(names.name_files(&mut assembly));
        let _ = parts.send(Part::new(&assembly.profile, stats.lost, notes));
    }
}

/// Runs `fork` with `/dev/null` for each standard stream that is a terminal, since the view has
/// that to itself.
fn away_from_terminal(
    fork: impl FnOnce() -> Result<Option<Launch>>,
) -> io::Result<Result<Option<Launch>>> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let ours = [
        io::stdin().as_fd().try_clone_to_owned()?,
        io::stdout().as_fd().try_clone_to_owned()?,
        io::stderr().as_fd().try_clone_to_owned()?,
    ];
    let theirs = ours.each_ref().map(|stream| {
        if stream.is_terminal() {
            null.as_fd()
        } else {
            stream.as_fd()
        }
    });
    let install = |[input, output, errors]: [std::os::fd::BorrowedFd<'_>; 3]| {
        dup2_stdin(input)
            .and_then(|()| dup2_stdout(output))
            .and_then(|()| dup2_stderr(errors))
    };
    install(theirs)?;
    let launch = fork();
    install(ours.each_ref().map(AsFd::as_fd))?;
    Ok(launch)
}
