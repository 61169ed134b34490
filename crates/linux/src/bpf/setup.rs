//! Sizes the kernel walker for a recording, loads it, and maps what we share with it.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use super::guard;
use super::heap::{HeapNotes, HeapProgram};
use super::kernel::Kernel;
use super::kernel_types::KERNEL_BTF;
use super::layout::{HEAP_NOTES, MAX_PIDS, MAX_SITES, STATES_FOR_PROBES, Settings, TIMED_THREADS};
use super::loader::{self, Plan};
use super::prepared::{Failure, MapLengths, Prepared};
use super::program::{Program, RegisterReader};
use super::publisher::Publisher;
use super::ring::Ring;
use super::survey::{Survey, Surveyor};
use super::syscall::Map;
use crate::error::{Context, Error, Result};
use crate::perf::{EventKind, Sampling};
use crate::shared_memory::{ReadOnlyMemory, SharedMemory, page_size};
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

/// So many threads can be inside a probed allocator at once.
const OPEN_CALLS: u32 = 1 << 14;

/// What the walker is loaded for.
#[derive(Default)]
pub struct Purpose {
    /// The perf events that are to run it.
    pub samplings: Vec<Sampling>,
    /// The rate to expect, on all CPUs together.
    pub samples_per_second: u64,
    /// The events see every task, and the walker must pick out the targets.
    pub only_targets: bool,
    /// The same for probes and for wake-ups, which see every task whatever the other events see.
    pub only_targets_at_probes: bool,
    /// Each sample also brings what the user walker needs to repeat its walk.
    pub cross_check: bool,
    /// Processes may be left out by [`Publisher::add_exclusion`].
    pub has_exclusions: bool,
    /// It also takes the stack of a target that a crash is about to kill.
    pub sees_crashes: bool,
    /// It runs on probes of the heap, and samples their functions once in this many bytes.
    pub heap_interval: Option<u64>,
}

impl Purpose {
    fn has(&self, is_wanted: impl Fn(EventKind) -> bool) -> bool {
        self.samplings
            .iter()
            .any(|sampling| is_wanted(sampling.kind))
    }

    fn sees_switches(&self) -> bool {
        self.has(|kind| kind == EventKind::Switch)
    }

    /// How many states there are for perf's events, which come first, and for probes. A probe's
    /// program can be preempted, so several of its walks may be in progress on one CPU. A wake-up
    /// cannot be.
    fn states(&self, cpu_count: usize) -> (u32, u32) {
        let for_events = usize::from(self.has(|kind| !kind.is_probe()));
        let for_probes = if self.has(EventKind::is_probe) || self.heap_interval.is_some() {
            STATES_FOR_PROBES
        } else {
            self.sees_switches().into()
        };
        (
            (for_events * cpu_count) as u32,
            (for_probes * cpu_count) as u32,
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
    let mut kernel = Kernel::Described;
    let mut kernel_stack_bytes = usual_kernel_stack_bytes();
    if !Path::new(KERNEL_BTF).exists() {
        guard::check_real_time()?;
        let survey = survey()?;
        kernel = Kernel::Surveyed(survey.fields);
        kernel_stack_bytes = survey.kernel_stack_bytes;
    }

    let wanted_ring_bytes = (purpose.samples_per_second * RING_BYTES_PER_HERTZ)
        .next_power_of_two()
        .clamp(MIN_WANTED_RING_BYTES, MAX_WANTED_RING_BYTES) as u32;
    let (mut prepared, ring_bytes) =
        prepare_with_largest_ring(&kernel, purpose, cpu_count, wanted_ring_bytes)?;
    let settings = Settings {
        kernel_stack_bytes,
        ..settings(purpose, cpu_count, ring_bytes)
    };
    // The events of one measure share a program.
    let mut samplings = purpose.samplings.clone();
    samplings.dedup_by_key(|sampling| sampling.measure);
    let plan = Plan {
        samplings: &samplings,
        settings,
        probe_settings: Settings {
            only_targets: (purpose.only_targets || purpose.only_targets_at_probes).into(),
            ..settings
        },
        sees_crashes: purpose.sees_crashes,
    };
    let mut loaded = loader::load(&mut prepared, &plan)?;
    if ring_bytes < wanted_ring_bytes {
        loaded.notes.push(format!(
            "`ulimit -l` leaves room for a ring of only {} KiB; raise it if samples are lost",
            ring_bytes >> 10
        ));
    }

    let mut map = |name| Ok::<_, Error>(prepared.take_map(name)?.map);
    let publisher = Publisher::new(
        loaded.arena,
        map_array(&map("processes")?)?,
        map_array(&map("targets")?)?,
    );
    let ring = Ring::of_map(
        map("ring")?,
        map_array(&map("queues")?)?,
        map_array(&map("resting")?)?,
    )
    .cannot("map the BPF ring")?;
    let stopped = map("stopped")?;
    let register_reader = loaded
        .register_reader
        .and_then(|program| RegisterReader::new(program, &stopped));
    let mut heap = None;
    if let Some(program) = loaded.heap_program {
        let program = HeapProgram::new(program, map_array(&map("sites")?)?);
        heap = Some((program, HeapNotes(map_array(&map("heap_notes")?)?)));
    }
    let program = Program {
        copies: loaded.copies,
        states: map("cpus")?,
        register_reader,
        _hooks: loaded.hooks,
        verified_instructions: loaded.verified_instructions,
        notes: loaded.notes,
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
    let (program, answer) = load_alone(&Kernel::Described, "read_stopped", "stopped")?;
    RegisterReader::new(program, &answer).ok_or_else(|| Error("cannot map BPF arrays".into()))
}

/// Finds the fields of a kernel that has no BTF.
fn survey() -> Result<Survey> {
    let (program, answer) = load_alone(&Kernel::Surveyed(Vec::new()), "take_glimpse", "glimpse")?;
    let answer = ReadOnlyMemory::map(&answer, 0, answer.array_size()).cannot("map BPF arrays")?;
    Surveyor { program, answer }.survey().map_err(|field| {
        Error(format!(
            "the kernel has no BTF at {KERNEL_BTF}, and its field {field} cannot be found without; use a \
             kernel built with CONFIG_DEBUG_INFO_BTF"
        ))
    })
}

/// A program that we run ourselves, and the map of its answer.
fn load_alone(kernel: &Kernel, program: &str, answer: &str) -> Result<(OwnedFd, Map)> {
    let ring_bytes = page_size() as u32;
    let mut prepared = Prepared::new(kernel, &vec![("ring", ring_bytes)])?;
    let settings = settings(&Purpose::default(), 1, ring_bytes);
    let program = loader::load_to_run(&prepared, program, &settings)?;
    Ok((program, prepared.take_map(answer)?.map))
}

/// Halves the ring until the maps fit the limit on locked memory, and gives its size too.
fn prepare_with_largest_ring(
    kernel: &Kernel,
    purpose: &Purpose,
    cpu_count: usize,
    wanted: u32,
) -> Result<(Prepared, u32)> {
    let mut ring_bytes = wanted;
    while ring_bytes >= SMALLEST_RING_BYTES {
        for _ in 0..ATTEMPTS_PER_SIZE {
            match Prepared::new(kernel, &map_lengths(purpose, cpu_count, ring_bytes)) {
                Ok(prepared) => return Ok((prepared, ring_bytes)),
                Err(Failure::LockedMemory) => std::thread::sleep(PAUSE_AFTER_ATTEMPT),
                Err(Failure::Other(error)) => return Err(error),
            }
        }
        ring_bytes /= 2;
    }
    Err(Failure::LockedMemory.into())
}

fn usual_kernel_stack_bytes() -> u64 {
    page_size().max(16 << 10) as u64
}

/// What all programs have in common.
fn settings(purpose: &Purpose, cpu_count: usize, ring_bytes: u32) -> Settings {
    let (event_states, probe_states) = purpose.states(cpu_count);
    Settings {
        attach_time: perf::now(),
        code_mask: (unspool_unwind::HOST.code_mask)(),
        kernel_stack_bytes: usual_kernel_stack_bytes(),
        pid_namespace: pid_namespace(),
        wake_bytes: ring_bytes / 16,
        copy_limit: ring_bytes / 8 * 7,
        only_targets: purpose.only_targets.into(),
        cross_check: purpose.cross_check.into(),
        own_pid: std::process::id(),
        has_exclusions: purpose.has_exclusions.into(),
        sees_switches: purpose.sees_switches().into(),
        cpu_count: cpu_count as u16,
        heap_interval: purpose.heap_interval.unwrap_or(0),
        first_probe_state: event_states,
        crash_state: event_states + probe_states,
        ..Settings::default()
    }
}

/// A map that is not listed has one element, since none can be empty.
fn map_lengths(purpose: &Purpose, cpu_count: usize, ring_bytes: u32) -> MapLengths {
    let (event_states, probe_states) = purpose.states(cpu_count);
    // The state after those is for crashes.
    let states = event_states + probe_states + u32::from(purpose.sees_crashes);
    let mut lengths = vec![("cpus", states), ("ring", ring_bytes)];
    // `bpf/queue.h` says when the CPUs' own queues are used.
    if cfg!(target_arch = "x86_64") && event_states > 0 {
        lengths.push(("queues", cpu_count as u32));
    }
    // The bits for exclusions follow those for targets.
    if purpose.has_exclusions {
        lengths.push(("targets", 2 * MAX_PIDS / 64));
    } else if purpose.only_targets || purpose.only_targets_at_probes || purpose.sees_crashes {
        lengths.push(("targets", MAX_PIDS / 64));
    }
    if purpose.sees_switches() {
        lengths.push(("interrupts", cpu_count as u32));
        lengths.push(("unwalked_since", TIMED_THREADS));
    }
    if purpose.heap_interval.is_some() {
        lengths.push(("sites", MAX_SITES as u32));
        lengths.push(("open_calls", OPEN_CALLS));
        lengths.push(("heap_notes", HEAP_NOTES as u32));
    }
    lengths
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
