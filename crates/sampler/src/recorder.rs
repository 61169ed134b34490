//! A recording, from its start to its results.
//!
//! It goes in rounds. Each sleeps until there is enough to do, drains the rings into the
//! [`Pipeline`], and gives the finished samples to the caller.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use unspool_linux::cpus::Watch;
use unspool_linux::error::{Context, Result};
use unspool_linux::perf::{self, Trigger};
use unspool_linux::target::{Target, remove_abandoned_cgroups};
use unspool_linux::this_process::trim_allocator;
use unspool_linux::this_thread::Urgency;
use unspool_runtimes::Follower;

use crate::events::accounting::Accounting;
use crate::events::attach::Attachment;
use crate::events::heap_setup;
use crate::events::setup::{self, Opened};
use crate::events::sources::Sources;
use crate::files::{Closer, Files, Tables, Waker};
use crate::heap::Heap;
use crate::options::Options;
use crate::pipeline::{Pipeline, Sample};
use crate::processes::{Processes, Strangers};
use crate::recording::Recording;
use crate::sleep::{await_files, await_readable};
use crate::stats::Stats;
use crate::waits::Waits;

/// How long sampling waits to begin while the files of running processes are being opened.
const FIRST_FILES: Duration = Duration::from_secs(2);
/// How long the end of a part waits for files that are being opened or read.
const LAST_FILES_OF_PART: Duration = Duration::from_millis(20);
/// How long the last samples may wait for their tables.
const LAST_TABLES: Duration = Duration::from_secs(20);
/// How long perf maps and jitdumps are read for at the end of a recording, and of a part of one.
const LAST_NAMES: Duration = Duration::from_secs(5);
const LAST_NAMES_OF_PART: Duration = Duration::from_millis(100);
/// How often the CPUs are listed when nothing announces a change.
const BETWEEN_CPU_CHECKS: Duration = Duration::from_secs(2);
/// The longest sleep while there are waits without a stack, and while there may come to be some.
const SLEEP_WITH_STACKLESS_WAITS: Duration = Duration::from_millis(4);
const SLEEP_WITH_WAITS: Duration = Duration::from_millis(40);

/// With no kernel walker, a runtime's frames are read from its process, so its samples must not
/// wait. That lasts for so many nanoseconds after the last of them.
const SLEEP_WITH_RUNTIMES: Duration = Duration::from_millis(2);
const RUNTIMES_LINGER: u64 = 1_000_000_000;

/// A recording in progress.
pub struct Recorder {
    sources: Sources,
    attachment: Option<Attachment>,
    accounting: Accounting,
    cpus: Watch,
    cpus_checked: Instant,
    started_at: u64,
    pipeline: Pipeline,
    /// Readable when a worker has finished a job.
    waker: Waker,
    notes: Vec<String>,
    /// Those that are for the end.
    late_notes: Vec<String>,
    _urgency: Urgency,
}

/// What [`Recorder::poll`] noticed.
#[derive(Clone, Copy, Debug)]
pub struct Woken {
    /// Its `interrupt` is readable.
    pub by_interrupt: bool,
    /// The last thread of a process among the targets has begun to exit.
    pub saw_exit: bool,
}

/// What ended a sleep, other than the rings.
struct Signals {
    has_finished_job: bool,
    is_interrupted: bool,
    have_cpus_changed: bool,
}

impl Recorder {
    /// Starts sampling. A command that is the target is to be released afterwards.
    pub fn start(options: &Options, target: &Target<'_>) -> Result<Self> {
        remove_abandoned_cgroups();
        let Opened {
            cpus,
            mut sources,
            publisher,
            heap: heap_in_kernel,
            mut notes,
        } = setup::open(options, target)?;
        let mut running = target.members();
        let mut attachment = None;
        if let Target::Pids(pids) = target {
            let attached = Attachment::start(pids, options, &mut sources)?;
            notes.extend(attached.note());
            running.extend(attached.pids());
            attachment = Some(attached);
        }

        // A new thread inherits its priority. Building tables and naming frames are heavy and can
        // wait, but a file must be opened before its process is gone.
        let waker = Waker::new().cannot("make an eventfd")?;
        let arena = publisher
            .as_ref()
            .map(|publisher| publisher.arena().clone());
        let tables = Tables::start(arena, options.debug_folders.clone(), waker.clone())
            .cannot("start a thread")?;
        let closer = Closer::start(options).cannot("start a thread")?;
        let urgency = Urgency::raise();
        let mut files = Files::new(tables, closer, &waker).cannot("start a thread")?;

        let strangers = if target.is_part_of(&sources.scope) {
            Strangers::Ignore
        } else {
            Strangers::Follow
        };
        let follower_waker = waker.clone();
        let follower = Follower::new(
            Duration::from_nanos(options.period()),
            Arc::new(move || follower_waker.wake()),
        );
        let mut processes = Processes::new(publisher, follower, strangers, options);
        if let Target::Launch(launch) = target {
            processes.expect(launch.pid());
        }
        for pid in running {
            processes.attach(pid, &mut files);
        }
        let waits = options.trigger.sees_waits().then(Waits::default);
        let mut pipeline = Pipeline::new(processes, files, waits, options.memory_limit as usize);
        pipeline.measures = options.trigger.counted().len().max(1);
        // The kernel walker reads a runtime's frames only once we have found the runtime in a file.
        await_files(&mut pipeline, &waker, FIRST_FILES)?;
        if let Some(heap_options) = &options.heap {
            let (heap, preloaded) =
                heap_setup::start(heap_options, target, heap_in_kernel, &waker)?;
            sources.preloaded = preloaded;
            pipeline.heap = Some(heap);
            pipeline.counts_allocations = matches!(options.trigger, Trigger::Heap);
            pipeline.pass_news(perf::now());
        }
        if let (Some(heap), Some(heap_options)) = (&mut pipeline.heap, &options.heap) {
            let is_seen = heap_setup::await_probes(heap, heap_options, target);
            // Beside CPU time, the notes are enough.
            if pipeline.counts_allocations {
                is_seen.cannot(format_args!("record the heap of {target}"))?;
            }
            notes.extend(heap.take_notes());
        }

        // Loading the walker has left memory behind.
        trim_allocator();
        let accounting = Accounting::start();
        sources.start_sampling().cannot("start sampling")?;
        let started_at = perf::now();
        pipeline.assume_waits(started_at);
        Ok(Self {
            sources,
            attachment,
            accounting,
            cpus,
            cpus_checked: Instant::now(),
            started_at,
            pipeline,
            waker,
            notes,
            late_notes: Vec::new(),
            _urgency: urgency,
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

    /// What the user should know at once, of what has been found since the last call.
    pub fn take_urgent_notes(&mut self) -> Vec<String> {
        self.pipeline
            .heap
            .as_mut()
            .map(Heap::take_notes)
            .unwrap_or_default()
    }

    /// How many descendants of [`Target::Pids`] were attached to.
    pub fn descendant_count(&self) -> usize {
        self.attachment
            .as_ref()
            .map_or(0, Attachment::descendant_count)
    }

    /// The processes among the targets that had not exited at the last poll.
    pub fn live_pids(&self) -> Vec<u32> {
        let pids: BTreeSet<u32> = self
            .pipeline
            .processes
            .live_tasks()
            .map(|task| task.pid)
            .collect();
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
        let signals = self.sleep(timeout.min(self.longest_sleep()), interrupt)?;
        if signals.has_finished_job {
            self.waker.reset();
            self.pipeline.take_finished_jobs();
        }
        self.drain();
        if let Some(attachment) = &mut self.attachment
            && let Err(error) = attachment.catch_up(&mut self.sources)
        {
            self.late_notes.push(error.to_string());
        }
        if signals.have_cpus_changed || self.cpus_checked.elapsed() >= BETWEEN_CPU_CHECKS {
            self.follow_cpus();
        }
        self.pipeline.give_out(sink);
        Ok(Woken {
            by_interrupt: signals.is_interrupted,
            saw_exit: self.pipeline.processes.take_saw_exit(),
        })
    }

    /// How long it is until there is work that no descriptor will announce.
    fn longest_sleep(&self) -> Duration {
        if self.sources.has_backlog() {
            return Duration::ZERO;
        }
        let mut longest = self.pipeline.files.longest_sleep();
        longest = longest.min(self.sources.rest.longest_sleep());
        if let Some(waits) = &self.pipeline.waits {
            if waits.is_watching() || self.sources.are_switches_stopped() {
                longest = longest.min(SLEEP_WITH_STACKLESS_WAITS);
            } else {
                longest = longest.min(SLEEP_WITH_WAITS);
            }
        }
        if perf::now() < self.pipeline.runtime_sampled_at + RUNTIMES_LINGER {
            longest = longest.min(SLEEP_WITH_RUNTIMES);
        }
        if let Some(preloaded) = &self.sources.preloaded {
            longest = longest.min(preloaded.longest_sleep());
        }
        if let Some(attachment) = &self.attachment {
            longest = longest.min(attachment.longest_sleep());
        }
        longest
    }

    fn sleep(&self, timeout: Duration, interrupt: Option<BorrowedFd<'_>>) -> Result<Signals> {
        let mut descriptors = self.sources.descriptors();
        let mut add = |descriptor| {
            descriptors.push(descriptor);
            descriptors.len() - 1
        };
        let waker_index = add(self.waker.as_fd());
        let interrupt_index = interrupt.map(&mut add);
        let cpus_index = self.cpus.source().map(&mut add);

        let is_ready = await_readable(&descriptors, timeout)?;
        Ok(Signals {
            has_finished_job: is_ready[waker_index],
            is_interrupted: interrupt_index.is_some_and(|index| is_ready[index]),
            have_cpus_changed: cpus_index.is_some_and(|index| is_ready[index]),
        })
    }

    /// Gives the number of waiting threads that it read.
    fn drain(&mut self) -> usize {
        let lost_frees = self
            .pipeline
            .heap
            .as_ref()
            .map_or(0, Heap::lost_frees_so_far);
        if let Some(preloaded) = &mut self.sources.preloaded {
            preloaded.begin_round();
        }
        let horizon = perf::now();
        let is_drained = self.sources.drain(horizon, &mut self.pipeline);
        let read = self
            .pipeline
            .read_waiting_threads(horizon, self.sources.program());
        self.pipeline.end_round(horizon);
        if is_drained && let Some(heap) = &mut self.pipeline.heap {
            heap.end_round(lost_frees, horizon);
            if let Some(preloaded) = &mut self.sources.preloaded {
                preloaded.end_round(horizon, &mut self.pipeline);
            }
        }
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
        await_files(&mut self.pipeline, &self.waker, LAST_FILES_OF_PART)?;
        self.pipeline.name_generated_code(LAST_NAMES_OF_PART);
        self.pipeline.give_out(sink);
        self.results(perf::now())
    }

    /// Stops sampling, and passes the last samples to `sink`.
    pub fn finish(mut self, mut sink: impl FnMut(Sample)) -> Result<Recording> {
        let deadline = Instant::now() + LAST_TABLES;
        // A round reads only some of the threads that are in a wait with no stack.
        while Instant::now() < deadline {
            let read = self.drain();
            if read == 0 || !self.pipeline.waits.as_ref().is_some_and(Waits::is_watching) {
                break;
            }
        }

        self.sources.stop_sampling().cannot("stop sampling")?;
        let stopped_at = perf::now();
        self.sources.drain(stopped_at, &mut self.pipeline);
        self.pipeline.end_waits(stopped_at);
        if let Some(heap) = &mut self.pipeline.heap {
            heap.is_stopped = true;
        }
        self.sources.preloaded = None;
        self.poll(Duration::ZERO, None, &mut sink)?;
        while self.pipeline.is_waiting() && Instant::now() < deadline {
            self.poll(Duration::from_millis(100), None, &mut sink)?;
        }
        self.pipeline.give_up_waiting();
        self.pipeline.name_generated_code(LAST_NAMES);
        self.pipeline.give_out(sink);

        let mut recording = self.results(stopped_at)?;
        recording.note_lack_of_memory();
        Ok(recording)
    }

    fn results(&mut self, now: u64) -> Result<Recording> {
        let mut stats = self.pipeline.stats.clone();
        let mut notes = std::mem::take(&mut self.late_notes);
        notes.extend(self.take_urgent_notes());
        notes.extend(self.accounting.count_losses(
            &self.sources,
            &self.pipeline,
            now,
            &mut stats,
        )?);
        stats.tables_built = self.pipeline.files.tables.built;
        if let Some(program) = self.sources.program() {
            stats.verified_instructions = program.verified_instructions;
        }
        Ok(Recording::take_from(&mut self.pipeline, now, stats, notes))
    }
}
