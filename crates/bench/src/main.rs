//! Measures unspool beside the kernel's frame-pointer walk, perf and lightswitch.
//! `docs/performance.md` explains it.

mod baseline;
mod bench;
mod busy_host;
mod figures;
mod formats;
mod per_sample;
mod probe;
mod scale;
mod soak;
mod tables;
mod tools;
mod waits;
mod week;
mod whole;
mod workloads;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use bench::Bench;
use per_sample::Sampling;
use workloads::Workloads;

/// The default rates of `record` and of the agent.
const FAST: Sampling = Sampling {
    hertz: 997,
    seconds: 1.5,
};
const SLOW: Sampling = Sampling {
    hertz: 19,
    seconds: 4.0,
};

#[derive(Parser)]
struct Arguments {
    /// The release binary
    unspool: PathBuf,
    /// What to measure [default: all but the soak]
    sections: Vec<Section>,
    /// How often each figure is measured
    #[arg(long, default_value_t = 5)]
    repeats: usize,
    /// Only workloads whose name contains this
    #[arg(long, default_value = "")]
    only: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Time per sample at 997 Hz
    Fast,
    /// Time per sample at 19 Hz
    Slow,
    /// The workload's own slowdown
    Slowdown,
    /// CPU time, memory and delay of a whole recording
    Whole,
    /// Storms of context switches and of probed calls
    Waits,
    /// Size and build time of tables
    Tables,
    /// Our table beside SFrame and a perfect hash
    Formats,
    /// Growth at ten times the work, and overload
    Scale,
    /// Queries over a generated week; `UNSPOOL_WEEK` names a folder to keep it in
    Week,
    /// The agent over half an hour; only if asked for
    Soak,
}

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [command, rest @ ..] = &words[..]
        && command == baseline::COMMAND
    {
        return baseline::run(rest);
    }
    let Arguments {
        unspool,
        sections,
        repeats,
        only,
    } = Arguments::parse();
    // The kernel times BPF programs for as long as this is kept.
    let _timing = aya::sys::enable_stats(aya::sys::Stats::RunTime)
        .context("cannot time BPF programs; run as root")?;
    let bench = Bench {
        unspool: unspool.canonicalize()?,
        repeats: repeats.max(1),
        only,
        workloads: Workloads::build()?,
    };
    println!("Medians of {repeats} runs, with the lowest and highest in brackets.");
    for section in Section::value_variants() {
        let is_default = sections.is_empty() && *section != Section::Soak;
        if !is_default && !sections.contains(section) {
            continue;
        }
        match section {
            Section::Fast => per_sample::costs(&bench, FAST),
            Section::Slow => per_sample::costs(&bench, SLOW),
            Section::Slowdown => per_sample::slowdown(&bench),
            Section::Whole => whole::run(&bench),
            Section::Waits => waits::run(&bench),
            Section::Tables => tables::run(&bench),
            Section::Formats => formats::run(&bench),
            Section::Scale => scale::run(&bench),
            Section::Week => week::run(&bench),
            Section::Soak => soak::run(&bench),
        }?;
    }
    Ok(())
}
