//! `unspool agent`. This thread only samples. It hands each interval to the [keeper], and never
//! waits for it.

mod arguments;
mod backlog;
mod idle;
mod keeper;
mod labels;
mod metrics;
mod namer;
mod pods;
mod push;
mod storing;
mod writer;

pub(crate) use arguments::Arguments;

use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use unspool_profile::Profile;
use unspool_sampler::{Recorder, Recording};
use unspool_store::Retention;

use crate::ending::{Ending, Reason, Signals};
use crate::http::Server;
use crate::tally::Tally;
use crate::terminal;
use keeper::{Interval, Keeper};
use labels::Labeller;
use metrics::Metrics;
use writer::Store;

/// How often it looks whether its targets are still there.
const TICK: Duration = Duration::from_secs(2);
/// The wall clock has been set if it strays this far from the steady one within an interval.
const CLOCK_STEP: Duration = Duration::from_millis(500);

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    arguments.naming.check()?;
    let labeller = Arc::new(Labeller::new(&arguments.labels));
    let mut options = arguments
        .sampling
        .options(arguments.frequency, &arguments.naming.debug_folders);
    (options.describes, options.filter) = (true, labeller.filter(&arguments.matchers)?);
    let settings = arguments.pushing.settings()?;
    let signals = Signals::take_over().context("cannot handle signals")?;
    let launch = arguments.sampling.prepare(&signals)?;
    let retention = Retention {
        age: arguments.max_age,
        bytes: arguments.max_size,
    };
    let store = arguments
        .data
        .as_deref()
        .map(|folder| Store::open(folder, retention))
        .transpose()?;
    let server = arguments.listen.map(Server::bind).transpose()?;

    // Threads that start before the recorder do not share its priority.
    let places = arguments
        .data
        .iter()
        .map(|data| data.display().to_string())
        .chain(settings.iter().map(ToString::to_string));
    let places = places.collect::<Vec<_>>().join(" and ");
    let push = settings.map(|settings| {
        arguments.pushing.start(
            settings,
            arguments.data.as_deref(),
            arguments.naming.options(),
        )
    });
    let push = push.transpose()?;
    let inlet = push.as_ref().map(|push| push.inlet.clone());
    let metrics = Arc::new(Metrics::new(
        arguments.interval,
        inlet.as_ref().map(|inlet| inlet.pusher.clone()),
    ));
    let store = store.map(|store| (store, arguments.backlog_size));
    let mut keeper = Keeper::start(
        store,
        inlet,
        labeller,
        arguments.naming.options(),
        metrics.clone(),
    )?;
    if let Some(server) = server {
        terminal::note(format_args!(
            "metrics are at http://{}/metrics",
            server.address
        ));
        let metrics = metrics.clone();
        std::thread::Builder::new()
            .name("unspool-http".into())
            .spawn(move || server.run(move |request, _| metrics.answer(request)))?;
    }
    let target = arguments.sampling.target(launch.as_ref());
    let (title, has_gone) = (target.to_string(), target.end_test(false));
    let mut recorder = Recorder::start(&options, &target)?;
    recorder.notes().iter().for_each(terminal::note);
    let mut clock = Clock::new(arguments.interval);
    let command = match arguments.sampling.release(launch) {
        Ok(command) => command,
        Err(status) => return Ok(status),
    };
    terminal::note(format_args!(
        "recording {title} at {} Hz into {places}",
        options.frequency
    ));

    let (mut ending, period) = (
        Ending::new(signals, command, has_gone, None),
        options.period(),
    );
    let mut tally = Tally::new(period);
    let close = |(start, duration), recording: Recording, tally| {
        metrics.sampled(&recording.stats);
        let heading = Profile {
            start: Some(start),
            duration,
            period: Duration::from_nanos(period),
            ..Profile::default()
        };
        Interval {
            heading,
            recording,
            tally,
        }
    };
    let mut looked_at = Instant::now();
    let reason: Reason = loop {
        let woken = recorder.poll(
            clock.remaining().min(TICK),
            Some(ending.as_fd()),
            |sample| tally.add(sample),
        )?;
        if woken.by_interrupt || looked_at.elapsed() >= TICK {
            looked_at = Instant::now();
            if let Some(reason) = ending.reason() {
                break reason;
            }
        }
        if clock.remaining().is_zero() {
            let (times, recording) = (clock.advance(), recorder.take(|sample| tally.add(sample))?);
            keeper.give(close(
                times,
                recording,
                std::mem::replace(&mut tally, Tally::new(period)),
            ));
        }
    };
    ending.note_processes(&recorder);
    let (times, recording) = (
        clock.advance(),
        recorder.finish(|sample| tally.add(sample))?,
    );
    let keeper = keeper.give_last(close(times, recording, tally));
    ending.stop_command(reason);
    if let Some(push) = push {
        push.finish();
    }
    let finished = keeper.finish();
    terminal::note(format_args!("stopped after {}", metrics.summary()));
    let status = ending.exit_status(reason);
    finished.map(|()| status)
}

/// Intervals end at multiples of their length on the wall clock, so a range of whole minutes has
/// whole intervals.
struct Clock {
    length: Duration,
    start: SystemTime,
    /// The same moment, and the planned end, by the steady clock.
    started: Instant,
    planned: Duration,
}

impl Clock {
    fn new(length: Duration) -> Self {
        Self::at(length, SystemTime::now(), Instant::now())
    }

    fn at(length: Duration, start: SystemTime, started: Instant) -> Self {
        let into = start
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_nanos()
            % length.as_nanos();
        Self {
            length,
            start,
            started,
            planned: length - Duration::from_nanos(into as u64),
        }
    }

    fn remaining(&self) -> Duration {
        self.planned.saturating_sub(self.started.elapsed())
    }

    /// Ends the interval, and gives its start and length.
    fn advance(&mut self) -> (SystemTime, Duration) {
        let (elapsed, now) = (self.started.elapsed(), SystemTime::now());
        let is_on_time = elapsed
            .checked_sub(self.planned)
            .is_some_and(|late| late < CLOCK_STEP.min(self.length / 2));
        let (start, duration) = (self.start, if is_on_time { self.planned } else { elapsed });
        let stray = now
            .duration_since(start + elapsed)
            .unwrap_or_else(|early| early.duration());
        *self = if stray < CLOCK_STEP {
            Self::at(self.length, start + duration, self.started + duration)
        } else {
            Self::new(self.length)
        };
        (start, duration)
    }
}
