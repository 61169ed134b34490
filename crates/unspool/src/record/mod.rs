//! `unspool record`

mod arguments;
mod event;
mod summary;

pub(crate) use arguments::Arguments;

use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use unspool_profile::{Format, Profile};
use unspool_sampler::{Recorder, Stats};

use crate::assemble::Assembly;
use crate::destination::Destination;
use crate::ending::{Ending, Reason, Signals};
use crate::output::Outputs;
use crate::sudo;
use crate::tally::Tally;
use crate::terminal::{self, Progress};

/// Waking costs as much as dozens of samples, so we do it this rarely unless the rings or a signal
/// ask for it.
const SLOW_TICK: Duration = Duration::from_secs(2);
/// While a progress line is shown.
const FAST_TICK: Duration = Duration::from_millis(200);
const AFTER_EXIT: Duration = Duration::from_millis(10);

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.sudo.is_needed() {
        return sudo::run_again();
    }
    crate::invoker::take_descriptors();
    let outputs = Outputs::check(&arguments.outputs())?.with_privacy(arguments.privacy);
    let stats_file = arguments
        .stats
        .as_deref()
        .map(Destination::check)
        .transpose()?;
    if let Some(file) = stats_file
        .as_ref()
        .filter(|file| outputs.would_replace(file))
    {
        bail!(
            "cannot write {}: --stats and an output both name it",
            file.path.display()
        );
    }
    arguments.naming.check()?;
    if arguments.no_symbols && !outputs.has(Format::Pprof) {
        terminal::note("only a .pb.gz output can be named later by `unspool symbolize`");
    }

    let signals = Signals::take_over().context("cannot handle signals")?;
    let (options, measure, unit) = arguments.options()?;
    let launch = arguments.sampling.prepare(&signals)?;
    let target = arguments.sampling.target(launch.as_ref());
    // Before the command runs, since it may remove the files that it is given.
    let title = arguments.sampling.title(&target, arguments.privacy);
    let has_gone = target.end_test(arguments.duration.is_none());
    let mut recorder = Recorder::start(&options, &target)?;
    recorder.notes().iter().for_each(terminal::note);

    let (start, started) = (SystemTime::now(), Instant::now());
    let command = match arguments.sampling.release(launch) {
        Ok(command) => command,
        Err(status) => return Ok(status),
    };
    let is_cpu = measure.is_samples();
    if command.is_none() {
        let what = if is_cpu {
            format!("at {} Hz", options.frequency)
        } else {
            format!("({})", measure.name)
        };
        announce(arguments, &title, recorder.descendant_count(), &what);
    }
    let mut ending = Ending::new(
        signals,
        command,
        has_gone,
        arguments
            .duration
            .and_then(|time| started.checked_add(time)),
    );
    let mut tally = Tally::new(unit).timed_from(recorder.started_at());
    let reason = sample_until_ended(&mut recorder, &mut ending, &mut tally, started)?;
    let duration = started.elapsed();
    ending.note_processes(&recorder);
    let recording = recorder.finish(|sample| tally.add(sample))?;
    ending.stop_command(reason);
    recording.notes.iter().for_each(terminal::note);

    let stats = recording.stats.clone();
    let period = Duration::from_nanos(if is_cpu { options.period() } else { 0 });
    let heading = Profile {
        title,
        title_is_safe: !arguments.privacy.with_source,
        start: Some(start),
        duration,
        ran_to_end: ending.ran_to_end(reason),
        failure: ending.failure(reason),
        measures: vec![measure],
        period,
        lost: stats.lost,
        ..Profile::default()
    };
    let mut profile =
        Assembly::new(heading, recording, tally).finish(&arguments.naming, arguments.no_symbols);
    summary::print(&profile, &stats, &arguments.sampling);

    // Seeing a command out can take seconds, so files come first. But a pipe can block for ever,
    // and signals then kill us, so by that time nothing must be left to clean up.
    let stats_file = stats_file.as_ref();
    if outputs.has_stream() || stats_file.is_some_and(Destination::is_stream) {
        let status = ending.exit_status(reason);
        write(&mut profile, &stats, &outputs, stats_file).map(|()| status)
    } else {
        let written = write(&mut profile, &stats, &outputs, stats_file);
        let status = ending.exit_status(reason);
        written.map(|()| status)
    }
}

/// Says what is being recorded of a running target, and when that ends.
fn announce(arguments: &Arguments, title: &str, descendants: usize, what: &str) {
    let mut subject = title.to_owned();
    if descendants > 0 {
        subject += &format!(
            " and {}",
            terminal::counted(descendants as u64, "descendant")
        );
    }
    let end = match arguments.duration {
        Some(time) => format!("for {}", humantime::format_duration(time)),
        None if arguments.sampling.all => "until Ctrl-C".into(),
        None if descendants > 0 => format!("until the end of {title} or Ctrl-C"),
        None => "until its end or Ctrl-C".into(),
    };
    terminal::note(format_args!("recording {subject} {what} {end}"));
}

/// Writes all that it can. A pipe can block, so a file of figures goes before the outputs and a
/// pipe after them.
fn write(
    profile: &mut Profile,
    stats: &Stats,
    outputs: &Outputs,
    stats_file: Option<&Destination>,
) -> Result<()> {
    let Some(stats_file) = stats_file else {
        return outputs.write(profile);
    };
    if stats_file.is_stream() {
        let written = outputs.write(profile);
        written.and(stats_file.write(|out| summary::write_json(profile, stats, out)))
    } else {
        let filed = stats_file.write(|out| summary::write_json(profile, stats, out));
        outputs.write(profile).and(filed)
    }
}

fn sample_until_ended(
    recorder: &mut Recorder,
    ending: &mut Ending,
    tally: &mut Tally,
    started: Instant,
) -> Result<Reason> {
    let progress = Progress::new();
    let tick = if progress.is_shown() {
        FAST_TICK
    } else {
        SLOW_TICK
    };
    let (mut next_tick, mut pause) = (started + tick, tick);
    loop {
        let until = ending
            .deadline
            .map_or(next_tick, |deadline| deadline.min(next_tick));
        let wait = until.saturating_duration_since(Instant::now());
        let woken = recorder.poll(wait, Some(ending.as_fd()), |sample| tally.add(sample))?;
        let now = Instant::now();
        if woken.by_interrupt || now >= until {
            if let Some(reason) = ending.reason() {
                return Ok(reason);
            }
            let samples = terminal::counted(recorder.stats().samples, "sample");
            progress.show(format_args!(
                "recording, {:.1} s, {samples}",
                (now - started).as_secs_f64()
            ));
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
