//! Gathers what the events, the rings and the kernel walker say of samples that were lost.

use unspool_linux::cpus::Steal;
use unspool_linux::error::Result;
use unspool_linux::perf::{EventKind, Sampling, Scope};

use super::losses::{ClockReport, share};
use super::sources::Sources;
use crate::heap::Heap;
use crate::pipeline::Pipeline;
use crate::stats::Stats;

pub(crate) struct Accounting {
    steal_at_start: Steal,
}

impl Accounting {
    /// This comes just before sampling starts.
    pub(crate) fn start() -> Self {
        Self {
            steal_at_start: Steal::read(),
        }
    }

    /// Fills in [`Stats::lost`], [`Stats::due`] and [`Stats::stolen`] as of `now`. A shortfall that
    /// cannot be counted gives a note instead.
    pub(crate) fn count_losses(
        &self,
        sources: &Sources,
        pipeline: &Pipeline,
        now: u64,
        stats: &mut Stats,
    ) -> Result<Option<String>> {
        let counters = match sources.program() {
            Some(program) => Some(program.counters()?),
            None => None,
        };
        stats.heap = pipeline.heap.as_ref().map(Heap::stats);
        if sources.samplers.is_empty() {
            stats.lost = stats.heap.map_or(0, |heap| heap.lost_allocations)
                + counters.map_or(0, |counters| counters.lost);
            return Ok(None);
        }

        let mut report = ClockReport {
            ticks: 0,
            most_stolen: 0,
            throttled: 0,
            cpus: sources.changes.rings.len(),
            runs: counters.map(|counters| counters.runs),
        };
        let mut dropped = 0;
        // What a filter has left out is not missing.
        let mut are_ticks_due = counters.is_some() || !pipeline.processes.has_filter();
        let mut has_ticks = false;
        let mut has_clock = false;
        for sampler in &sources.samplers {
            let Some(Sampling { kind, period, .. }) = sampler.sampling() else {
                continue;
            };
            // A probe with a program counts nothing, and misses no run. A switch whose stack is lost
            // still has its time counted.
            if kind.is_probe() && counters.is_some() || kind == EventKind::Switch {
                continue;
            }
            // A few of the scheduler's count nanoseconds, and not their own occurrences.
            are_ticks_due &= !matches!(kind, EventKind::Tracepoint { .. });
            has_ticks = true;
            let totals = sampler.totals();
            dropped += totals.lost;
            report.ticks += totals.count_by_cpu.values().sum::<u64>() / period;
            if kind == EventKind::Clock {
                has_clock = true;
                let stolen = Steal::read().most_since(&self.steal_at_start, &totals.count_by_cpu);
                report.most_stolen = stolen / period;
                report.throttled = sources.merger.throttling.total(now) / period;
            }
        }
        report.ticks = report
            .ticks
            .saturating_sub(sources.merger.duplicates.dropped);

        if let (Some(counters), Scope::Machine) = (counters, &sources.scope) {
            dropped = share(dropped, stats.samples, counters.runs);
        }
        // A ring reports its losses only with the next record that fits, which may never come.
        stats.lost = sources.merger.lost.max(dropped);
        if let Some(counters) = counters {
            stats.lost += counters.lost;
        }

        if let (Some(switches), Some(waits)) = (&sources.switches, &pipeline.waits) {
            if !has_clock {
                stats.lost = 0;
            }
            // Each switch has two records.
            stats.lost += switches.events.totals().lost.div_ceil(2).max(waits.losses);
            return Ok(None);
        }
        if !has_ticks || !are_ticks_due {
            return Ok(None);
        }
        // The note is about CPU time, and says nothing of other events.
        let note = report.settle(&sources.scope, stats);
        Ok(note.filter(|_| has_clock && sources.samplers.len() == 1))
    }
}
