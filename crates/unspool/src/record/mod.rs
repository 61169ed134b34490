//! `unspool record`

mod arguments;
mod assemble;
mod ending;
mod summary;

pub(crate) use arguments::Arguments;

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use unspool_profile::{Format, Profile};
use unspool_sampler::{Launch, Recorder, Target};

use crate::destination::Destination;
use crate::invoker;
use crate::output::Outputs;
use crate::terminal::{self, Progress};
use assemble::{Assembly, Tally};
use ending::{Ending, Reason, Signals};

/// Waking costs as much as dozens of samples, so we do it this rarely unless the rings or a signal ask for it.
const SLOW_TICK: Duration = Duration::from_secs(2);
/// While a progress line is shown.
const FAST_TICK: Duration = Duration::from_millis(200);
const AFTER_EXIT: Duration = Duration::from_millis(10);

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let outputs = Outputs::check(&arguments.outputs())?;
    let stats_file = arguments.stats.as_deref().map(Destination::check).transpose()?;
    if let Some(file) = stats_file.as_ref().filter(|file| outputs.would_replace(file)) {
        bail!("cannot write {}: --stats and an output both name it", file.path.display());
    }
    arguments.naming.check()?;
    if arguments.no_symbols && !outputs.has(Format::Pprof) {
        terminal::note("only a .pb.gz output can be named later by `unspool symbolize`");
    }

    let signals = Signals::take_over().context("cannot handle signals")?;
    let account = invoker::find().filter(|_| !arguments.as_root);
    let is_demoted = account.is_some();
    let launch =
        (!arguments.command.is_empty()).then(|| Launch::prepare(&arguments.command, signals.original_mask, account));
    let launch = launch.transpose().context("cannot start a process")?;
    let target = launch.as_ref().map_or_else(|| arguments.running_target(), Target::Launch);
    let (options, title) = (arguments.options(), target.to_string());
    let has_gone = target.end_test(arguments.duration.is_none());
    let mut recorder = Recorder::start(&options, &target)?;
    recorder.notes().iter().for_each(terminal::note);

    let (start, started) = (SystemTime::now(), Instant::now());
    let command = match launch.map(Launch::release).transpose() {
        Ok(command) => command,
        Err(error) => return Ok(refuse_command(arguments, &error, is_demoted)),
    };
    if command.is_none() {
        let otherwise = if arguments.all { "until Ctrl-C" } else { "until its end or Ctrl-C" };
        let end =
            arguments.duration.map_or(otherwise.into(), |time| format!("for {}", humantime::format_duration(time)));
        terminal::note(format_args!("recording {title} at {} Hz {end}", options.frequency));
    }
    let mut ending =
        Ending::new(signals, command, has_gone, arguments.duration.and_then(|time| started.checked_add(time)));
    let mut tally = Tally::default();
    let reason = sample_until_ended(&mut recorder, &mut ending, &mut tally, started)?;
    let duration = started.elapsed();
    let recording = recorder.finish(|sample| tally.add(sample))?;
    ending.stop_command(reason);
    recording.notes.iter().for_each(terminal::note);

    let stats = recording.stats.clone();
    let period = Duration::from_nanos(options.period());
    let heading = Profile { title, start: Some(start), duration, period, lost: stats.lost, ..Profile::default() };
    let mut profile = Assembly::new(heading, recording, tally).finish(arguments);
    summary::print(&profile, &stats);
    let written = outputs.write(&mut profile);
    let write_stats = |file: Destination| file.write(|out| summary::write_json(&profile, &stats, out));
    let written = written.and(stats_file.map_or(Ok(()), write_stats));
    let status = ending.exit_status(reason);
    written.map(|()| status)
}

fn sample_until_ended(
    recorder: &mut Recorder,
    ending: &mut Ending,
    tally: &mut Tally,
    started: Instant,
) -> Result<Reason> {
    let progress = Progress::new();
    let tick = if progress.is_shown() { FAST_TICK } else { SLOW_TICK };
    let (mut next_tick, mut pause) = (started + tick, tick);
    loop {
        let until = ending.deadline.map_or(next_tick, |deadline| deadline.min(next_tick));
        let wait = until.saturating_duration_since(Instant::now());
        let woken = recorder.poll(wait, Some(ending.as_fd()), |sample| tally.add(sample))?;
        let now = Instant::now();
        if woken.by_interrupt || now >= until {
            if let Some(reason) = ending.reason() {
                return Ok(reason);
            }
            let samples = terminal::counted(recorder.stats().samples, "sample");
            progress.show(format_args!("recording, {:.1} s, {samples}", (now - started).as_secs_f64()));
            pause = tick.min(2 * pause);
            next_tick = now + pause;
        }
        // A process lingers after its exit record, so we look again and again, ever less often.
        if woken.saw_exit && ending.awaits_others() {
            pause = AFTER_EXIT;
            next_tick = next_tick.min(now + pause);
        }
    }
}

/// Says why the command did not start, and gives the status that a shell would.
fn refuse_command(arguments: &Arguments, error: &io::Error, is_demoted: bool) -> ExitCode {
    let (cause, status) = match error.kind() {
        io::ErrorKind::NotFound => {
            ("no such command, or its interpreter is missing; check its name and PATH".into(), 127)
        }
        io::ErrorKind::PermissionDenied if is_demoted => {
            ("permission denied; under sudo it runs as you, unless you give --as-root".into(), 126)
        }
        io::ErrorKind::PermissionDenied => ("permission denied; it must be an executable file".into(), 126),
        _ => (error.to_string(), 126),
    };
    terminal::note(format_args!("cannot run {}: {cause}", arguments.command[0].display()));
    ExitCode::from(status)
}
