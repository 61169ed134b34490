//! Simulates a machine with 256 busy CPUs at 997 Hz. The test writes the CPUs' queues as
//! `bpf/queue.h` does, and the profiler's own reader and pipeline drain them. Simulated time goes on
//! meanwhile, by as much CPU time as that really takes.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::time::ClockId;
use rustc_hash::FxHashMap;
use unspool_linux::bpf::Ring;
use unspool_linux::bpf::layout::{self, END_ROOT, QUEUE_BYTES, QUEUE_SLACK, Queue};
use unspool_linux::perf::Task;
use unspool_linux::shared_memory::{SharedMemory, page_size};
use unspool_unwind::{End, Frame, RuntimeAddress};

use super::library::{BASE, after_call};
use super::script::{PARENT, Script};

const CPUS: usize = 256;
const PERIOD: u64 = 1_000_000_000 / 997;

/// A CPU's share of a sixteenth of the ring, which has 32 MiB at this rate.
const WAKE_BYTES: u64 = 8 << 10;

/// Each stack has these many frames that never change, and then a path through a tree of calls.
const OUTER_FRAMES: usize = 24;
const BRANCHES: u64 = 4;
const CALLS: u64 = 15_000;

/// One CPU, which always runs the same thread.
#[derive(Default)]
struct Cpu {
    head: u64,
    /// How far the reader had come at the end of its last round.
    tail: u64,
    /// Root first.
    last_stack: Vec<Frame>,
}

struct Machine {
    queues: File,
    cpus: Vec<Cpu>,
    /// How many frames of each stack are drawn anew.
    inner_frames: usize,
    random: fastrand::Rng,
    now: u64,
    taken: u64,
    /// A real walker would still send these through the ring.
    overflowed: u64,
}

impl Machine {
    /// Has each CPU take a sample.
    fn tick(&mut self) {
        for number in 0..CPUS {
            self.sample(number, self.now + number as u64);
        }
        self.now += PERIOD;
    }

    fn sample(&mut self, number: usize, time: u64) {
        let mut stack = Vec::new();
        let mut node = 1;
        for depth in 0..OUTER_FRAMES + self.inner_frames {
            let mut call = depth as u64;
            if depth >= OUTER_FRAMES {
                node = node * BRANCHES + self.random.u64(..BRANCHES);
                call = node * 7919 % CALLS;
            }
            stack.push(Frame::returning_to(RuntimeAddress(BASE + after_call(call))));
        }
        let cpu = &mut self.cpus[number];
        let pairs = stack.iter().zip(&cpu.last_stack);
        let kept = pairs.take_while(|(new, old)| new == old).count();
        let kept = kept.saturating_sub(1);
        let task = task_on(number);
        let header = layout::Sample {
            cpu: number as u16,
            user_frames: (stack.len() - kept) as u16,
            end: END_ROOT,
            time,
            period: PERIOD,
            generation: u32::MAX.into(),
            pid: task.pid,
            tid: task.tid,
            kept_frames: kept as u32,
            ..layout::Sample::default()
        };
        let mut record = bytemuck::bytes_of(&header).to_vec();
        for frame in stack[kept..].iter().rev() {
            record.extend(frame.0.to_ne_bytes());
        }

        self.taken += 1;
        if cpu.head - cpu.tail > (QUEUE_BYTES - QUEUE_SLACK) as u64 {
            self.overflowed += 1;
            return;
        }
        let start = (number * size_of::<Queue>()) as u64;
        let place = start + offset_of!(Queue, bytes) as u64 + cpu.head % QUEUE_BYTES as u64;
        self.queues.write_all_at(&record, place).unwrap();
        cpu.head += record.len() as u64;
        cpu.last_stack = stack;
    }

    fn would_wake_reader(&self) -> bool {
        let has_enough = |cpu: &Cpu| cpu.head - cpu.tail >= WAKE_BYTES;
        self.cpus.iter().any(has_enough)
    }

    /// Shows the reader all that has been written, and gives how far that is in each queue.
    fn publish_heads(&self) -> Vec<u64> {
        for (number, cpu) in self.cpus.iter().enumerate() {
            let place = number * size_of::<Queue>() + offset_of!(Queue, head);
            self.queues
                .write_all_at(&cpu.head.to_ne_bytes(), place as u64)
                .unwrap();
        }
        self.cpus.iter().map(|cpu| cpu.head).collect()
    }
}

/// There are four threads in each process.
fn task_on(cpu: usize) -> Task {
    let tid = PARENT.pid + 100 + cpu as u32;
    Task {
        pid: tid - cpu as u32 % 4,
        tid,
    }
}

struct Outcome {
    taken: u64,
    overflowed: u64,
    whole: u64,
    distinct_stacks: usize,
    /// The CPU time of the thread that drains.
    busy: Duration,
}

fn simulate(length: Duration, inner_frames: usize) -> Outcome {
    let mut script = Script::new();
    let library = script.library_of_calls("service", CALLS);
    script.map(0, 1, PARENT, &library);
    script.sample(0, 2, PARENT, &library);
    for cpu in 0..CPUS {
        let child = task_on(cpu);
        let parent = if child.pid == child.tid {
            PARENT
        } else {
            task_on(cpu - 1)
        };
        script.fork(0, 3, parent, child);
    }
    script.lines_until(4);

    let file = |bytes: usize| {
        let file = tempfile::tempfile().unwrap();
        file.set_len(bytes as u64).unwrap();
        file
    };
    let map = |file: &File| SharedMemory::of_file(file).unwrap();
    let queues = file(CPUS * size_of::<Queue>());
    let mut ring = Ring::of_file(file(3 * page_size()), map(&queues), map(&file(8))).unwrap();
    let mut machine = Machine {
        queues,
        cpus: (0..CPUS).map(|_| Cpu::default()).collect(),
        inner_frames,
        random: fastrand::Rng::with_seed(1),
        now: script.clock(5),
        taken: 0,
        overflowed: 0,
    };

    let cpu_time = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let end = machine.now + length.as_nanos() as u64;
    // This stands for the session's tally.
    let mut totals: FxHashMap<_, u64> = FxHashMap::default();
    let mut busy = Duration::ZERO;
    let mut is_last_round = false;
    while !is_last_round {
        while machine.now < end && !machine.would_wake_reader() {
            machine.tick();
        }
        is_last_round = machine.now >= end;
        let heads = machine.publish_heads();

        let started = cpu_time();
        let Script {
            merger, pipeline, ..
        } = &mut script;
        ring.drain(machine.now, |record| merger.pass_walked(record, pipeline));
        script.settle(machine.now);
        script.pipeline.give_out(|sample| {
            *totals.entry((sample.thread, sample.stack)).or_default() += 1;
        });
        let round = cpu_time() - started;
        busy += round;

        let round_end = end.min(machine.now + round.as_nanos() as u64);
        while machine.now < round_end {
            machine.tick();
        }
        for (cpu, head) in machine.cpus.iter_mut().zip(heads) {
            cpu.tail = head;
        }
    }

    let part = script.pipeline.take_part(end);
    let mut whole = 0;
    for ((_, stack), count) in totals {
        let stack = &part.stacks[stack.index()];
        if stack.end == Some(End::Root) && stack.frames.len() == OUTER_FRAMES + inner_frames {
            whole += count;
        }
    }
    Outcome {
        taken: machine.taken,
        overflowed: machine.overflowed,
        whole,
        distinct_stacks: part.stacks.len(),
        busy,
    }
}

#[test]
fn every_sample_of_256_cpus_comes_out_whole() {
    let outcome = simulate(Duration::from_millis(100), 3);
    assert_eq!(outcome.taken, 100 * 256);
    assert_eq!(outcome.whole, outcome.taken);
    assert_eq!(outcome.distinct_stacks, 4 * 4 * 4);
}

#[test]
#[ignore = "it measures; run `make test-many-cpus`"]
fn one_core_keeps_up_with_many_cpus() {
    let length = Duration::from_secs(10);
    for inner_frames in [6, 9] {
        let outcome = simulate(length, inner_frames);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find(|line| line.starts_with("VmHWM"));
        println!(
            "{} samples of {} stacks, {} overflowed, {:.0}% of a core; {}",
            outcome.taken,
            outcome.distinct_stacks,
            outcome.overflowed,
            100.0 * outcome.busy.div_duration_f64(length),
            peak.unwrap(),
        );
        assert_eq!(outcome.whole, outcome.taken);
        assert!(outcome.busy < length);
    }
}
