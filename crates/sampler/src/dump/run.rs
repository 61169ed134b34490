//! A dump, from the files of its processes to its samples.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use unspool_elf::{Elf, SegmentKind, go};
use unspool_linux::bpf::{RegisterReader, load_register_reader};
use unspool_linux::error::{Context, Error, Result};
use unspool_linux::perf::{self, Task};
use unspool_linux::process_memory::ProcessMemory;
use unspool_linux::procfs;
use unspool_linux::this_process::raise_limits;
use unspool_linux::trace::ThreadRegisters;
use unspool_profile::{Labels, Values};
use unspool_runtimes::{Follower, Readings, TargetMemory};
use unspool_unwind::{Cut, Rule, RuntimeAddress};

use super::copy::copy_stacks;
use super::goroutines::Goroutines;
use super::thread::{Stopping, look_at};
use crate::events::raw::{Cause, CopiedStack, KernelFrames, RawSample, UserStack};
use crate::files::{Closer, Files, Tables, Waker};
use crate::options::Options;
use crate::pipeline::{Pipeline, Sample};
use crate::processes::{AddressSpace, Processes, Strangers};
use crate::recording::Recording;
use crate::sleep::{await_files, await_workers};

/// The label of what a thread or a goroutine is doing: `running`, `sleeping`, `uninterruptible` or
/// `stopped`; `waiting` or `runnable`.
pub const STATUS_LABEL: &str = "status";
/// The label of the system call that a thread is in.
pub const SYSTEM_CALL_LABEL: &str = "syscall";
/// The label of a goroutine's number. Its sample has the main thread.
pub const GOROUTINE_LABEL: &str = "goroutine";

/// How long the workers may take for each stage. A process may be hung on its own file system.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_FOR_NAMES: Duration = Duration::from_secs(2);

struct Dump {
    pipeline: Pipeline,
    stopping: Stopping,
    reader: Option<RegisterReader>,
    /// Those of each sample, by the number that it has in the pipeline.
    labels: Vec<Labels>,
    notes: Vec<String>,
}

/// One sample with the value 1 for each thread and each parked goroutine of `pids`.
pub fn dump(
    pids: &[u32],
    options: &Options,
    stopping: Stopping,
) -> Result<(Vec<Sample>, Recording)> {
    raise_limits();
    let waker = Waker::new().cannot("make an eventfd")?;
    let tables = Tables::start(None, options.debug_folders.clone(), waker.clone())
        .cannot("start a thread")?;
    let closer = Closer::start(options).cannot("start a thread")?;
    let mut files = Files::new(tables, closer, &waker).cannot("start a thread")?;
    let follower_waker = waker.clone();
    let follower = Follower::new(
        Duration::from_millis(1),
        Arc::new(move || follower_waker.wake()),
    );
    let mut processes = Processes::new(None, follower, Strangers::Follow, options);
    let mut memories = Vec::new();
    for &pid in pids {
        memories.push(open_memory(pid)?);
        processes.attach(pid, &mut files);
    }
    // Every table is needed at once, and not for long.
    let mut pipeline = Pipeline::new(processes, files, None, usize::MAX);
    await_files(&mut pipeline, &waker, PATIENCE)?;
    for &pid in pids {
        for file in pipeline
            .processes
            .space_of(pid)
            .mappings()
            .filter_map(|mapping| mapping.file())
        {
            pipeline.files.request_table(file.id, pid);
        }
    }
    let mut reader = None;
    if stopping == Stopping::AsNeeded {
        reader = load_register_reader().ok();
    }
    await_workers(&mut pipeline, &waker, PATIENCE, |pipeline| {
        pipeline.files.tables.is_busy()
    })?;

    let mut dump = Dump {
        pipeline,
        stopping,
        reader,
        labels: Vec::new(),
        notes: Vec::new(),
    };
    for (&pid, memory) in pids.iter().zip(&memories) {
        dump.take_threads(pid, memory);
        dump.take_goroutines(pid, memory);
    }
    dump.finish(&waker)
}

fn open_memory(pid: u32) -> Result<ProcessMemory> {
    // A main thread that has exited has no memory, but the others do.
    let is_live = |&tid: &u32| procfs::activity(tid).is_some_and(|activity| activity.state != 'Z');
    let tid = procfs::threads(pid).into_iter().find(is_live);
    let cause = match tid.map(ProcessMemory::open) {
        Some(Ok(memory)) => return Ok(memory),
        Some(Err(error)) if error.kind() == ErrorKind::PermissionDenied => {
            "that needs root or CAP_SYS_PTRACE; try --sudo"
        }
        Some(Err(_)) => "it has no memory; it is a kernel thread, or has just exited",
        None => "it has exited",
    };
    Err(Error(format!("cannot read pid {pid}: {cause}")))
}

/// The rule in the table of a file, if there is one.
fn rule_at(address: RuntimeAddress, space: &AddressSpace, files: &Files) -> Rule {
    let place = space
        .find(address)
        .and_then(|mapping| mapping.locate(address));
    let rule = place.and_then(|(file, offset)| files.rule_at(file, offset).ok()?);
    rule.unwrap_or(Rule::Missing)
}

impl Dump {
    fn add(&mut self, task: Task, labels: Labels, kernel: Vec<String>, user_stack: UserStack<'_>) {
        self.pipeline.take_sample(RawSample {
            time: perf::now(),
            task,
            cause: Cause::Dump {
                number: self.labels.len() as u64,
                is_dying: self.stopping == Stopping::Done,
            },
            kernel_frames: KernelFrames::Functions(kernel),
            user_stack,
        });
        self.labels.push(labels);
    }

    fn take_threads(&mut self, pid: u32, memory: &dyn TargetMemory) {
        let space = self.pipeline.processes.space_of(pid);
        let runtimes = self.pipeline.processes.runtimes_of(pid);
        let first_top = procfs::start_of_stack(pid).unwrap_or(0);
        for tid in procfs::threads(pid) {
            let files = &self.pipeline.files;
            let copy = |registers: &ThreadRegisters| {
                let tops = [first_top, registers.thread_pointer.unwrap_or(0)];
                let sp = registers.general.sp();
                CopiedStack {
                    pc: registers.pc,
                    registers: registers.general,
                    stack: copy_stacks(memory, registers, &tops, |at| rule_at(at, &space, files)),
                    shadow: registers.shadow,
                    readings: match registers.thread_pointer {
                        Some(pointer) => runtimes.read_stopped(memory, pointer, sp),
                        None => Readings::default(),
                    },
                }
            };
            let Some(seen) = look_at(tid, self.stopping, self.reader.as_ref(), copy) else {
                continue;
            };
            let mut labels = Labels::from([(STATUS_LABEL.into(), seen.status.into())]);
            if let Some(number) = seen.system_call {
                let name = syscalls::Sysno::new(number).map(|call| call.name().to_owned());
                labels.insert(
                    SYSTEM_CALL_LABEL.into(),
                    name.unwrap_or_else(|| number.to_string()),
                );
            }
            let user_stack = match seen.read {
                Some(copy) => UserStack::Copied(copy.into()),
                None => UserStack::cut(Cut::StackNotCopied),
            };
            self.add(Task { pid, tid }, labels, seen.kernel_functions, user_stack);
        }
    }

    fn take_goroutines(&mut self, pid: u32, memory: &dyn TargetMemory) {
        let space = self.pipeline.processes.space_of(pid);
        let data = data_of_go(&space);
        if data.is_empty() {
            return;
        }
        let Some(goroutines) = Goroutines::find(memory, &data) else {
            self.notes.push(format!(
                "pid {pid} is a Go program, but its list of goroutines was not found"
            ));
            return;
        };
        for &address in &goroutines.addresses {
            let files = &self.pipeline.files;
            let copy = |registers: &ThreadRegisters, top| CopiedStack {
                pc: registers.pc,
                registers: registers.general,
                stack: copy_stacks(memory, registers, &[top], |at| rule_at(at, &space, files)),
                shadow: None,
                readings: Readings::default(),
            };
            if let Some(goroutine) = goroutines.look_at(address, copy) {
                let labels = Labels::from([
                    (STATUS_LABEL.into(), goroutine.status.into()),
                    (GOROUTINE_LABEL.into(), goroutine.id.to_string()),
                ]);
                self.add(
                    Task { pid, tid: pid },
                    labels,
                    Vec::new(),
                    UserStack::Copied(goroutine.read.into()),
                );
            }
        }
    }

    fn finish(mut self, waker: &Waker) -> Result<(Vec<Sample>, Recording)> {
        let pipeline = &mut self.pipeline;
        pipeline.files.end_round(perf::now());
        await_workers(pipeline, waker, PATIENCE, Pipeline::is_waiting)?;
        pipeline.give_up_waiting();
        pipeline.name_generated_code(PATIENCE_FOR_NAMES);
        let mut samples = Vec::new();
        pipeline.give_out(|sample| samples.push(sample));
        samples.sort_by_key(|sample| sample.values[0]);

        let stats = pipeline.stats.clone();
        let mut recording = Recording::take_from(pipeline, perf::now(), stats, self.notes);
        for sample in &mut samples {
            let mut labels = recording.label_sets[sample.labels].clone();
            labels.append(&mut self.labels[sample.values[0] as usize]);
            sample.labels = recording.label_sets.intern(labels);
            sample.values = Values::one(1);
        }
        Ok((samples, recording))
    }
}

/// Where the writable segments of the Go programs and libraries in `space` are.
fn data_of_go(space: &AddressSpace) -> Vec<Range<u64>> {
    let mut data = Vec::new();
    for mapping in space.mappings() {
        let start = mapping.addresses.start;
        if let Some((file, offset)) = mapping.locate(RuntimeAddress(start))
            && let Ok(source) = file.share().open()
            && let Ok(elf) = Elf::parse(source)
            && go::is_go(&elf)
            && let Some(code) = elf.segments(SegmentKind::Code).next()
        {
            let bias = start
                .wrapping_sub(offset.0)
                .wrapping_add(code.offset.0)
                .wrapping_sub(code.address.0);
            for segment in elf.segments(SegmentKind::Data) {
                let start = segment.address.0.wrapping_add(bias);
                data.push(start..start.saturating_add(segment.memory_size));
            }
        }
    }
    data.dedup();
    data
}
