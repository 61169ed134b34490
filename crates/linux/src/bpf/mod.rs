//! Loads the kernel walker, and holds what we share with it.

mod arena;
mod btf;
mod guard;
pub mod layout;
mod loader;
mod publisher;
mod records;
mod ring;
mod syscall;
mod table;

pub use arena::{Arena, Block};
pub use publisher::{Publication, Publisher};
pub use records::{
    Decoder, Extras, HandOff, KernelSample, Outcome, Record, RuntimeMessage, time_of,
};
pub use ring::Ring;
pub use table::PlacedTable;

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Context, Error, Result};
use crate::shared_memory::{SharedMemory, page_size};
use layout::{Counters, MAX_PIDS, STATES_FOR_PROBES, Settings, Stopped};
use syscall::Map;

/// Built from `bpf/` by `make bpf`.
#[cfg(target_arch = "x86_64")]
const OBJECT: &[u8] = include_bytes!("../../objects/x86_64.bpf.o");
#[cfg(target_arch = "aarch64")]
const OBJECT: &[u8] = include_bytes!("../../objects/aarch64.bpf.o");

/// `PROC_PID_INIT_INO`
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// Room for a burst of hand-offs.
const MIN_RING_BYTES: u64 = 8 << 20;
/// The least that is tried where locked memory is short.
const SMALLEST_RING_BYTES: u32 = 512 << 10;
const MAX_RING_BYTES: u64 = 64 << 20;

/// What the walker is loaded for.
#[derive(Default)]
pub struct Purpose {
    /// On all CPUs together.
    pub samples_per_second: u64,
    /// The events see every task, and the walker must pick out the targets.
    pub only_targets: bool,
    pub cross_check: bool,
    pub has_exclusions: bool,
    pub sees_switches: bool,
    /// It runs on a uprobe, and takes one call in this many.
    pub call_period: Option<u64>,
}

/// The loaded program.
pub struct Program {
    fd: OwnedFd,
    cpus: Map,
    cpu_count: usize,
    states: usize,
    register_reader: Option<(OwnedFd, SharedMemory)>,
    pub verified_instructions: Option<u32>,
    /// What it has had to do without.
    pub note: Option<String>,
}

/// Loads the walker. The error says why this machine cannot run it.
pub fn load(purpose: &Purpose) -> Result<(Program, Ring, Publisher)> {
    guard::check()?;
    let cpu_count = crate::cpus::limit()?;
    // A quarter of a second of samples with 60 frames each.
    let wanted_bytes = (purpose.samples_per_second * 128)
        .next_power_of_two()
        .clamp(MIN_RING_BYTES, MAX_RING_BYTES) as u32;
    let namespace = std::fs::metadata("/proc/self/ns/pid")
        .map_or(INITIAL_PID_NAMESPACE, |namespace| namespace.ino());
    let settings = |ring_bytes: u32| Settings {
        attach_time: crate::perf::now(),
        code_mask: (unspool_unwind::HOST.code_mask)(),
        kernel_stack_bytes: page_size().max(16 << 10) as u64,
        pid_namespace: if namespace == INITIAL_PID_NAMESPACE {
            0
        } else {
            namespace as u32
        },
        wake_bytes: ring_bytes / 16 / cpu_count as u32,
        copy_limit: ring_bytes / 8 * 7,
        only_targets: purpose.only_targets.into(),
        cross_check: purpose.cross_check.into(),
        call_period: purpose.call_period.unwrap_or(0),
        own_pid: std::process::id(),
        has_exclusions: purpose.has_exclusions.into(),
        sees_switches: purpose.sees_switches.into(),
        cpu_count: cpu_count as u16,
    };
    let states = cpu_count
        * if purpose.call_period.is_some() {
            STATES_FOR_PROBES
        } else {
            1
        };
    let target_words = (MAX_PIDS / 64
        * if purpose.has_exclusions {
            2
        } else {
            purpose.only_targets.into()
        })
    .max(1);
    // The kernel frees maps in the background, so a size gets a second try.
    let mut sizes = (0..)
        .map(|attempt| wanted_bytes >> (attempt / 2))
        .take_while(|&bytes| bytes >= SMALLEST_RING_BYTES);
    let (mut loaded, ring_bytes) = loop {
        let refusal =
            || Error("too little memory may be locked; raise `ulimit -l` to 32768 or more".into());
        let ring_bytes = sizes.next().ok_or_else(refusal)?;
        let lengths = [
            ("cpus", states as u32),
            ("targets", target_words),
            ("ring", ring_bytes),
        ];
        match loader::load(&settings(ring_bytes), &lengths)? {
            Some(loaded) => break (loaded, ring_bytes),
            None => std::thread::sleep(std::time::Duration::from_millis(20)),
        }
    };
    let note = (ring_bytes < wanted_bytes).then(|| {
        format!(
            "`ulimit -l` leaves room for a ring of only {} KiB; raise it if samples are lost",
            ring_bytes >> 10
        )
    });

    let (arena, definition) = loaded.take("arena")?;
    let arena = Arena::new(
        arena,
        loaded.first_slab.take(),
        definition
            .inner()
            .ok_or("it has no slabs")
            .cannot("use the arena")?,
    );
    let [processes, targets, ring, cpus] =
        ["processes", "targets", "ring", "cpus"].map(|name| loaded.take(name));
    let publisher = Publisher::new(
        arena,
        &processes?.0.fd,
        &targets?.0.fd,
        target_words as usize,
    )
    .cannot("map BPF arrays")?;
    let ring = Ring::new(ring?.0.fd, ring_bytes as usize).cannot("map the BPF ring")?;
    let stopped = loaded.take("stopped")?.0;
    let register_reader = loaded.register_reader.and_then(|program| {
        Some((
            program,
            SharedMemory::read_only(&stopped.fd, 0, page_size()).ok()?,
        ))
    });
    let (fd, verified_instructions) = (loaded.program, loaded.verified_instructions);
    Ok((
        Program {
            fd,
            cpus: cpus?.0,
            cpu_count,
            states,
            register_reader,
            verified_instructions,
            note,
        },
        ring,
        publisher,
    ))
}

impl Program {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// The CPU that a record's `cpu` stands for.
    pub fn cpu_of(&self, state: u16) -> u32 {
        (usize::from(state) % self.cpu_count) as u32
    }

    /// What the thread whose folder in `/proc` is `folder` saved when it last entered the kernel.
    pub fn registers_of(&self, folder: &File) -> Option<Stopped> {
        let (program, memory) = self.register_reader.as_ref()?;
        syscall::run_program(program, folder.as_raw_fd() as u64).ok()?;
        let words: [u64; size_of::<Stopped>() / 8] =
            std::array::from_fn(|index| memory.word(8 * index).load(Relaxed));
        Some(bytemuck::cast(words))
    }

    /// The sums over all CPUs.
    pub fn counters(&self) -> Result<Counters> {
        let size = self.cpus.value_size;
        let memory = SharedMemory::read_only(&self.cpus.fd, 0, size * self.states)
            .cannot("read the walker's counters")?;
        let sum = |field| {
            (0..self.states)
                .map(|cpu| memory.word(cpu * size + field).load(Relaxed))
                .sum()
        };
        Ok(Counters {
            runs: sum(std::mem::offset_of!(Counters, runs)),
            lost: sum(std::mem::offset_of!(Counters, lost)),
        })
    }
}
