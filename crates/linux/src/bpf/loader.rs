//! Loads the programs that a recording needs, and attaches those that run at tracepoints of our own choice.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};

use aya_obj::generated::bpf_prog_type::{
    self, BPF_PROG_TYPE_KPROBE, BPF_PROG_TYPE_PERF_EVENT, BPF_PROG_TYPE_RAW_TRACEPOINT,
    BPF_PROG_TYPE_TRACEPOINT,
};

use super::arena::Arena;
use super::layout::Settings;
use super::prepared::{Prepared, Verified};
use super::slabs::KernelSlabs;
use super::syscall;
use crate::error::{Context, Result};
use crate::perf::{EventKind, Sampling};

/// Each has a program that is named after it. The last relies on the others.
const TRACEPOINTS_OF_WAKES: [&str; 8] = [
    "hrtimer_expire_exit",
    "hrtimer_expire_entry",
    "irq_handler_exit",
    "irq_handler_entry",
    "softirq_exit",
    "softirq_entry",
    "netif_rx",
    "sched_waking",
];

/// What is to be loaded.
pub(super) struct Plan<'a> {
    /// One for each measure.
    pub(super) samplings: &'a [Sampling],
    pub(super) settings: Settings,
    /// Those of the programs that run for every task on the machine.
    pub(super) probe_settings: Settings,
    pub(super) sees_crashes: bool,
}

/// The walker's programs.
pub(super) struct Loaded {
    /// One for each of [`Plan::samplings`].
    pub(super) copies: Vec<OwnedFd>,
    /// The program of `bpf/heap.h`, if the heap is recorded.
    pub(super) heap_program: Option<OwnedFd>,
    /// The program of `bpf/stopped.h`, if waits are recorded and the kernel takes it.
    pub(super) register_reader: Option<OwnedFd>,
    /// The attachments to tracepoints.
    pub(super) hooks: Vec<OwnedFd>,
    /// The most that any of the programs has taken.
    pub(super) verified_instructions: Option<u32>,
    pub(super) arena: Arc<Arena>,
    /// What the recording has to do without.
    pub(super) notes: Vec<String>,
}

/// The verifier takes a while for each program that walks, so they are loaded side by side.
pub(super) fn load(prepared: &mut Prepared, plan: &Plan<'_>) -> Result<Loaded> {
    let slabs = prepared.take_map("arena")?;
    let arena = Arena::new(Box::new(KernelSlabs {
        outer: slabs.map,
        definition: slabs
            .definition
            .inner()
            .ok_or("it holds no maps")
            .cannot("make the arena")?,
        example: slabs.example,
    }));
    let prepared = &*prepared;
    let sees_waits = plan.settings.sees_switches != 0;
    let for_probes = &plan.probe_settings;

    thread::scope(|threads| {
        let mut copies = Vec::new();
        for &sampling in plan.samplings {
            copies.push(threads.spawn(move || load_for(prepared, plan, sampling)));
        }
        let load_heap = || prepared.load("on_heap", BPF_PROG_TYPE_KPROBE, for_probes);
        let heap = (plan.settings.heap_interval != 0).then(|| threads.spawn(load_heap));
        let watch_crashes = || hook(prepared, "on_signal", "signal_deliver", for_probes);
        let crashes = plan.sees_crashes.then(|| threads.spawn(watch_crashes));
        let wakes = sees_waits.then(|| threads.spawn(|| watch_wakes(prepared, for_probes)));
        // Nothing can be published before the first slab is there, and the first samples of a runtime
        // would go unread. Adding it waits for an RCU grace period, which the verifier's time covers.
        arena.make_room(1)?;

        let mut loaded = Loaded {
            copies: Vec::new(),
            heap_program: None,
            register_reader: None,
            hooks: Vec::new(),
            verified_instructions: None,
            arena: arena.clone(),
            notes: Vec::new(),
        };
        for copy in copies {
            let program = loaded.count(join(copy)?);
            loaded.copies.push(program);
        }
        if let Some(heap) = heap {
            loaded.heap_program = Some(loaded.count(join(heap)?));
        }
        // A recording does without the rest, if it must.
        loaded
            .hooks
            .extend(crashes.and_then(|crashes| join(crashes).ok()));
        match wakes.map(join) {
            Some(Ok(hooks)) => loaded.hooks.extend(hooks),
            Some(Err(cause)) => loaded
                .notes
                .push(format!("waits will have no waker: {cause}")),
            None => {}
        }
        if sees_waits {
            loaded.register_reader = load_to_run(prepared, "read_stopped", &plan.settings).ok();
        }
        Ok(loaded)
    })
}

impl Loaded {
    fn count(&mut self, verified: Verified) -> OwnedFd {
        self.verified_instructions = self.verified_instructions.max(verified.instructions);
        verified.program
    }
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// The copy of the walker that the events of `sampling` are to run.
fn load_for(prepared: &Prepared, plan: &Plan<'_>, sampling: Sampling) -> Result<Verified> {
    let mut settings = if sampling.kind.is_probe() {
        plan.probe_settings
    } else {
        plan.settings
    };
    settings.event = sampling.measure as u32;
    settings.call_period = sampling.period;
    let (name, kind): (_, bpf_prog_type) = match sampling.kind {
        EventKind::Clock | EventKind::Switch | EventKind::Counted { .. } => {
            ("on_sample", BPF_PROG_TYPE_PERF_EVENT)
        }
        EventKind::Uprobe { .. } => ("on_call", BPF_PROG_TYPE_KPROBE),
        EventKind::Kprobe { function, .. } => {
            // Such as `__x64_sys_execve`.
            settings.is_at_call_entry = function.to_string_lossy().contains("_sys_").into();
            ("on_kernel_event", BPF_PROG_TYPE_KPROBE)
        }
        EventKind::Tracepoint {
            is_at_call_entry, ..
        } => {
            settings.is_at_call_entry = is_at_call_entry.into();
            ("on_kernel_event", BPF_PROG_TYPE_TRACEPOINT)
        }
    };
    prepared.load(name, kind, &settings)
}

/// Loads a program for [`syscall::run_program`].
pub(super) fn load_to_run(prepared: &Prepared, name: &str, settings: &Settings) -> Result<OwnedFd> {
    Ok(prepared
        .load(name, BPF_PROG_TYPE_RAW_TRACEPOINT, settings)?
        .program)
}

/// Has the program `name` run at `tracepoint`, until the result is closed.
fn hook(prepared: &Prepared, name: &str, tracepoint: &str, settings: &Settings) -> Result<OwnedFd> {
    let program = load_to_run(prepared, name, settings)?;
    let action = format!("attach to the tracepoint {tracepoint}");
    let tracepoint = CString::new(tracepoint).cannot(&action)?;
    syscall::attach_to_tracepoint(&program, &tracepoint).cannot(&action)
}

fn watch_wakes(prepared: &Prepared, settings: &Settings) -> Result<Vec<OwnedFd>> {
    let hook_at = |tracepoint| hook(prepared, &format!("on_{tracepoint}"), tracepoint, settings);
    TRACEPOINTS_OF_WAKES.into_iter().map(hook_at).collect()
}
