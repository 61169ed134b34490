//! The flags of `unspool record`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::ArgGroup;
use unspool_linux::perf::Trigger;
use unspool_sampler::Options;

use super::event;
use crate::flags::{duration, heap, naming, sampling};
use crate::launch::sudo;
use crate::output::{privacy, terminal};

#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("trigger").args(["off_cpu", "wall", "heap", "event"])),
    override_usage = "unspool record [OPTIONS] \
                      (-- COMMAND... | -p PID|NAME... | --unit NAME | --container NAME|ID | --cgroup PATH | -a)"
)]
pub(crate) struct Arguments {
    /// Samples per second of CPU time [default: 997]
    #[arg(short = 'F', long, value_name = "HZ")]
    frequency: Option<u32>,
    /// Stop after this long, such as 30, 1.5s, 500ms or 2m. A command is then sent SIGTERM
    #[arg(short, long, value_parser = duration::parse)]
    pub(super) duration: Option<Duration>,
    /// Start recording only after this long, to skip a warm-up. -d counts from then
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, conflicts_with = "heap")]
    pub(super) delay: Option<Duration>,
    /// Where to write; the extension picks the format: .pb.gz, .folded, .html, .svg, or .json and
    /// .json.gz for the Firefox Profiler; - prints folded text [repeatable; default: profile.pb.gz
    /// and profile.html]
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) privacy: privacy::Arguments,
    /// Record where threads wait, and for how long
    #[arg(long)]
    off_cpu: bool,
    /// Record running and waiting together
    #[arg(long)]
    wall: bool,
    #[command(flatten)]
    heap: heap::Arguments,
    /// Record page-faults, cpu-clock, a hardware counter such as cycles, uprobe:FILE:SYMBOL,
    /// usdt:FILE:PROVIDER:NAME, tracepoint:GROUP:NAME or kprobe:FUNCTION [repeatable]
    #[arg(short, long)]
    pub(super) event: Vec<String>,
    /// Take one event in this many [default: every one, but for hardware counters]
    #[arg(
        short = 'c',
        long,
        value_name = "COUNT",
        requires = "event",
        value_parser = clap::value_parser!(u64).range(1..1 << 48)
    )]
    period: Option<u64>,
    /// Keep build ids and offsets only, for `unspool symbolize` to name later
    #[arg(long)]
    pub(super) no_symbols: bool,
    #[command(flatten)]
    pub(super) naming: naming::Arguments,
    /// Write what became of every sample, as JSON
    #[arg(long, value_name = "FILE")]
    pub(super) stats: Option<PathBuf>,
    /// Repeat every walk of the kernel walker in the user walker, and count the differences in
    /// --stats
    #[arg(long, hide = true)]
    cross_check: bool,
    #[command(flatten)]
    pub(super) sudo: sudo::Arguments,
    #[command(flatten)]
    pub(super) sampling: sampling::Arguments,
}

impl Arguments {
    pub(super) fn outputs(&self) -> Vec<PathBuf> {
        if self.outputs.is_empty() {
            vec!["profile.pb.gz".into(), "profile.html".into()]
        } else {
            self.outputs.clone()
        }
    }

    pub(super) fn options(&self) -> Result<Options> {
        anyhow::ensure!(
            self.period.is_none() || !self.event.is_empty(),
            "--period applies only to --event; for --heap there is --heap-interval"
        );
        let frequency = self.frequency.unwrap_or(Options::default().frequency);
        let mut options = self.sampling.options(frequency, &self.naming.debug_folders);
        options.cross_check = self.cross_check;
        options.names_files = !self.no_symbols;
        options.trigger = if !self.event.is_empty() {
            let parser = event::Parser {
                period: self.period,
                clock_period: options.period(),
                naming: &self.naming,
                sampling: &self.sampling,
            };
            Trigger::Events(parser.parse_all(&self.event)?)
        } else if self.off_cpu {
            Trigger::OffCpu
        } else if self.wall {
            Trigger::Wall
        } else if self.heap.heap {
            Trigger::Heap
        } else {
            Trigger::Cpu
        };
        options.heap = self.heap.options(&self.sampling.command())?;
        if self.frequency.is_some() && !self.event.is_empty() && !options.has_clock() {
            terminal::note("-F does not apply to --event; --period takes one event in so many");
        } else if self.frequency.is_some() && self.off_cpu {
            terminal::note("-F does not apply to --off-cpu, which measures every wait");
        } else if self.frequency.is_some() && self.heap.heap {
            terminal::note(
                "-F does not apply to --heap; --heap-interval takes one sample in so many bytes",
            );
        }
        Ok(options)
    }
}
