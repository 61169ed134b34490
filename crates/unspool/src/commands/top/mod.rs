//! `unspool top`. This thread samples, another names, and a third draws, so a slow terminal or a
//! large file of debug information never holds up the rings.

mod screen;
mod window;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
use unspool_linux::target::{CgroupEnd, Launch};
use unspool_sampler::Options;
use unspool_session::{Namer, Scope, Session, TalliedRecording, assemble};

use self::screen::View;
use self::window::Part;
use crate::flags::{duration, naming, sampling};
use crate::launch::ending::{Ending, Reason};
use crate::launch::signals::Signals;
use crate::launch::{invoker, sudo};
use crate::output::{privacy, terminal};

/// How often the view gets new samples.
const REFRESH: Duration = Duration::from_secs(1);
/// How often we look whether the target or the view has ended.
const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(override_usage = "unspool top [OPTIONS] \
                      (-- COMMAND... | -p PID|NAME... | --unit NAME | --container NAME|ID | --cgroup PATH | -a)")]
pub(crate) struct Arguments {
    /// Samples per second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = Options::default().frequency)]
    frequency: u32,
    /// Show the samples of this much of the past
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    window: Duration,
    #[command(flatten)]
    naming: naming::Arguments,
    #[command(flatten)]
    sudo: sudo::Arguments,
    #[command(flatten)]
    sampling: sampling::Arguments,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; `unspool record` and `unspool report` give text"
    );
    if arguments.sudo.is_needed() {
        return sudo::run_again();
    }
    invoker::take_descriptors();
    arguments.naming.check()?;
    let signals = Signals::take_over().context("cannot handle signals")?;
    let options = arguments
        .sampling
        .options(arguments.frequency, &arguments.naming.debug_folders);
    let launch = away_from_terminal(|| arguments.sampling.prepare(&signals, &options))?;
    let target = arguments.sampling.target(launch.as_ref())?;
    let title = arguments
        .sampling
        .title(&target, privacy::Arguments::default());
    let end_watch = target.watch_end(CgroupEnd::Emptied);
    let mut session = Session::start(&options, &target)?;
    let command = match arguments.sampling.release(launch) {
        Ok(command) => command,
        Err(status) => return Ok(status),
    };
    let mut ending = Ending::new(signals, command, end_watch, None);

    let (unnamed_parts, to_name) = sync_channel(1);
    let (named_parts, to_show) = channel();
    let namer = Namer::new(arguments.naming.options()).with_cache();
    let view = View::new(
        title,
        options.frequency,
        arguments.window,
        session.recorder().notes(),
    );
    thread::Builder::new().spawn(move || name_parts(&to_name, namer, &named_parts))?;
    let view = thread::Builder::new().spawn(move || view.show(&to_show))?;

    // The terminal must be put back in order even if sampling fails, so errors wait until then.
    let reason = sample_until_ended(&mut session, &mut ending, &view, &unnamed_parts);
    ending.note_processes(session.recorder());
    screen::close();
    let shown = view.join().map_err(|_| anyhow!("the view failed"));
    let reason = reason?;

    ending.stop_command(reason);
    let status = ending.exit_status(reason);
    if reason == Reason::TargetGone && status == ExitCode::SUCCESS {
        terminal::note("the target has ended");
    } else if reason == Reason::TargetGone {
        terminal::note(
            "the command has failed; top hides its messages unless you redirect them, as with \
             2>log",
        );
    }
    shown?.context("cannot use the terminal")?;
    Ok(status)
}

/// The samples since the last refresh.
struct UnnamedPart {
    tallied: TalliedRecording,
    duration: Duration,
}

fn sample_until_ended(
    session: &mut Session,
    ending: &mut Ending,
    view: &JoinHandle<io::Result<()>>,
    parts: &SyncSender<UnnamedPart>,
) -> Result<Reason> {
    let mut part_started = Instant::now();
    loop {
        session.poll(TICK, ending.as_fd())?;
        if let Some(reason) = ending.reason() {
            return Ok(reason);
        }
        // Leaving the view ends a command as `record -d` does.
        if view.is_finished() {
            return Ok(Reason::TimeUp);
        }
        if part_started.elapsed() >= REFRESH {
            let part = UnnamedPart {
                tallied: session.take()?,
                duration: part_started.elapsed(),
            };
            // If naming is behind, this part is dropped, and the view shows the others.
            let _ = parts.try_send(part);
            part_started = Instant::now();
        }
    }
}

fn name_parts(unnamed: &Receiver<UnnamedPart>, mut namer: Namer, named: &Sender<Part>) {
    for UnnamedPart { tallied, duration } in unnamed {
        let lost = tallied.recording.stats.lost;
        let mut notes = tallied.recording.notes.clone();
        let mut sampled = assemble(tallied);
        sampled.profile.duration = duration;
        for note in namer.name(&mut sampled, Scope::All) {
            notes.push(note.to_string());
        }
        let _ = named.send(Part::new(&sampled.profile, lost, notes));
    }
}

/// Runs `fork` with `/dev/null` for each standard stream that is a terminal, so that the command
/// inherits those and the view has the terminal to itself.
fn away_from_terminal(fork: impl FnOnce() -> Result<Option<Launch>>) -> Result<Option<Launch>> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let ours: [OwnedFd; 3] = [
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
    set_standard_streams(theirs)?;
    let launch = fork();
    set_standard_streams(ours.each_ref().map(AsFd::as_fd))?;
    launch
}

fn set_standard_streams([input, output, errors]: [BorrowedFd<'_>; 3]) -> io::Result<()> {
    dup2_stdin(input)?;
    dup2_stdout(output)?;
    dup2_stderr(errors)?;
    Ok(())
}
