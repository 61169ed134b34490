//! A profiler that only calls `bpf_get_stackid`. It runs as a process of its own, and is measured
//! like the others.
//!
//! It asks for the user stack alone. So a sample that is taken in the kernel costs it no more than
//! another, while unspool takes the kernel's stack too. Its walk also ends early, or skips a frame,
//! in a library without frame pointers, such as the system's libc. Both favour the baseline.

use std::ffi::OsString;
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::programs::PerfEvent;
use nix::sys::signal::SigSet;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use unspool_linux::cpus;
use unspool_linux::perf::{EventKind, Events, Ring, Sampling, Scope, Wake};
use unspool_linux::target::Launch;

/// The first argument that has the benchmark's own binary act as this profiler.
pub(crate) const COMMAND: &str = "frame-pointers";

/// `words` are the BPF object, the rate, and the command.
pub(crate) fn run(words: &[String]) -> Result<()> {
    let [object, hertz, command @ ..] = words else {
        bail!("usage: {COMMAND} OBJECT HZ COMMAND...")
    };
    let mut object = Ebpf::load_file(object)?;
    let walker: &mut PerfEvent = object
        .program_mut("on_sample")
        .context("no program")?
        .try_into()?;
    walker.load()?;

    // The events are unspool's own: one for each CPU, on the command's cgroup. An event that tasks
    // inherit would miss every process that is gone within a period.
    let command: Vec<OsString> = command.iter().map(OsString::from).collect();
    let launch = Launch::prepare(&command, SigSet::empty(), None)?;
    let scope = Scope::Cgroup(launch.confine().context("cannot make a cgroup")?);
    let rings = Ring::open_each(&cpus::online()?, Ring::MIN_BYTES, Wake::QuarterFull)?;
    let period = 1_000_000_000 / hertz.parse::<u64>()?;
    let program = Some(walker.fd()?.as_fd());
    let events = Events::sampler(
        &scope,
        &rings,
        Sampling::new(EventKind::Clock, period),
        program,
    )?;
    events.start()?;

    let launched = launch.release()?;
    waitpid(Pid::from_raw(launched.pid() as i32), None)?;
    Ok(())
}
