//! Measures unspool beside the kernel's frame-pointer walk, perf and lightswitch.
//! `docs/performance.md` explains it.

mod baseline;
mod bench;
mod busy_host;
mod figures;
mod formats;
mod heap;
mod per_sample;
mod probe;
mod programs;
mod scale;
mod side_by_side;
mod slowdown;
mod soak;
mod tables;
mod tools;
mod waits;
mod week;
mod whole;
mod workloads;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use bench::Bench;
use workloads::Workloads;

#[derive(Parser)]
struct Arguments {
    /// The release binary
    unspool: PathBuf,
    /// What to measure [default: all but the soak]
    sections: Vec<Section>,
    /// How often each figure is measured
    #[arg(long, default_value_t = 3)]
    repeats: usize,
    /// Only these rows: whole names of workloads, or parts of names
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    only: Vec<String>,
    /// How long fast, slow, slowdown and churn measure for, after any warm-up
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Time per sample at 997 Hz
    Fast,
    /// The same in the first three seconds of real programs
    Short,
    /// Time per sample of the agent, at 19 Hz
    Slow,
    /// The workload's own slowdown
    Slowdown,
    /// CPU time, memory and delay of a whole recording
    Whole,
    /// Storms of context switches and of probed calls
    Waits,
    /// The cost and accuracy of a profile of the heap
    Heap,
    /// Size and build time of tables
    Tables,
    /// Our table beside SFrame and a perfect hash
    Formats,
    /// Growth at ten times the work, and overload
    Scale,
    /// Queries over a generated week; `UNSPOOL_WEEK` names a folder to keep it in
    Week,
    /// The agent over two minutes of new processes and binaries
    Churn,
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
        seconds,
    } = Arguments::parse();
    // The kernel times BPF programs for as long as this is kept.
    let _timing = aya::sys::enable_stats(aya::sys::Stats::RunTime)
        .context("cannot time BPF programs; run as root")?;
    let unspool = unspool.canonicalize()?;
    let bench = Bench {
        workloads: Workloads::new(&unspool)?,
        unspool,
        repeats: repeats.max(1),
        only,
        window: seconds.map(Duration::from_secs),
    };
    println!("Medians of {repeats} runs, with the lowest and highest in brackets.");
    for section in Section::value_variants() {
        let is_default = sections.is_empty() && *section != Section::Soak;
        if !is_default && !sections.contains(section) {
            continue;
        }
        match section {
            Section::Fast => per_sample::fast(&bench),
            Section::Short => per_sample::short(&bench),
            Section::Slow => per_sample::slow(&bench),
            Section::Slowdown => slowdown::run(&bench),
            Section::Whole => whole::run(&bench),
            Section::Waits => waits::run(&bench),
            Section::Heap => heap::run(&bench),
            Section::Tables => tables::run(&bench),
            Section::Formats => formats::run(&bench),
            Section::Scale => scale::run(&bench),
            Section::Week => week::run(&bench),
            Section::Churn => soak::churn(&bench),
            Section::Soak => soak::run(&bench),
        }?;
    }
    Ok(())
}
