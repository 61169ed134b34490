//! Starts on the heap of a target.

use std::time::Duration;

use unspool_linux::bpf::{HeapNotes, HeapProgram};
use unspool_linux::error::{Context, Result};
use unspool_linux::heap::{Channel, Reports};
use unspool_linux::target::Target;

use super::preloaded::Preloaded;
use crate::files::Waker;
use crate::heap::{Heap, News, Policy, is_static};
use crate::options::HeapOptions;

/// How long sampling waits to begin while the first probes are attached.
const FIRST_PROBES: Duration = Duration::from_secs(20);

pub(crate) fn start(
    options: &HeapOptions,
    target: &Target<'_>,
    kernel: Option<(HeapProgram, HeapNotes)>,
    waker: &Waker,
) -> Result<(Heap, Option<Preloaded>)> {
    let (program, notes) = kernel.unzip();
    let mut policy = match target {
        Target::Launch(_) | Target::Pids(_) => Policy::for_chosen(program),
        Target::Cgroup(_) | Target::Machine if program.is_none() => {
            return Err("that needs root and the kernel walker")
                .cannot(format_args!("record the heap of {target}"));
        }
        Target::Cgroup(_) | Target::Machine => Policy::for_all(program),
    };
    let mut preloaded = None;
    if let Some(preload) = &options.preload {
        // Messages cost more, but show the same.
        let reports = match policy.probe_preload(preload.library()) {
            Ok(()) => Reports::ByProbe,
            Err(_) => Reports::ByMessage,
        };
        let waker = waker.clone();
        let channel = Channel::open(preload, options.interval, reports, move || waker.wake());
        preloaded = Some(Preloaded::new(
            channel.cannot("share memory with the command")?,
        ));
    }
    let mut heap =
        Heap::start(policy, notes, options.interval, waker.clone()).cannot("start a thread")?;
    match (target, &options.program) {
        (Target::Launch(launch), Some(program)) => {
            heap.tell(News::Expected(launch.pid(), program.clone()), 0);
        }
        (Target::Cgroup(_) | Target::Machine, _) => {
            heap.caveat(
                "of the heap, only the processes that have otel_memory probes are recorded",
            );
        }
        _ => {}
    }
    Ok((heap, preloaded))
}

/// Waits for the probes of the first processes. The error says why none of their allocations can be seen.
pub(crate) fn await_probes(
    heap: &mut Heap,
    options: &HeapOptions,
    target: &Target<'_>,
) -> Result<(), String> {
    heap.await_probes(FIRST_PROBES);
    let is_seen = match target {
        Target::Launch(_) => {
            heap.has_probed() || !options.program.as_deref().is_some_and(is_static)
        }
        Target::Pids(_) => heap.has_probed(),
        Target::Cgroup(_) | Target::Machine => true,
    };
    match heap.caveats() {
        _ if is_seen => Ok(()),
        [] => Err("no allocator was found, or its files cannot be read; try --sudo".into()),
        caveats => Err(caveats.join("; ")),
    }
}
