//! `unspool record`: samples a target until it or the time ends, and writes its profile.

mod arguments;
mod delay;
mod event;
mod probe;
mod summary;

pub(super) use arguments::Arguments;

use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use unspool_linux::target::{CgroupEnd, Target};
use unspool_profile::{Format, Profile, counted};
use unspool_sampler::{Options, Stats};
use unspool_session::{Scope, Session};

use crate::flags::duration;
use crate::launch::ending::{Ending, Reason};
use crate::launch::signals::Signals;
use crate::launch::{invoker, sudo};
use crate::output::destination::Destination;
use crate::output::files::Outputs;
use crate::output::progress::Progress;
use crate::output::terminal;

/// Waking costs as much as dozens of samples, so we do it this rarely unless the rings or a signal
/// ask for it.
const SLOW_TICK: Duration = Duration::from_secs(2);
/// How often we wake while a progress line is shown.
const FAST_TICK: Duration = Duration::from_millis(200);
/// How soon after a process has begun to exit we look whether the target has gone.
const AFTER_EXIT: Duration = Duration::from_millis(10);

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.sudo.is_needed() {
        return sudo::run_again();
    }
    invoker::take_descriptors();
    let files = Files::check(arguments)?;
    arguments.naming.check()?;
    if arguments.no_symbols && !files.outputs.has(Format::Pprof) {
        terminal::note("only a .pb.gz output can be named later by `unspool symbolize`");
    }

    let signals = Signals::take_over().context("cannot handle signals")?;
    let mut options = arguments.options()?;
    let mut launch = arguments.sampling.prepare(&signals, &options)?;
    if let Some(launch) = &mut launch
        && arguments.delay.is_some()
    {
        options.orphans = Some(launch.adopt_orphans()?);
    }
    options.sees_crashes = launch.is_some();
    let target = arguments.sampling.target(launch.as_ref())?;
    // The title has the arguments that name files, and the command may remove those once it runs.
    let title = arguments.sampling.title(&target, arguments.privacy);
    let end_watch = target.watch_end(match arguments.duration {
        Some(_) => CgroupEnd::Removed,
        None => CgroupEnd::Emptied,
    });
    // A delayed recording attaches to what is running by then, so its warm-up costs nothing.
    let mut early = None;
    let later_target = target.once_running();
    match arguments.delay {
        Some(_) => target.check()?,
        None => early = Some(start_session(&options, &target)?),
    }
    let (mut start, mut started) = (SystemTime::now(), Instant::now());
    let command = match arguments.sampling.release(launch) {
        Ok(command) => command,
        Err(status) => return Ok(status),
    };
    let mut ending = Ending::new(signals, command, end_watch, None);
    let mut session = if let Some(session) = early {
        session
    } else {
        if let Err(reason) = delay::wait(arguments.delay.unwrap_or_default(), &mut ending) {
            return Ok(delay::give_up(ending, reason));
        }
        let session = start_session(&options, &later_target)?;
        // Attaching takes a moment, in which the target may have ended too.
        if let Some(reason) = ending.reason() {
            return Ok(delay::give_up(ending, reason));
        }
        (start, started) = (SystemTime::now(), Instant::now());
        session
    };
    if ending.awaits_others() {
        announce(arguments, &title, &session, options.frequency);
    }
    if later_target.is_empty() {
        terminal::note("no process is in it yet");
    }
    ending.deadline = arguments
        .duration
        .and_then(|time| started.checked_add(time));
    let reason = sample_until_ended(&mut session, &mut ending, started)?;
    let duration = started.elapsed();
    ending.note_processes(session.recorder());
    let tallied = session.finish()?;
    ending.stop_command(reason);

    let stats = tallied.recording.stats.clone();
    let scope = if arguments.no_symbols {
        Scope::OnlyPossibleHere
    } else {
        Scope::All
    };
    let sampled = arguments.naming.name_recording(tallied, scope);
    let mut profile = Profile {
        title,
        title_is_safe: !arguments.privacy.with_source,
        start: Some(start),
        duration,
        ran_to_end: ending.ran_to_end(reason) && arguments.delay.is_none(),
        failure: ending.failure(reason),
        lost: stats.lost,
        ..sampled.profile
    };
    summary::print(&profile, &stats, &arguments.sampling);
    // A command that has succeeded has dealt with any crash among its children.
    if profile.failure.is_some() {
        if let Some(crash) = &sampled.crash {
            summary::print_crash(&profile, crash);
        } else if ending.has_crashed() {
            // Only the kernel walker sees it.
            terminal::note("`unspool dump -- COMMAND` shows the stack of a crash");
        }
    }

    if arguments.event.len() > 1 {
        files.outputs.note_other_measures(&profile);
    }

    // The command can take seconds to exit, so files are written before we wait for it. But a pipe
    // can block for ever, and a signal then kills us at once, which would leave the command
    // running. So with a pipe we wait for the command first.
    if files.has_stream() {
        let status = ending.exit_status(reason);
        files.write(&mut profile, &stats)?;
        return Ok(status);
    }
    let written = files.write(&mut profile, &stats);
    let status = ending.exit_status(reason);
    written?;
    Ok(status)
}

fn start_session(options: &Options, target: &Target<'_>) -> Result<Session> {
    let mut session = Session::start(options, target)?;
    session.keep_timeline();
    terminal::notes(session.recorder().notes());
    Ok(session)
}

/// Says what is being recorded of a running target, and when that ends.
fn announce(arguments: &Arguments, title: &str, session: &Session, frequency: u32) {
    let descendants = session.recorder().descendant_count();
    let mut subject = title.to_owned();
    if descendants > 0 {
        subject += &format!(" and {}", counted(descendants as u64, "descendant"));
    }
    let what = if session.measure().is_samples() {
        format!("at {frequency} Hz")
    } else if session.measure().is_of_heap() {
        "(heap)".into()
    } else {
        format!("({})", session.measure().name)
    };
    let end = match arguments.duration {
        Some(time) => format!("for {}", duration::show(time)),
        None if arguments.sampling.all => "until Ctrl-C".into(),
        None if descendants > 0 => format!("until the end of {title} or Ctrl-C"),
        None => "until its end or Ctrl-C".into(),
    };
    terminal::note(format_args!("recording {subject} {what} {end}"));
}

fn sample_until_ended(
    session: &mut Session,
    ending: &mut Ending,
    started: Instant,
) -> Result<Reason> {
    let progress = Progress::new();
    let tick = if progress.is_shown() {
        FAST_TICK
    } else {
        SLOW_TICK
    };
    let mut pause = tick;
    let mut next_tick = started + tick;
    loop {
        let until = ending
            .deadline
            .map_or(next_tick, |deadline| deadline.min(next_tick));
        let woken = session.poll(
            until.saturating_duration_since(Instant::now()),
            ending.as_fd(),
        )?;
        terminal::notes(session.take_urgent_notes());
        let now = Instant::now();
        if woken.by_interrupt || now >= until {
            if let Some(reason) = ending.reason() {
                return Ok(reason);
            }
            let seconds = (now - started).as_secs_f64();
            let samples = counted(session.recorder().stats().samples, "sample");
            progress.show(format_args!("recording, {seconds:.1} s, {samples}"));
            pause = tick.min(2 * pause);
            next_tick = now + pause;
        }
        // A process stays in `/proc` for a while after the kernel has announced its exit. So we
        // look soon, and then after pauses that double.
        if woken.saw_exit && ending.awaits_others() {
            pause = AFTER_EXIT;
            next_tick = next_tick.min(now + pause);
        }
    }
}

/// All that a recording writes.
struct Files {
    outputs: Outputs,
    stats: Option<Destination>,
}

impl Files {
    fn check(arguments: &Arguments) -> Result<Self> {
        let outputs = Outputs::check(&arguments.outputs(), arguments.privacy)?;
        let stats = arguments
            .stats
            .as_deref()
            .map(Destination::check)
            .transpose()?;
        if let Some(stats) = &stats {
            ensure!(
                !outputs.would_replace(stats),
                "cannot write {}: --stats and an output both name it",
                stats.path.display()
            );
        }
        Ok(Self { outputs, stats })
    }

    fn has_stream(&self) -> bool {
        self.outputs.has_stream() || self.stats.as_ref().is_some_and(Destination::is_stream)
    }

    /// Writes all that it can. A pipe can block, so `--stats` goes after the outputs if it is a
    /// pipe, and before them if it is a file.
    fn write(&self, profile: &mut Profile, stats: &Stats) -> Result<()> {
        let Some(stats_file) = &self.stats else {
            return self.outputs.write(profile);
        };
        let duration = profile.duration;
        let write_stats = || stats_file.write(|out| summary::write_json(stats, duration, out));
        if stats_file.is_stream() {
            let wrote_outputs = self.outputs.write(profile);
            wrote_outputs.and(write_stats())
        } else {
            let wrote_stats = write_stats();
            self.outputs.write(profile).and(wrote_stats)
        }
    }
}
