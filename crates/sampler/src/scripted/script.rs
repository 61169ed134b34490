//! Rings that a test fills, and the pipeline that they are drained into.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use unspool_linux::bpf::layout::MAX_PIDS;
use unspool_linux::perf::{self, Change, Record, Scope, StackSample, Task};
use unspool_runtimes::Follower;
use unspool_unwind::{End, HOST, Registers, RuntimeAddress};

use super::library::{AFTER_CALL, BASE, IN_LEAF, Library};
use crate::events::order::{Merger, PerfRing, Subject};
use crate::files::{Closer, Files, Tables, Waker};
use crate::options::Options;
use crate::pipeline::{Location, Pipeline, Sample};
use crate::processes::{Processes, Strangers};

/// No real process has these ids, so `/proc` knows nothing of them.
pub(super) const PARENT: Task = task(MAX_PIDS + 1);
pub(super) const CHILD: Task = task(MAX_PIDS + 2);
pub(super) const STRANGER: Task = task(MAX_PIDS + 3);

const PERIOD: u64 = 1_000_000;
const CPUS: u32 = 2;
const STACK_POINTER: u64 = 0x7fff_0000_0000;

pub(super) const fn task(pid: u32) -> Task {
    Task { pid, tid: pid }
}

enum Entry {
    Change(Change),
    Lost(u64),
    Sample {
        task: Task,
        event_id: u64,
        pc: u64,
        stack: Vec<u8>,
    },
}

struct Ring {
    cpu: u32,
    entries: VecDeque<(u64, Entry)>,
    is_full: bool,
}

impl PerfRing for Ring {
    fn cpu(&self) -> u32 {
        self.cpu
    }

    fn is_full(&self) -> bool {
        self.is_full
    }

    fn next_time(&self) -> Option<u64> {
        self.entries.front().map(|(time, _)| *time)
    }

    fn take(&mut self, visit: impl FnOnce(Record<'_>)) {
        self.is_full = false;
        match self.entries.pop_front().unwrap().1 {
            Entry::Change(change) => visit(Record::Change(change)),
            Entry::Lost(count) => visit(Record::Lost(count)),
            Entry::Sample {
                task,
                event_id,
                pc,
                stack,
            } => {
                let mut values = [0; Registers::COUNT];
                values[usize::from(HOST.sp.0)] = STACK_POINTER;
                visit(Record::Sample(StackSample {
                    event_id,
                    task,
                    period: PERIOD,
                    in_kernel: false,
                    kernel_frames: &[],
                    user: Some((RuntimeAddress(pc), Registers::all(values))),
                    is_64_bit: true,
                    stack: &stack,
                }));
            }
        }
    }
}

/// Times in a script are milliseconds from its start.
pub(super) struct Script {
    pub(super) pipeline: Pipeline,
    pub(super) merger: Merger,
    /// Which event takes the next samples.
    pub(super) event_id: u64,
    change_rings: Vec<Ring>,
    sample_rings: Vec<Ring>,
    start: u64,
    folder: TempDir,
    libraries: usize,
}

impl Script {
    pub(super) fn new() -> Self {
        Self::with_options(Options::default())
    }

    pub(super) fn with_memory_limit(limit: usize) -> Self {
        Self::with_options(Options {
            memory_limit: limit as u64,
            ..Options::default()
        })
    }

    /// [`PARENT`] is the command that is recorded, and has just begun to run it.
    pub(super) fn with_options(options: Options) -> Self {
        let limit = options.memory_limit as usize;
        let waker = Waker::new().unwrap();
        let tables = Tables::start(None, Vec::new(), waker.clone()).unwrap();
        let files = Files::new(tables, Closer::start(&options).unwrap(), &waker).unwrap();
        let follower = Follower::new(Duration::from_nanos(PERIOD), Arc::new(|| ()));
        let mut processes = Processes::new(None, follower, Strangers::Ignore, &options);
        processes.expect(PARENT.pid);
        let rings = || {
            (0..CPUS)
                .map(|cpu| Ring {
                    cpu,
                    entries: VecDeque::new(),
                    is_full: false,
                })
                .collect()
        };
        let mut script = Self {
            pipeline: Pipeline::new(processes, files, None, limit),
            merger: Merger::new(&perf::Trigger::Cpu, &Scope::Threads(Vec::new())),
            event_id: 1,
            change_rings: rings(),
            sample_rings: rings(),
            // A file that was written after it was mapped is taken for another, and the libraries
            // are yet to be built.
            start: perf::now() + 3_600_000_000_000,
            folder: TempDir::new().unwrap(),
            libraries: 0,
        };
        script.exec(0, 0, PARENT, "parent");
        script
    }

    pub(super) fn library(&mut self, name: &str) -> Library {
        self.padded_library(name, 0)
    }

    pub(super) fn padded_library(&mut self, name: &str, padding: usize) -> Library {
        self.libraries += 1;
        Library::build(self.folder.path(), name, 16 * self.libraries, padding)
    }

    pub(super) fn library_of_calls(&mut self, name: &str, count: u64) -> Library {
        self.libraries += 1;
        Library::with_calls(self.folder.path(), name, 16 * self.libraries, count)
    }

    /// A time of the script by the clock of the records.
    pub(super) fn clock(&self, time: u64) -> u64 {
        self.start + time * 1_000_000
    }

    pub(super) fn change(&mut self, cpu: usize, time: u64, change: Change) {
        let time = self.clock(time);
        self.change_rings[cpu]
            .entries
            .push_back((time, Entry::Change(change)));
    }

    pub(super) fn map(&mut self, cpu: usize, time: u64, task: Task, library: &Library) {
        self.change(cpu, time, Change::Mapped(task, library.mapped_at(BASE)));
    }

    pub(super) fn fork(&mut self, cpu: usize, time: u64, parent: Task, child: Task) {
        self.change(cpu, time, Change::Forked { child, parent });
    }

    pub(super) fn exec(&mut self, cpu: usize, time: u64, task: Task, name: &str) {
        self.change(
            cpu,
            time,
            Change::Named {
                task,
                name: name.into(),
                by_exec: true,
            },
        );
    }

    pub(super) fn lose_changes(&mut self, cpu: usize, time: u64) {
        let time = self.clock(time);
        self.change_rings[cpu]
            .entries
            .push_back((time, Entry::Lost(1)));
    }

    /// Has a ring of changes be full, with no record yet to say that it has dropped one.
    pub(super) fn fill_change_ring(&mut self, cpu: usize) {
        self.change_rings[cpu].is_full = true;
    }

    pub(super) fn lose_samples(&mut self, cpu: usize, time: u64, count: u64) {
        let time = self.clock(time);
        self.sample_rings[cpu]
            .entries
            .push_back((time, Entry::Lost(count)));
    }

    /// A sample of `task` in the leaf of `library`, which it has at [`BASE`].
    pub(super) fn sample(&mut self, cpu: usize, time: u64, task: Task, library: &Library) {
        self.sample_at(cpu, time, task, library, BASE);
    }

    pub(super) fn sample_at(
        &mut self,
        cpu: usize,
        time: u64,
        task: Task,
        library: &Library,
        base: u64,
    ) {
        let mut stack = vec![0; library.frame_bytes];
        stack.extend((base + AFTER_CALL).to_ne_bytes());
        let entry = Entry::Sample {
            task,
            event_id: self.event_id,
            pc: base + IN_LEAF,
            stack,
        };
        let time = self.clock(time);
        self.sample_rings[cpu].entries.push_back((time, entry));
    }

    /// Drains the rings as far as `horizon`, and waits for no worker.
    pub(super) fn drain(&mut self, horizon: u64) {
        let horizon = self.clock(horizon);
        for ring in &mut self.change_rings {
            self.merger.read_notices(ring, Subject::Changes, horizon);
        }
        self.merger.sort_notices();
        self.merger
            .pass_copied(&mut self.sample_rings, horizon, &mut self.pipeline);
        self.merger.pass_notices(horizon, &mut self.pipeline);
    }

    /// Drains the rings as far as `horizon`, and lets the workers finish what that calls for.
    pub(super) fn run(&mut self, horizon: u64) {
        self.drain(horizon);
        self.settle(self.clock(horizon));
    }

    /// Ends rounds at `now`, by the clock of the records, until no sample waits.
    pub(super) fn settle(&mut self, now: u64) {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            self.pipeline.end_round(now);
            if !self.pipeline.is_waiting() && !self.pipeline.files.is_reading() {
                return;
            }
            assert!(Instant::now() < deadline, "a sample waits for good");
            sleep(Duration::from_millis(1));
        }
    }

    /// Those that are finished, in time order.
    pub(super) fn take_samples(&mut self) -> Vec<Sample> {
        self.pipeline.name_generated_code(Duration::ZERO);
        let mut samples: Vec<Sample> = Vec::new();
        self.pipeline.give_out(|sample| samples.push(sample));
        samples.sort_by_key(|sample| sample.time);
        samples
    }

    /// Ends a part of the recording. Each of its samples gives a line, in time order: the time, the
    /// thread's name, the file of each frame from the leaf, and how the stack ends.
    pub(super) fn take_lines(&mut self) -> Vec<String> {
        let samples = self.take_samples();
        let part = self.pipeline.take_part(self.start);
        let files = self.pipeline.files.share_sampled();

        let mut lines = Vec::new();
        for sample in samples {
            assert_eq!(*sample.values, [PERIOD]);
            let stack = &part.stacks[sample.stack.index()];
            let mut words = vec![
                ((sample.time - self.start) / 1_000_000).to_string(),
                part.threads[sample.thread.index()].thread.name.clone(),
            ];
            for frame in &stack.frames {
                words.push(match part.locations[frame.index()] {
                    Location::File(id, _) => {
                        files[&id].path.file_name().unwrap().display().to_string()
                    }
                    other => format!("{other:?}"),
                });
            }
            words.push(match stack.end.unwrap() {
                End::Root => "whole".into(),
                End::Cut(cut) => format!("{cut:?}"),
            });
            lines.push(words.join(" "));
        }
        lines
    }

    /// [`Script::run`], and then [`Script::take_lines`].
    pub(super) fn lines_until(&mut self, horizon: u64) -> Vec<String> {
        self.run(horizon);
        self.take_lines()
    }
}
