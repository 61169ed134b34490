//! A recording, from its start to its results.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use unspool_profile::Thread;
use unspool_unwind::Cut;

use crate::events::attach::Attachment;
use crate::events::losses::{ClockReport, share};
use crate::events::setup::{self, Opened};
use crate::events::sources::Sources;
use crate::files::{Builder, Files};
use crate::generated::Follower;
use crate::pipeline::Pipeline;
use crate::process::Processes;
use crate::runtime::Services;
use crate::waits::Waits;
use crate::{
    Description, FileId, Location, Name, Options, Sample, SampledFile, Stack, Stats, Target,
};
use unspool_linux::cpus::Watch;
use unspool_linux::error::{Context, Result};
use unspool_linux::perf::{self, EventKind};
use unspool_linux::steal::Steal;
use unspool_linux::target::remove_abandoned_cgroups;
use unspool_linux::urgency::Urgency;

/// How long the last samples may wait for their tables.
const LAST_TABLES: Duration = Duration::from_secs(20);
/// How long perf maps and jitdumps are read for at the end of a recording, and of a part of one.
const LAST_READING: [Duration; 2] = [Duration::from_secs(5), Duration::from_millis(100)];
/// How often the CPUs are listed when nothing announces a change.
const BETWEEN_CPU_CHECKS: Duration = Duration::from_secs(2);
/// The longest sleep while there are waits without a stack.
const WATCHFUL: Duration = Duration::from_millis(4);
const BETWEEN_LOOKS_FOR_WAITS: Duration = Duration::from_millis(40);

/// A recording in progress.
pub struct Recorder {
    sources: Sources,
    attachment: Option<Attachment>,
    steal_at_start: Steal,
    cpus: Watch,
    cpus_checked: Instant,
    started_at: u64,
    /// Of the event whose count says how many samples were due.
    period: u64,
    pipeline: Pipeline,
    notes: Vec<String>,
    /// Those that are for the end.
    late_notes: Vec<String>,
    _urgency: Urgency,
}

/// What the ids in the samples of a recording, or of a part of one, stand for.
#[non_exhaustive]
pub struct Recording {
    /// By [`Sample::thread`].
    pub threads: Vec<Thread>,
    /// Of the process of each thread; blank without [`Options::describes`].
    pub descriptions: Vec<Arc<Description>>,
    /// By [`Sample::stack`]. Some may be no sample's.
    pub stacks: Vec<Stack>,
    /// By the ids in [`Stack::frames`].
    pub locations: Vec<Location>,
    /// By [`crate::NameId`].
    pub names: Vec<Name>,
    /// Those of the locations, and others that walks have entered.
    pub files: BTreeMap<FileId, SampledFile>,
    /// What became of every sample since the recording began.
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
        remove_abandoned_cgroups();
        let Opened {
            cpus,
            mut sources,
            publisher,
            mut notes,
        } = setup::open(options, target)?;
        let attachment = match target {
            Target::Pids(pids) => Some(Attachment::start(pids, options, &mut sources)?),
            _ => None,
        };
        notes.extend(attachment.as_ref().and_then(Attachment::note));
        let arena = publisher
            .as_ref()
            .map(|publisher| publisher.arena().clone());
        let builder =
            Builder::start(arena, options.debug_folders.clone()).cannot("start a thread")?;
        builder.make_room(1);
        let only_known = target.is_part_of(&sources.scope);
        let follower = Follower::new(Duration::from_nanos(options.period()));
        let services = Services {
            publisher,
            follower,
            serials: Default::default(),
        };
        let mut processes = Processes::new(services, only_known, options);
        let mut files = Files::new(builder, options).cannot("start a thread")?;
        if let Target::Launch(launch) = target {
            processes.expect(launch.pid());
        }
        for pid in target
            .members()
            .into_iter()
            .chain(attachment.iter().flat_map(Attachment::pids))
        {
            processes.attach(pid, &mut files);
        }
        let steal_at_start = Steal::read();
        sources.enable(true).cannot("start sampling")?;
        let mut waits = options.trigger.sees_waits().then(Waits::default);
        if let Some((events, _)) = &sources.switches {
            events.enable(true).cannot("follow context switches")?;
        }
        let started_at = perf::now();
        waits.iter_mut().for_each(|waits| {
            processes
                .tasks()
                .for_each(|task| waits.assume(task, started_at))
        });
        Ok(Self {
            sources,
            attachment,
            steal_at_start,
            cpus,
            cpus_checked: Instant::now(),
            started_at,
            period: options.trigger.event_period().unwrap_or(options.period()),
            pipeline: Pipeline::new(processes, files, waits, options.memory_limit as usize),
            notes,
            late_notes: Vec::new(),
            _urgency: Urgency::raise(),
        })
    }

    /// When sampling began, by the clock of [`Sample::time`].
    pub fn started_at(&self) -> u64 {
        self.started_at
    }

    /// What the user should know of how this machine is being sampled.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// How many descendants of [`Target::Pids`] were attached to.
    pub fn descendant_count(&self) -> usize {
        self.attachment
            .as_ref()
            .map_or(0, Attachment::descendant_count)
    }

    /// The processes among the targets that had not exited at the last poll.
    pub fn live_pids(&self) -> Vec<u32> {
        let processes = &self.pipeline.processes;
        let live_tasks = processes.tasks().filter(|&task| processes.is_live(task));
        let pids: BTreeSet<u32> = live_tasks.map(|task| task.pid).collect();
        pids.into_iter().collect()
    }

    /// The counts so far, but for losses.
    pub fn stats(&self) -> &Stats {
        &self.pipeline.stats
    }

    /// Waits for work, for `timeout`, or for `interrupt` to be readable; then passes each finished
    /// sample to `sink`. The rings end the wait before they fill, so the timeout can be long, but
    /// the next call must come at once.
    pub fn poll(
        &mut self,
        timeout: Duration,
        interrupt: Option<BorrowedFd<'_>>,
        sink: impl FnMut(Sample),
    ) -> Result<Woken> {
        let ours = self
            .sources
            .descriptors()
            .chain([self.pipeline.files.builder().as_fd()]);
        let sources = interrupt.into_iter().chain(ours).chain(self.cpus.source());
        let mut sources: Vec<_> = sources
            .map(|source| PollFd::new(source, PollFlags::POLLIN))
            .collect();
        let timeout = timeout.min(self.pipeline.files.longest_sleep());
        let timeout = match &self.pipeline.waits {
            _ if self.sources.has_backlog() => Duration::ZERO,
            Some(waits) if waits.is_watching() || self.sources.is_resting() => {
                timeout.min(WATCHFUL)
            }
            Some(_) => timeout.min(BETWEEN_LOOKS_FOR_WAITS),
            None => timeout,
        };
        let timeout = timeout.min(
            self.attachment
                .as_ref()
                .map_or(Duration::MAX, Attachment::longest_sleep),
        );
        let timeout = if timeout.is_zero() {
            timeout
        } else {
            timeout.saturating_add(Duration::from_micros(999))
        };
        match poll(
            &mut sources,
            PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX),
        ) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error).cannot("wait for samples"),
        }
        let by_interrupt = interrupt.is_some() && sources[0].any() == Some(true);
        let is_announced = self
            .cpus
            .source()
            .and(sources.last())
            .is_some_and(|source| source.any() == Some(true));
        self.drain();
        if let Some(attachment) = &mut self.attachment
            && let Err(error) = attachment.catch_up(&mut self.sources)
        {
            self.late_notes.push(error.to_string());
        }
        if is_announced || self.cpus_checked.elapsed() >= BETWEEN_CPU_CHECKS {
            self.follow_cpus();
        }
        self.pipeline.give_out(sink);
        Ok(Woken {
            by_interrupt,
            saw_exit: self.pipeline.processes.take_saw_exit(),
        })
    }

    /// Gives the number of stopped threads that it read.
    fn drain(&mut self) -> usize {
        let horizon = perf::now();
        self.sources.drain(horizon, &mut self.pipeline);
        let read = self.pipeline.read_stopped(horizon, self.sources.program());
        self.pipeline.catch_up(horizon);
        read
    }

    fn follow_cpus(&mut self) {
        self.cpus_checked = Instant::now();
        for cpu in self.cpus.newly_online().unwrap_or_default() {
            let note = match self.sources.cover(cpu) {
                Ok(()) => {
                    format!("CPU {cpu} came online, and was sampled from when that was noticed")
                }
                Err(error) => format!("CPU {cpu} came online, and cannot be sampled: {error}"),
            };
            if !self.late_notes.contains(&note) {
                self.late_notes.push(note);
            }
        }
    }

    /// Ends a part of the recording, and passes its last samples to `sink`. Later samples have
    /// other ids, and what only earlier ones needed is let go. This is not for a recording of
    /// waits.
    pub fn take(&mut self, sink: impl FnMut(Sample)) -> Result<Recording> {
        self.drain();
        self.pipeline.release_held(LAST_READING[1]);
        self.pipeline.give_out(sink);
        self.results(perf::now())
    }

    /// Stops sampling, and passes the last samples to `sink`.
    pub fn finish(mut self, mut sink: impl FnMut(Sample)) -> Result<Recording> {
        let deadline = Instant::now() + LAST_TABLES;
        while self.drain() > 0
            && self.pipeline.waits.as_ref().is_some_and(Waits::is_watching)
            && Instant::now() < deadline
        {}
        self.sources.enable(false).cannot("stop sampling")?;
        let stopped_at = perf::now();
        self.sources.drain(stopped_at, &mut self.pipeline);
        self.pipeline.end_waits(stopped_at);
        self.poll(Duration::ZERO, None, &mut sink)?;
        while self.pipeline.is_waiting() && Instant::now() < deadline {
            self.poll(Duration::from_millis(100), None, &mut sink)?;
        }
        self.pipeline.give_up();
        self.pipeline.release_held(LAST_READING[0]);
        self.pipeline.give_out(sink);

        let mut recording = self.results(stopped_at)?;
        let Recording {
            stats,
            notes,
            files,
            ..
        } = &mut recording;
        if stats.tables_built > 2 * files.len() as u64 && stats.tables_evicted > 0 {
            notes.push(format!(
                "tables were evicted {} times, and built again; raise --memory-limit",
                stats.tables_evicted
            ));
        }
        if stats
            .truncated
            .get(Cut::Overloaded.reason())
            .is_some_and(|&count| 100 * count > stats.samples)
        {
            notes.push(
                "samples had no room to wait for their tables; raise --memory-limit or lower -F"
                    .into(),
            );
        }
        Ok(recording)
    }

    fn results(&mut self, now: u64) -> Result<Recording> {
        let (mut stats, mut notes) = (
            self.pipeline.stats.clone(),
            std::mem::take(&mut self.late_notes),
        );
        notes.extend(self.count_losses(now, &mut stats)?);
        stats.tables_built = self.pipeline.files.tables_built;
        stats.verified_instructions = self
            .sources
            .program()
            .and_then(|program| program.verified_instructions);
        let (threads, stacks) = self.pipeline.take(now);
        let (threads, descriptions) = threads.into_iter().unzip();
        notes.extend(stacks.names.notes.iter().cloned());
        let (names, files) = (stacks.names.by_id(), self.pipeline.files.share_sampled());
        self.pipeline.retire_files(now);
        Ok(Recording {
            threads,
            descriptions,
            stacks: stacks.stacks,
            locations: stacks.locations,
            names,
            files,
            stats,
            notes,
        })
    }

    fn count_losses(&self, now: u64, stats: &mut Stats) -> Result<Option<String>> {
        let Sources {
            samplers,
            switches,
            state,
            scope,
            change_rings,
            ..
        } = &self.sources;
        let counters = self
            .sources
            .program()
            .map(|program| program.counters())
            .transpose()?;
        let kind = samplers[0].0;
        let perf::Totals {
            count_by_cpu,
            lost: dropped,
        } = samplers[0].1.totals();
        let shared_runs = counters
            .filter(|_| matches!(scope, perf::Scope::Machine))
            .map(|counters| counters.runs);
        let dropped = shared_runs.map_or(dropped, |runs| share(dropped, stats.samples, runs));
        // A ring reports its losses only with the next record that fits, which may never come.
        stats.lost = state.lost.max(dropped) + counters.map_or(0, |counters| counters.lost);
        if let Some((events, _)) = switches {
            // A switch whose stack is lost still has its time counted. Each has two records.
            let lost_switches = events
                .totals()
                .lost
                .div_ceil(2)
                .max(self.pipeline.losses_of_switches);
            stats.lost = lost_switches
                + if kind == EventKind::Clock {
                    stats.lost
                } else {
                    0
                };
            return Ok(None);
        }
        // A uprobe with a program counts nothing, and misses no run.
        if matches!(kind, EventKind::Call { .. }) && counters.is_some() {
            return Ok(None);
        }
        // What a filter has left out is not missing.
        if counters.is_none() && self.pipeline.processes.has_filter() {
            return Ok(None);
        }
        let count: u64 = count_by_cpu.values().sum();
        let stolen = match kind {
            EventKind::Clock => Steal::read().most_since(&self.steal_at_start, &count_by_cpu),
            _ => 0,
        };
        let clock = ClockReport {
            ticks: (count / self.period).saturating_sub(state.duplicates.dropped),
            most_stolen: stolen / self.period,
            throttled: if kind == EventKind::Clock {
                state.throttling.total(now) / self.period
            } else {
                0
            },
            cpus: change_rings.len(),
            runs: counters.map(|counters| counters.runs),
        };
        Ok(clock
            .settle(scope, stats)
            .filter(|_| kind == EventKind::Clock))
    }
}
