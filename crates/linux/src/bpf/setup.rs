//! Sizes the kernel walker for a recording, loads it, and maps what we share with it.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::guard;
use super::heap::{HeapNotes, HeapProgram};
use super::layout::{MAX_PIDS, STATES_FOR_PROBES, Settings};
use super::loader::{self, Entry, Failure, Loaded, MapLengths};
use super::program::{Program, RegisterReader};
use super::publisher::Publisher;
use super::ring::Ring;
use super::syscall::Map;
use crate::error::{Context, Error, Result};
use crate::shared_memory::{SharedMemory, page_size};
use crate::{cpus, perf};

/// The inode of the machine's first pid namespace: the kernel's `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// The ring is to hold a quarter of a second of samples with 60 frames, of 512 bytes each.
const RING_BYTES_PER_HERTZ: u64 = 128;
/// However low the rate, it has room for a burst of hand-offs.
const MIN_WANTED_RING_BYTES: u64 = 8 << 20;
const MAX_WANTED_RING_BYTES: u64 = 64 << 20;
/// The least that is tried where locked memory is short.
const SMALLEST_RING_BYTES: u32 = 512 << 10;

/// The kernel frees the maps of a failed attempt in the background. So each size of ring gets a
/// second attempt, after a pause.
const ATTEMPTS_PER_SIZE: usize = 2;
const PAUSE_AFTER_ATTEMPT: Duration = Duration::from_millis(20);

/// What the walker is loaded for.
#[derive(Default)]
pub struct Purpose {
    /// The rate to expect, on all CPUs together.
    pub samples_per_second: u64,
    /// The events see every task, and the walker must pick out the targets.
    pub only_targets: bool,
    /// Each sample also brings what the user walker needs to repeat its walk.
    pub cross_check: bool,
    /// Processes may be left out by [`Publisher::add_exclusion`].
    pub has_exclusions: bool,
    /// It also runs at context switches.
    pub sees_switches: bool,
    /// It also takes the stack of a target that a crash is about to kill.
    pub sees_crashes: bool,
    /// It runs on a uprobe, and takes one call in this many.
    pub call_period: Option<u64>,
    /// It runs on probes of the heap, and samples their functions once in this many bytes.
    pub heap_interval: Option<u64>,
    /// It runs on nothing else.
    pub is_only_for_heap: bool,
}

impl Purpose {
    fn entry(&self) -> Entry {
        match self.call_period {
            _ if self.is_only_for_heap => Entry::Heap,
            Some(_) => Entry::Call,
            None => Entry::Sample,
        }
    }

    /// How many states there are for perf's events, which come first, and for probes. A probe's
    /// program can be preempted, so several of its walks may be in progress on one CPU.
    fn states(&self, cpu_count: usize) -> (u32, u32) {
        let for_events = matches!(self.entry(), Entry::Sample);
        let for_probes = !for_events || self.heap_interval.is_some();
        (
            (usize::from(for_events) * cpu_count) as u32,
            (usize::from(for_probes) * cpu_count * STATES_FOR_PROBES) as u32,
        )
    }
}

/// The loaded walker, and our ends of its maps.
pub struct KernelWalker {
    /// What perf events are to run.
    pub program: Program,
    /// Where its samples arrive.
    pub ring: Ring,
    /// How it learns of processes and tables.
    pub publisher: Publisher,
    /// With [`Purpose::heap_interval`], what is to run on probes of the heap.
    pub heap: Option<(HeapProgram, HeapNotes)>,
}

/// Loads the walker. The error says why this machine cannot run it.
pub fn load(purpose: &Purpose) -> Result<KernelWalker> {
    guard::check()?;
    let cpu_count = cpus::limit()?;
    let wanted_ring_bytes = (purpose.samples_per_second * RING_BYTES_PER_HERTZ)
        .next_power_of_two()
        .clamp(MIN_WANTED_RING_BYTES, MAX_WANTED_RING_BYTES) as u32;
    let loaded = load_with_largest_ring(purpose, cpu_count, wanted_ring_bytes)?;

    let ring_bytes = loaded.ring.ring_size().unwrap_or(0);
    let mut note = None;
    if ring_bytes < wanted_ring_bytes as usize {
        note = Some(format!(
            "`ulimit -l` leaves room for a ring of only {} KiB; raise it if samples are lost",
            ring_bytes >> 10
        ));
    }

    let publisher = Publisher::new(
        loaded.arena,
        map_array(&loaded.processes)?,
        map_array(&loaded.targets)?,
    );
    let ring = Ring::of_map(
        loaded.ring,
        map_array(&loaded.queues)?,
        map_array(&loaded.resting)?,
    )
    .cannot("map the BPF ring")?;
    let register_reader = loaded
        .register_reader
        .and_then(|program| RegisterReader::new(program, &loaded.stopped));
    let mut heap = None;
    if let Some(program) = loaded.heap_program {
        let program = HeapProgram::new(program, map_array(&loaded.sites)?);
        heap = Some((program, HeapNotes(map_array(&loaded.heap_notes)?)));
    }
    let program = Program {
        fd: loaded.program,
        states: loaded.states,
        register_reader,
        _crash_hook: loaded.crash_hook,
        verified_instructions: loaded.verified_instructions,
        note,
    };
    Ok(KernelWalker {
        program,
        ring,
        publisher,
        heap,
    })
}

/// Loads only the program that reads the registers of a waiting thread.
pub fn load_register_reader() -> Result<RegisterReader> {
    guard::check()?;
    let purpose = Purpose::default();
    let ring_bytes = page_size() as u32;
    let lengths = map_lengths(&purpose, 1, ring_bytes);
    let (program, answer) =
        loader::load_register_reader(&settings(&purpose, 1, ring_bytes), &lengths)?;
    RegisterReader::new(program, &answer).ok_or_else(|| Error("cannot map BPF arrays".into()))
}

/// Halves the ring until the maps fit the limit on locked memory.
fn load_with_largest_ring(purpose: &Purpose, cpu_count: usize, wanted: u32) -> Result<Loaded> {
    let mut ring_bytes = wanted;
    while ring_bytes >= SMALLEST_RING_BYTES {
        for _ in 0..ATTEMPTS_PER_SIZE {
            let settings = settings(purpose, cpu_count, ring_bytes);
            match loader::load(
                purpose.entry(),
                &settings,
                &map_lengths(purpose, cpu_count, ring_bytes),
            ) {
                Ok(loaded) => return Ok(loaded),
                Err(Failure::LockedMemory) => std::thread::sleep(PAUSE_AFTER_ATTEMPT),
                Err(Failure::Other(error)) => return Err(error),
            }
        }
        ring_bytes /= 2;
    }
    Err(Error(
        "too little memory may be locked; raise `ulimit -l` to 32768 or more".into(),
    ))
}

fn settings(purpose: &Purpose, cpu_count: usize, ring_bytes: u32) -> Settings {
    let (event_states, probe_states) = purpose.states(cpu_count);
    Settings {
        attach_time: perf::now(),
        code_mask: (unspool_unwind::HOST.code_mask)(),
        kernel_stack_bytes: page_size().max(16 << 10) as u64,
        pid_namespace: pid_namespace(),
        wake_bytes: ring_bytes / 16,
        copy_limit: ring_bytes / 8 * 7,
        only_targets: purpose.only_targets.into(),
        cross_check: purpose.cross_check.into(),
        call_period: purpose.call_period.unwrap_or(0),
        own_pid: std::process::id(),
        has_exclusions: purpose.has_exclusions.into(),
        sees_switches: purpose.sees_switches.into(),
        cpu_count: cpu_count as u16,
        heap_interval: purpose.heap_interval.unwrap_or(0),
        first_probe_state: event_states,
        crash_state: event_states + probe_states,
    }
}

fn map_lengths(purpose: &Purpose, cpu_count: usize, ring_bytes: u32) -> MapLengths {
    let (event_states, probe_states) = purpose.states(cpu_count);
    // `bpf/queue.h` says when the CPUs' own queues are used.
    let has_queues = cfg!(target_arch = "x86_64") && event_states > 0;
    let queues = if has_queues { cpu_count } else { 1 };
    // The bits for exclusions follow those for targets. No map can be empty.
    let target_words = if purpose.has_exclusions {
        2 * MAX_PIDS / 64
    } else if purpose.only_targets || purpose.sees_crashes {
        MAX_PIDS / 64
    } else {
        1
    };
    MapLengths {
        // The one after those is for crashes.
        states: event_states + probe_states + u32::from(purpose.sees_crashes),
        has_state_for_crashes: purpose.sees_crashes,
        queues: queues as u32,
        target_words,
        ring_bytes,
    }
}

/// The inode of our pid namespace, in which the walker is to number tasks; 0 for the first one.
fn pid_namespace() -> u32 {
    match std::fs::metadata("/proc/self/ns/pid") {
        Ok(namespace) if namespace.ino() != INITIAL_PID_NAMESPACE => namespace.ino() as u32,
        _ => 0,
    }
}

fn map_array(array: &Map) -> Result<SharedMemory> {
    SharedMemory::map(array, array.array_size()).cannot("map BPF arrays")
}
