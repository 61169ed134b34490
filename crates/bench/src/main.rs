//! Measures unspool beside the kernel's frame-pointer walk, perf and lightswitch.
//! `docs/performance.md` explains it.

mod baseline;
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

use workloads::Workloads;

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

/// What every section needs.
struct Bench {
    unspool: PathBuf,
    repeats: usize,
    only: String,
    workloads: Workloads,
}

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if words.first().is_some_and(|word| word == baseline::COMMAND) {
        return baseline::run(&words[1..]);
    }
    let Arguments {
        unspool,
        sections,
        repeats,
        only,
    } = Arguments::parse();
    let _counting = aya::sys::enable_stats(aya::sys::Stats::RunTime)
        .context("cannot time BPF programs; run as root")?;
    let bench = Bench {
        unspool: unspool.canonicalize()?,
        repeats: repeats.max(1),
        only,
        workloads: Workloads::build()?,
    };
    println!("Medians of {repeats} runs, with the lowest and highest in brackets.");
    for section in Section::value_variants().iter().filter(|section| {
        sections.is_empty() && **section != Section::Soak || sections.contains(section)
    }) {
        match section {
            Section::Fast => per_sample::costs(&bench, 997, 1.5),
            Section::Slow => per_sample::costs(&bench, 19, 4.0),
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
