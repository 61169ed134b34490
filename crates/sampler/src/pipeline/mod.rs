//! Takes changes and samples in time order, and gives out samples with finished stacks.

mod cross_check;
mod waiting;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_profile::{StackId, ThreadId};
use unspool_unwind::{Cut, End, Frame, Registers};
use unspool_unwind_build::Walk;

use crate::Stats;
use crate::events::sources::Notice;
use crate::files::{FileId, Files};
use crate::generated::{Held, Interrupted};
use crate::process::{Processes, SampledThread};
use crate::runtime::Hosted;
use crate::stacks::{Found, Stacks};
use crate::trace::{Setting, Trace};
use crate::unfinished::Unfinished;
use crate::waits::Waits;
use unspool_linux::bpf::{Extras, HandOff, KernelSample, Outcome};
use unspool_linux::perf::{StackSample, Task};
use unspool_linux::stack_copy::StackCopy;

/// One sample.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// When it was taken or its wait began, in nanoseconds of `CLOCK_MONOTONIC`. Samples do not
    /// come in this order.
    pub time: u64,
    /// An index into [`crate::Recording::threads`], which has its pid, tid and name.
    pub thread: ThreadId,
    /// The CPU that it ran on.
    pub cpu: u32,
    /// What it stands for, by [`crate::Trigger`].
    pub weight: u64,
    /// An index into [`crate::Recording::stacks`].
    pub stack: StackId,
    /// It stands for time off the CPU.
    pub is_waiting: bool,
    /// It is only the stack of a wait, for [`Waits`] to take.
    pub(crate) ticket: Option<u64>,
}

/// A sample as it arrives, before its stack.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) time: u64,
    pub(crate) task: Task,
    pub(crate) cpu: u32,
    weight: u64,
    ticket: Option<u64>,
}

impl Arrival {
    pub(crate) fn new(time: u64, task: Task, cpu: u32, weight: u64) -> Self {
        Self {
            time,
            task,
            cpu,
            weight,
            ticket: None,
        }
    }
}

pub(crate) struct Pipeline {
    pub(crate) processes: Processes,
    pub(crate) files: Files,
    pub(crate) stacks: Stacks,
    pub(crate) stats: Stats,
    pub(crate) waits: Option<Waits>,
    waits_have_ended: bool,
    pub(crate) losses_of_switches: u64,
    finished: Vec<Sample>,
    held: Held,
    waiting: FxHashMap<FileId, Vec<Unfinished>>,
    waiting_bytes: usize,
    /// Three quarters are for tables. The rest is for the stacks of waiting samples; past that,
    /// they are cut.
    memory_limit: usize,
}

impl Pipeline {
    pub(crate) fn new(
        processes: Processes,
        files: Files,
        waits: Option<Waits>,
        memory_limit: usize,
    ) -> Self {
        let (
            stacks,
            stats,
            waits_have_ended,
            losses_of_switches,
            finished,
            held,
            waiting,
            waiting_bytes,
        ) = Default::default();
        Self {
            processes,
            files,
            stacks,
            stats,
            waits,
            waits_have_ended,
            losses_of_switches,
            finished,
            held,
            waiting,
            waiting_bytes,
            memory_limit,
        }
    }

    pub(crate) fn notice(&mut self, time: u64, notice: Notice) {
        self.note_for_waits(time, &notice);
        if let Notice::Change(change) = notice {
            self.processes.apply(time, change, &mut self.files);
        }
    }

    /// Passes the finished samples to `sink`.
    pub(crate) fn give_out(&mut self, mut sink: impl FnMut(Sample)) {
        for sample in self.finished.drain(..) {
            match sample.ticket.zip(self.waits.as_mut()) {
                Some((ticket, waits)) => waits.resolve(ticket, sample, &mut self.stacks),
                None => sink(sample),
            }
        }
        self.waits
            .iter_mut()
            .flat_map(|waits| waits.finished.drain(..))
            .for_each(sink);
    }

    /// Takes what the ids in the samples so far stand for, and starts them anew.
    pub(crate) fn take(&mut self, now: u64) -> (Vec<SampledThread>, Stacks) {
        let threads = self.processes.take_sampled_threads(now);
        for sample in self.waiting.values_mut().flatten() {
            sample.thread = self
                .processes
                .add_sampled_thread(threads[sample.thread.0 as usize].clone());
        }
        (threads, self.stacks.take())
    }

    /// Lets go of the files that no process has mapped for some time.
    pub(crate) fn retire_files(&mut self, now: u64) {
        self.stacks.forget_files(&self.files.retire(now));
    }

    /// Takes a sample from the kernel walker.
    pub(crate) fn walked(&mut self, arrival: Arrival, walked: KernelSample<'_>) {
        let Some(arrival @ Arrival { task, .. }) = self.admit(arrival) else {
            return;
        };
        let KernelSample {
            header,
            user_frames,
            kernel_frames,
            outcome,
            hand_off,
            extras,
        } = walked;
        let rest = hand_off.map(|state| {
            let HandOff {
                stamp,
                registers,
                stack,
            } = *state;
            (stamp, registers, stack)
        });
        let Some((process, thread, serials)) = self.processes.sampled(task, &mut self.files) else {
            return;
        };
        let memory = &mut process.memory;
        let generation = Some(header.generation).filter(|&generation| generation != 0);
        let mut found = Found {
            user_frames,
            kernel_frames,
            end: None,
            generation,
            stand_ins: &[],
        };
        let frames = || user_frames.iter().copied().map(Frame).collect::<Vec<_>>();
        let mut cross_check = None;
        match (outcome, rest) {
            (Outcome::NoUserStack, _) => {}
            (Outcome::HandedOff, Some((stamp, registers, stack))) => {
                let leaf = user_frames.first().map(|&frame| Frame(frame).pc());
                if memory.prepare(task, header.time, leaf, &mut self.files, serials) {
                    memory.vouch(stamp);
                    let Extras {
                        leaf,
                        mut stack_pointers,
                        runtime_data,
                    } = *extras.unwrap_or_default();
                    let clues = bytemuck::cast_slice(&runtime_data).to_vec();
                    let stepped = user_frames.len().saturating_sub(1);
                    stack_pointers.resize(stepped, 0);
                    stack_pointers.push(registers.sp());
                    let walk = Walk {
                        frames: frames(),
                        stack_pointers,
                        registers,
                    };
                    let mut sample =
                        Unfinished::new(arrival, thread, walk, stack, kernel_frames, memory);
                    (sample.clues, sample.leaf) = (
                        clues,
                        leaf.as_ref().filter(|_| stepped > 0).map(Interrupted::sent),
                    );
                    // The kernel walker took no step with its mappings from the last frame.
                    let is_outdated = |frame: &Frame| {
                        memory
                            .space
                            .find(frame.lookup_address())
                            .is_none_or(|mapping| Some(mapping.since) > generation)
                    };
                    sample.generation = generation
                        .filter(|_| sample.walk.frames[..stepped].iter().any(is_outdated));
                    self.processes.queue_for_publishing(task.pid);
                    return self.advance(sample, true);
                }
                (found.user_frames, found.end) = (&[], Some(End::Cut(Cut::UnknownMapping)));
            }
            (Outcome::HandedOff, None) => found.end = Some(End::Cut(Cut::Overloaded)),
            (Outcome::Ended(end), rest) => {
                found.end = Some(end);
                cross_check = rest
                    .filter(|_| generation >= Some(memory.space.version))
                    .map(|(_, registers, stack)| {
                        let walk = Walk::new(Frame(user_frames[0]).pc(), registers);
                        let mut sample =
                            Unfinished::new(arrival, thread, walk, stack, kernel_frames, memory);
                        sample.expected = Some((frames(), end));
                        sample
                    });
            }
        }
        match outcome {
            Outcome::Ended(end) if extras.is_some() || memory.hosted.is_some() => {
                let Extras {
                    leaf,
                    stack_pointers,
                    runtime_data,
                } = extras.map(|extras| *extras).unwrap_or_default();
                let clues = bytemuck::cast_slice(&runtime_data).to_vec();
                let leaf = leaf.as_ref().map(Interrupted::sent);
                let stepped_in_kernel = user_frames.len().saturating_sub(1);
                let trace = Trace {
                    frames: frames(),
                    end,
                    stack_pointers,
                    clues,
                    leaf,
                    stepped_in_kernel,
                };
                let (space, hosted) = (memory.space.clone(), memory.hosted.clone());
                let setting = Setting {
                    time: header.time,
                    kernel_frames,
                    generation,
                    space: &space,
                    has_kernel_walker: true,
                };
                self.conclude(trace, setting, hosted, (arrival, thread), true);
            }
            _ => {
                let stack = self.stacks.intern(found, &memory.space, &mut self.files);
                let sample = self.count(arrival, thread, stack, true);
                self.finished.push(sample);
            }
        }
        cross_check
            .into_iter()
            .for_each(|sample| self.advance(sample, true));
    }

    /// Takes a sample with perf's own copy of the stack.
    pub(crate) fn copied(&mut self, arrival: Arrival, sample: StackSample<'_>) {
        let Some(arrival) = self.admit(arrival) else {
            return;
        };
        let Some((process, thread, serials)) =
            self.processes.sampled(arrival.task, &mut self.files)
        else {
            return;
        };
        let memory = &mut process.memory;
        let user = sample.user.filter(|(_, registers)| {
            !(sample.in_kernel && is_between_programs(registers, sample.stack))
        });
        let is_trusted = user.is_none_or(|(pc, _)| {
            memory.prepare(
                arrival.task,
                arrival.time,
                Some(pc),
                &mut self.files,
                serials,
            )
        });
        let mut found = Found {
            kernel_frames: sample.kernel_frames,
            ..Found::default()
        };
        let leaf = user.map(|(pc, _)| Frame::new(pc, true).0);
        match user {
            None => {}
            Some(_) if !is_trusted => found.end = Some(End::Cut(Cut::UnknownMapping)),
            Some(_) if !sample.is_64_bit => {
                (found.user_frames, found.end) = (leaf.as_slice(), Some(End::Cut(Cut::Not64Bit)))
            }
            Some((pc, registers)) => {
                let (walk, stack) = (
                    Walk::new(pc, registers),
                    StackCopy::of(registers.sp(), sample.stack),
                );
                let sample =
                    Unfinished::new(arrival, thread, walk, stack, sample.kernel_frames, memory);
                return self.advance(sample, true);
            }
        }
        let stack = self.stacks.intern(found, &memory.space, &mut self.files);
        let sample = self.count(arrival, thread, stack, false);
        self.finished.push(sample);
    }

    /// Goes on with the samples whose tables have been built, keeps the tables within the limit,
    /// and publishes processes.
    pub(crate) fn catch_up(&mut self, now: u64) {
        let built = self.files.collect_tables();
        if std::mem::take(&mut self.files.has_new_runtime) {
            self.processes.look_for_runtimes();
        }
        built.into_iter().for_each(|id| self.resume(id, true));
        self.held
            .release(None, &mut self.stacks, &mut self.finished);
        let evicted = self.files.evict(self.memory_limit / 4 * 3);
        if !evicted.is_empty() {
            self.stats.tables_evicted += evicted.len() as u64;
            self.processes.retire_evicted();
        }
        drop(evicted);
        self.processes.publish(&self.files);
        self.processes.expire(now);
        self.files.review_mounts(now, &self.processes);
    }

    /// Names generated code from what has been written so far, and gives out the samples that
    /// waited for that.
    pub(crate) fn release_held(&mut self, patience: Duration) {
        self.held
            .release(Some(patience), &mut self.stacks, &mut self.finished);
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Cuts every sample that still waits.
    pub(crate) fn give_up(&mut self) {
        for id in self.waiting.keys().copied().collect::<Vec<_>>() {
            self.resume(id, false);
        }
    }

    fn resume(&mut self, id: FileId, may_wait: bool) {
        for sample in self.waiting.remove(&id).unwrap_or_default() {
            self.waiting_bytes -= sample.bytes();
            self.advance(sample, may_wait);
        }
    }

    fn advance(&mut self, mut sample: Unfinished, may_wait: bool) {
        let end = match sample.run(&self.files) {
            Ok(end) => end,
            Err(file) => {
                self.files.request_table(&file, sample.arrival.task.tid);
                if may_wait && self.waiting_bytes + sample.bytes() <= self.memory_limit / 4 {
                    self.stacks
                        .examine(&sample.walk.frames, &sample.space, &mut self.files);
                    self.waiting_bytes += sample.bytes();
                    return self
                        .waiting
                        .entry(self.files.id_of(&file))
                        .or_default()
                        .push(sample);
                }
                End::Cut(Cut::Overloaded)
            }
        };
        if sample.expected.is_some() {
            return self.compare(&sample, end);
        }
        let trace = sample.take_trace(end);
        let Unfinished {
            arrival,
            thread,
            kernel_frames,
            generation,
            space,
            hosted,
            ..
        } = sample;
        let has_kernel_walker = self.processes.services.publisher.is_some();
        let setting = Setting {
            time: arrival.time,
            kernel_frames: &kernel_frames,
            generation,
            space: &space,
            has_kernel_walker,
        };
        self.conclude(trace, setting, hosted, (arrival, thread), false);
    }

    fn conclude(
        &mut self,
        trace: Trace,
        setting: Setting<'_>,
        hosted: Option<Rc<RefCell<Hosted>>>,
        (arrival, thread): (Arrival, ThreadId),
        in_kernel: bool,
    ) {
        let mut hosted = hosted.as_ref().map(|hosted| hosted.borrow_mut());
        let (stack, is_unread) = trace.intern(
            setting,
            hosted.as_deref_mut(),
            &mut self.stacks,
            &mut self.files,
        );
        self.stats.interpreter_unread += u64::from(is_unread);
        let (sample, is_pending) = (
            self.count(arrival, thread, stack, in_kernel),
            self.stacks.get(stack).is_pending,
        );
        let dialect = hosted.as_ref().and_then(|hosted| hosted.dialect());
        match hosted
            .as_mut()
            .filter(|hosted| is_pending || dialect.is_some() && hosted.log().is_some())
        {
            Some(hosted) => {
                let log = hosted.follow(&mut self.processes.services.follower);
                self.held.add(log, dialect, is_pending.then_some(sample));
                self.finished.extend((!is_pending).then_some(sample));
            }
            None => self.finished.push(sample),
        }
    }

    fn count(
        &mut self,
        Arrival {
            time,
            cpu,
            weight,
            ticket,
            ..
        }: Arrival,
        thread: ThreadId,
        stack: StackId,
        in_kernel: bool,
    ) -> Sample {
        self.stats.count(self.stacks.get(stack), in_kernel);
        Sample {
            time,
            thread,
            cpu,
            weight,
            stack,
            is_waiting: false,
            ticket,
        }
    }
}

/// Whether a thread in the kernel has no user stack to go with its saved registers: it is an
/// io_uring worker, or it is in a system call with no memory at its stack pointer, as in exec and
/// exit.
fn is_between_programs(registers: &Registers, stack: &[u8]) -> bool {
    // x86-64 sets rax so for every system call. arm64 has no such sign, but leaves the number in
    // x8.
    let is_in_system_call = if cfg!(target_arch = "aarch64") {
        [
            libc::SYS_execve,
            libc::SYS_execveat,
            libc::SYS_exit,
            libc::SYS_exit_group,
        ]
        .contains(&(registers.values[8] as i64))
    } else {
        registers.values[0] as i64 == -i64::from(libc::ENOSYS)
    };
    registers.sp() == 0 || stack.is_empty() && is_in_system_call
}
