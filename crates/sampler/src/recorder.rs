//! Drains the rings, in an order that puts every change before the samples that depend on it.
//!
//! Each round first reads the clock, and then handles only what happened before that horizon. A record is in its ring
//! before the system call that caused it returns, so whatever a sample before the horizon depends on has been read.
//! No delay is needed to be sure of that.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use unspool_profile::Thread;
use unspool_unwind::Cut;

use crate::cpus::Watch;
use crate::error::{Context, Result};
use crate::files::{Builder, Files};
use crate::generated::Follower;
use crate::kernel::Arrived;
use crate::losses::{ClockReport, Throttling};
use crate::perf::{self, Change, Events, Record, Ring, Scope};
use crate::pipeline::{Arrival, Pipeline};
use crate::process::Processes;
use crate::runtime::Services;
use crate::setup::{self, Opened, Samples};
use crate::urgency::Urgency;
use crate::{Location, Name, Options, Sample, SampledFile, Stack, Stats, Target};

/// How long the last samples may wait for their tables.
const LAST_TABLES: Duration = Duration::from_secs(20);

/// How often the CPUs are listed when nothing announces a change.
const BETWEEN_CPU_CHECKS: Duration = Duration::from_secs(2);

/// A recording in progress.
pub struct Recorder {
    clock: Events,
    changes: Events,
    cpus: Watch,
    cpus_checked: Instant,
    change_rings: Vec<Ring>,
    samples: Samples,
    scope: Scope,
    period: u64,
    /// Changes that have been read but not applied, in time order.
    queue: VecDeque<(u64, Change)>,
    throttling: Throttling,
    pipeline: Pipeline,
    notes: Vec<String>,
    /// Those that are for the end.
    late_notes: Vec<String>,
    _urgency: Urgency,
}

/// What the ids in a recording's samples stand for.
#[non_exhaustive]
pub struct Recording {
    /// By [`Sample::thread`].
    pub threads: Vec<Thread>,
    /// By [`Sample::stack`]. Some may be no sample's.
    pub stacks: Vec<Stack>,
    /// By the ids in [`Stack::frames`].
    pub locations: Vec<Location>,
    /// By [`crate::NameId`].
    pub names: Vec<Name>,
    /// By [`crate::FileId`].
    pub files: Vec<SampledFile>,
    /// What became of every sample.
    pub stats: Stats,
    /// What the user should know of how it went.
    pub notes: Vec<String>,
}

/// What [`Recorder::poll`] noticed.
#[derive(Clone, Copy, Debug)]
pub struct Woken {
    /// Its `interrupt` is readable.
    pub by_interrupt: bool,
    /// The last thread of a process among the targets has begun to exit.
    pub saw_exit: bool,
}

impl Recorder {
    /// Starts sampling. A [`crate::Launch`] is to be released afterwards.
    pub fn start(options: &Options, target: &Target<'_>) -> Result<Self> {
        let Opened { cpus, scope, change_rings, changes, clock, samples, publisher, notes } =
            setup::open(options, target)?;
        let arena = publisher.as_ref().map(|publisher| publisher.arena().clone());
        let builder = Builder::start(arena, options.debug_folders.clone()).cannot("start a thread")?;
        builder.make_room(1);
        let only_known = target.is_part_of(&scope);
        let follower = Follower::new(Duration::from_nanos(options.period()));
        let services = Services { publisher, follower, serials: Default::default() };
        let (mut processes, mut files) = (Processes::new(services, only_known), Files::new(builder));
        match target {
            Target::Launch(launch) => processes.expect(launch.pid()),
            _ => target.running_pids().into_iter().for_each(|pid| processes.attach(pid, &mut files)),
        }
        clock.enable(true).cannot("start the clock")?;
        Ok(Self {
            clock,
            changes,
            cpus,
            cpus_checked: Instant::now(),
            change_rings,
            samples,
            scope,
            period: options.period(),
            queue: VecDeque::new(),
            throttling: Throttling::default(),
            pipeline: Pipeline::new(processes, files, options.memory_limit as usize),
            notes,
            late_notes: Vec::new(),
            _urgency: Urgency::raise(),
        })
    }

    /// What the user should know of how this machine is being sampled.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The counts so far. Some losses are known only at the end.
    pub fn stats(&self) -> &Stats {
        &self.pipeline.stats
    }

    /// Waits for work, for `timeout`, or for `interrupt` to be readable; then passes each finished sample to `sink`.
    /// The rings end the wait before they fill, so the timeout can be long, but the next call must come at once.
    pub fn poll(
        &mut self,
        timeout: Duration,
        interrupt: Option<BorrowedFd<'_>>,
        sink: impl FnMut(Sample),
    ) -> Result<Woken> {
        let mut sources: Vec<_> =
            interrupt.into_iter().chain(self.change_rings.iter().map(|ring| ring.event().as_fd())).collect();
        sources.push(self.pipeline.files.builder().as_fd());
        match &self.samples {
            Samples::Walked(_, ring) => sources.push(ring.as_fd()),
            Samples::Copied(rings) => sources.extend(rings.iter().map(|ring| ring.event().as_fd())),
        }
        sources.extend(self.cpus.source());
        let mut sources: Vec<_> = sources.into_iter().map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        let timeout = if self.queue.is_empty() { timeout + Duration::from_micros(999) } else { Duration::ZERO };
        match poll(&mut sources, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error).cannot("wait for samples"),
        }
        let by_interrupt = interrupt.is_some() && sources[0].any() == Some(true);
        let is_announced = self.cpus.source().and(sources.last()).is_some_and(|source| source.any() == Some(true));
        self.drain();
        if is_announced || self.cpus_checked.elapsed() >= BETWEEN_CPU_CHECKS {
            self.follow_cpus();
        }
        self.pipeline.finished.drain(..).for_each(sink);
        Ok(Woken { by_interrupt, saw_exit: self.pipeline.processes.take_saw_exit() })
    }

    fn follow_cpus(&mut self) {
        self.cpus_checked = Instant::now();
        for cpu in self.cpus.newly_online().unwrap_or_default() {
            let note = match self.cover(cpu) {
                Ok(()) => format!("CPU {cpu} came online, and was sampled from when that was noticed"),
                Err(error) => format!("CPU {cpu} came online, and cannot be sampled: {error}"),
            };
            if !self.late_notes.contains(&note) {
                self.late_notes.push(note);
            }
        }
    }

    fn cover(&mut self, cpu: u32) -> std::io::Result<()> {
        // Events that follow threads outlive a CPU's absence.
        if matches!(self.scope, Scope::Threads(_)) && self.change_rings.iter().any(|ring| ring.cpu() == cpu) {
            return Ok(());
        }
        let ring = Ring::of(cpu, &mut self.change_rings, true)?;
        self.changes.add(&self.scope, ring, None)?;
        self.queue.push_back((perf::now(), Change::Lost));
        match &mut self.samples {
            Samples::Walked(program, _) => self.clock.add(&self.scope, ring, Some(program.fd())),
            Samples::Copied(rings) => self.clock.add(&self.scope, Ring::of(cpu, rings, false)?, None),
        }
    }

    fn drain(&mut self) {
        let horizon = perf::now();
        let Self { change_rings, samples, queue, throttling, pipeline, period, .. } = self;
        for ring in change_rings {
            let (was_full, mut last) = (ring.is_full(), 0);
            // Stopping at the horizon keeps a storm of changes from holding up the samples.
            while let Some(time) = ring.next_time() {
                let cpu = ring.cpu();
                ring.take(|record| match record {
                    Record::Change(change) => queue.push_back((time, change)),
                    Record::Lost(_) => queue.push_back((time, Change::Lost)),
                    Record::Throttled(on) => throttling.note(cpu, time, on),
                    Record::Sample(_) => {}
                });
                if time > horizon {
                    break;
                }
                last = time;
            }
            queue.extend(was_full.then_some((last, Change::Lost)));
        }
        queue.make_contiguous().sort_by_key(|&(time, _)| time);
        let mut apply_changes = |pipeline: &mut Pipeline, until: u64| {
            while let Some((time, change)) = queue.pop_front_if(|(time, _)| *time <= until) {
                pipeline.change(time, change);
            }
        };

        let is_drained = match samples {
            Samples::Walked(_, ring) => ring.drain(horizon, |arrived| match arrived {
                Arrived::Sample(walked) => {
                    apply_changes(pipeline, walked.header.time);
                    pipeline.walked(walked);
                }
                Arrived::Text(text) => {
                    apply_changes(pipeline, text.part.time);
                    pipeline.processes.take_text(&text);
                }
            }),
            Samples::Copied(rings) => loop {
                let next =
                    rings.iter_mut().filter_map(|ring| Some((ring.next_time()?, ring))).min_by_key(|next| next.0);
                let Some((time, ring)) = next.filter(|&(time, _)| time <= horizon) else { break true };
                apply_changes(pipeline, time);
                let cpu = ring.cpu();
                ring.take(|record| match record {
                    // Pid 0 is outside our pid namespace.
                    Record::Sample(sample) if sample.task.pid != 0 => {
                        pipeline.copied(Arrival { time, task: sample.task, cpu, weight: *period }, sample);
                    }
                    Record::Lost(count) => pipeline.stats.lost += count,
                    Record::Throttled(on) => throttling.note(cpu, time, on),
                    _ => {}
                });
            },
        };
        if is_drained {
            apply_changes(pipeline, horizon);
        }
        pipeline.catch_up(horizon);
    }

    /// Stops sampling, and passes the last samples to `sink`.
    pub fn finish(mut self, mut sink: impl FnMut(Sample)) -> Result<Recording> {
        self.clock.enable(false).cannot("stop the clock")?;
        let (stopped_at, deadline) = (perf::now(), Instant::now() + LAST_TABLES);
        self.poll(Duration::ZERO, None, &mut sink)?;
        while self.pipeline.is_waiting() && Instant::now() < deadline {
            self.poll(Duration::from_millis(100), None, &mut sink)?;
        }
        self.pipeline.give_up();
        self.pipeline.release_held();
        self.pipeline.finished.drain(..).for_each(sink);

        let Pipeline { processes, files, stacks, mut stats, .. } = self.pipeline;
        let (time, dropped) = self.clock.totals();
        // A ring reports its losses only with the next record that fits, which may never come.
        stats.lost = stats.lost.max(dropped);
        let mut clock = ClockReport {
            ticks: time / self.period,
            throttled: self.throttling.total(stopped_at) / self.period,
            cpus: self.change_rings.len(),
            runs: None,
        };
        if let Samples::Walked(program, _) = &self.samples {
            let counters = program.counters()?;
            (stats.lost, clock.runs) = (stats.lost + counters.lost, Some(counters.runs));
            stats.verified_instructions = program.verified_instructions;
        }
        stats.tables_built = files.tables_built;
        let mut notes = self.late_notes;
        notes.extend(stacks.names.notes.iter().cloned());
        notes.extend(clock.settle(&self.scope, &mut stats));
        if stats.tables_built > 2 * files.sampled_count() as u64 {
            notes.push(format!(
                "tables were evicted {} times, and built again; raise --memory-limit",
                stats.tables_evicted
            ));
        }
        if stats.truncated.get(Cut::Overloaded.reason()).is_some_and(|&count| 100 * count > stats.samples) {
            notes.push("samples had no room to wait for their tables; raise --memory-limit or lower -F".into());
        }
        let (threads, files) = (processes.into_sampled_threads(), files.into_sampled());
        let names = stacks.names.by_id();
        Ok(Recording { threads, stacks: stacks.stacks, locations: stacks.locations, names, files, stats, notes })
    }
}
