//! A profiler that only calls `bpf_get_stackid`. It runs as a process of its own, and is measured
//! like the others.

use std::process::Command;

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::programs::PerfEvent;
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};

/// The first argument that has the benchmark's own binary act as this profiler.
pub(crate) const COMMAND: &str = "frame-pointers";

/// `words` are the BPF object, the rate, and the command.
pub(crate) fn run(words: &[String]) -> Result<()> {
    let [object, hertz, program, arguments @ ..] = words else {
        bail!("usage: {COMMAND} OBJECT HZ COMMAND...")
    };
    let mut object = Ebpf::load_file(object)?;
    let walker: &mut PerfEvent = object
        .program_mut("on_sample")
        .context("no program")?
        .try_into()?;
    walker.load()?;
    let period = SamplePolicy::Period(1_000_000_000 / hertz.parse::<u64>()?);
    let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
    let follows_children = true;
    walker.attach(
        clock,
        PerfEventScope::CallingProcess { cpu: None },
        period,
        follows_children,
    )?;
    Command::new(program).args(arguments).status()?;
    Ok(())
}
