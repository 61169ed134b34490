//! Takes changes and samples in time order, and gives out samples with finished stacks.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_profile::{StackId, ThreadId};
use unspool_unwind::{Cut, End, Frame, Registers, Rule, RuntimeAddress, Walk};

use crate::Stats;
use crate::files::{FileId, Files, MappedFile, TableState};
use crate::kernel::{Outcome, Walked};
use crate::perf::{Change, StackSample, Task};
use crate::process::{AddressSpace, Processes};
use crate::stack_copy::StackCopy;
use crate::stacks::{Found, Stacks};

/// One sample.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// When it was taken, in nanoseconds of `CLOCK_MONOTONIC`. One that waited for a table comes after later ones.
    pub time: u64,
    /// An index into [`crate::Recording::threads`], which has its pid, tid and name.
    pub thread: ThreadId,
    /// The CPU that it ran on.
    pub cpu: u32,
    /// The nanoseconds of CPU time that it stands for.
    pub weight: u64,
    /// An index into [`crate::Recording::stacks`].
    pub stack: StackId,
}

/// A sample as it arrives, before its stack.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) time: u64,
    pub(crate) task: Task,
    pub(crate) cpu: u32,
    pub(crate) weight: u64,
}

/// A sample in the hands of the user walker.
struct Unfinished {
    arrival: Arrival,
    thread: ThreadId,
    walk: Walk,
    stack: StackCopy,
    kernel_frames: Vec<u64>,
    space: Rc<AddressSpace>,
    generation: Option<u64>,
    /// When cross-checking, what the kernel walker found. The sample has been given out already.
    expected: Option<(Vec<u64>, End)>,
}

pub(crate) struct Pipeline {
    pub(crate) processes: Processes,
    pub(crate) files: Files,
    pub(crate) stacks: Stacks,
    pub(crate) stats: Stats,
    /// For the caller to take.
    pub(crate) finished: Vec<Sample>,
    waiting: FxHashMap<FileId, Vec<Unfinished>>,
    waiting_bytes: usize,
    /// Three quarters are for tables. The rest is for the stacks of waiting samples; past that, they are cut.
    memory_limit: usize,
}

impl Pipeline {
    pub(crate) fn new(processes: Processes, files: Files, memory_limit: usize) -> Self {
        let (stacks, stats, finished, waiting, waiting_bytes) = Default::default();
        Self { processes, files, stacks, stats, finished, waiting, waiting_bytes, memory_limit }
    }

    pub(crate) fn change(&mut self, time: u64, change: Change) {
        self.processes.apply(time, change, &mut self.files);
    }

    /// Takes a sample from the kernel walker.
    pub(crate) fn walked(&mut self, Walked { header, user_frames, kernel_frames, outcome, rest }: Walked<'_>) {
        let task = Task { pid: header.pid, tid: header.tid };
        let arrival = Arrival { time: header.time, task, cpu: header.cpu.into(), weight: header.weight };
        let Some((process, thread, serials)) = self.processes.sampled(task, &mut self.files) else { return };
        let memory = &mut process.memory;
        let generation = Some(header.generation).filter(|&generation| generation != 0);
        let mut found = Found { user_frames, kernel_frames, end: None, generation };
        let unfinished = |frames: &[u64], registers, stack, space: &Rc<AddressSpace>| Unfinished {
            arrival,
            thread,
            walk: Walk { frames: frames.iter().copied().map(Frame).collect(), registers },
            stack,
            kernel_frames: kernel_frames.to_vec(),
            space: space.clone(),
            generation: None,
            expected: None,
        };
        let mut cross_check = None;
        match (outcome, rest) {
            (Outcome::NoUserStack, _) => {}
            (Outcome::HandedOff, Some((stamp, registers, stack))) => {
                let leaf = user_frames.first().map(|&frame| Frame(frame).pc());
                if memory.prepare(task, header.time, leaf, &mut self.files, serials) {
                    memory.vouch(stamp);
                    let mut sample = unfinished(user_frames, registers, stack, &memory.space);
                    // The kernel walker took no step with its mappings from the last frame.
                    let stepped = &sample.walk.frames[..user_frames.len().saturating_sub(1)];
                    let is_outdated = |frame: &Frame| {
                        memory.space.find(frame.lookup_address()).is_none_or(|mapping| Some(mapping.since) > generation)
                    };
                    sample.generation = generation.filter(|_| stepped.iter().any(is_outdated));
                    self.processes.queue_for_publishing(task.pid);
                    return self.advance(sample, true);
                }
                (found.user_frames, found.end) = (&[], Some(End::Cut(Cut::UnknownMapping)));
            }
            (Outcome::HandedOff, None) => found.end = Some(End::Cut(Cut::Overloaded)),
            (Outcome::Ended(end), rest) => {
                found.end = Some(end);
                cross_check =
                    rest.filter(|_| generation >= Some(memory.space.version)).map(|(_, registers, stack)| Unfinished {
                        expected: Some((user_frames.to_vec(), end)),
                        ..unfinished(&user_frames[..1], registers, stack, &memory.space)
                    });
            }
        }
        let stack = self.stacks.intern(found, &memory.space, &mut self.files);
        self.give_out(arrival, thread, stack, true);
        cross_check.into_iter().for_each(|sample| self.advance(sample, true));
    }

    /// Takes a sample with perf's own copy of the stack.
    pub(crate) fn copied(&mut self, arrival: Arrival, sample: StackSample<'_>) {
        let Some((process, thread, serials)) = self.processes.sampled(arrival.task, &mut self.files) else { return };
        let memory = &mut process.memory;
        let user =
            sample.user.filter(|(_, registers)| !(sample.in_kernel && is_between_programs(registers, sample.stack)));
        let is_trusted =
            user.is_none_or(|(pc, _)| memory.prepare(arrival.task, arrival.time, Some(pc), &mut self.files, serials));
        let mut found = Found { user_frames: &[], kernel_frames: sample.kernel_frames, end: None, generation: None };
        let leaf = user.map(|(pc, _)| Frame::new(pc, true).0);
        match user {
            None => {}
            Some(_) if !is_trusted => found.end = Some(End::Cut(Cut::UnknownMapping)),
            Some(_) if !sample.is_64_bit => {
                (found.user_frames, found.end) = (leaf.as_slice(), Some(End::Cut(Cut::Not64Bit)))
            }
            Some((pc, registers)) => {
                let stack = StackCopy::of(registers.sp(), sample.stack);
                let (walk, kernel_frames, space) =
                    (Walk::new(pc, registers), sample.kernel_frames.to_vec(), memory.space.clone());
                return self.advance(
                    Unfinished { arrival, thread, walk, stack, kernel_frames, space, generation: None, expected: None },
                    true,
                );
            }
        }
        let stack = self.stacks.intern(found, &memory.space, &mut self.files);
        self.give_out(arrival, thread, stack, false);
    }

    /// Goes on with the samples whose tables have been built, keeps the tables within the limit, and publishes
    /// processes.
    pub(crate) fn catch_up(&mut self, now: u64) {
        for id in self.files.collect_tables() {
            self.resume(id, true);
        }
        let evicted = self.files.evict(self.memory_limit / 4 * 3);
        if !evicted.is_empty() {
            self.stats.tables_evicted += evicted.len() as u64;
            self.processes.retire_evicted();
        }
        drop(evicted);
        self.processes.publish(&self.files);
        self.processes.expire(now);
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
                    self.stacks.examine(&sample.walk.frames, &sample.space, &mut self.files);
                    self.waiting_bytes += sample.bytes();
                    return self.waiting.entry(self.files.id_of(&file)).or_default().push(sample);
                }
                End::Cut(Cut::Overloaded)
            }
        };
        let user_frames: Vec<u64> = sample.walk.frames.iter().map(|frame| frame.0).collect();
        if let Some(expected) = sample.expected {
            return self.compare(expected, (user_frames, end));
        }
        let found = Found {
            user_frames: &user_frames,
            kernel_frames: &sample.kernel_frames,
            end: Some(end),
            generation: sample.generation,
        };
        let stack = self.stacks.intern(found, &sample.space, &mut self.files);
        self.give_out(sample.arrival, sample.thread, stack, false);
    }

    fn compare(&mut self, kernel: (Vec<u64>, End), user: (Vec<u64>, End)) {
        // The user walker sees only the copy, so where that ends it can vouch for no more than its own frames.
        let is_partial = matches!(user.1, End::Cut(Cut::StackNotCopied | Cut::Overloaded));
        self.stats.cross_checked += u64::from(!is_partial);
        self.stats.cross_check_failures +=
            u64::from(if is_partial { !kernel.0.starts_with(&user.0) } else { kernel != user });
    }

    fn give_out(
        &mut self,
        Arrival { time, cpu, weight, .. }: Arrival,
        thread: ThreadId,
        stack: StackId,
        in_kernel: bool,
    ) {
        self.stats.count(self.stacks.get(stack), in_kernel);
        self.finished.push(Sample { time, thread, cpu, weight, stack });
    }
}

impl Unfinished {
    /// Walks on; the error is a file whose table is needed first.
    fn run(&mut self, files: &Files) -> Result<End, Rc<MappedFile>> {
        self.walk.run(&self.stack, |address: RuntimeAddress| {
            let Some(mapping) = self.space.find(address) else { return Ok(Err(Cut::UnknownMapping)) };
            let Some(file) = mapping.file() else { return Ok(Ok(Rule::Missing)) };
            files.touch(file);
            match &*file.table.borrow() {
                TableState::Ready(table, _) => Ok(Ok(*table.rule_at(mapping.offset_of(address)))),
                TableState::Unreadable => Ok(Err(Cut::UnreadableFile)),
                TableState::Absent | TableState::Building => Err(file.clone()),
            }
        })
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.stack.bytes() + 8 * (self.walk.frames.capacity() + self.kernel_frames.capacity())
    }
}

/// Whether a thread in the kernel has no user stack to go with its saved registers: it is an io_uring worker, or it is
/// in a system call with no memory at its stack pointer, as in exec and exit.
fn is_between_programs(registers: &Registers, stack: &[u8]) -> bool {
    // x86-64 sets rax so for every system call. arm64 has no such sign, but leaves the number in x8.
    let is_in_system_call = if cfg!(target_arch = "aarch64") {
        [libc::SYS_execve, libc::SYS_execveat, libc::SYS_exit, libc::SYS_exit_group]
            .contains(&(registers.values[8] as i64))
    } else {
        registers.values[0] as i64 == -i64::from(libc::ENOSYS)
    };
    registers.sp() == 0 || stack.is_empty() && is_in_system_call
}
