//! Gathers what the events, the rings and the kernel walker say of samples that were lost.

use unspool_linux::cpus::Steal;
use unspool_linux::error::Result;
use unspool_linux::perf::{EventKind, Scope};

use super::losses::{ClockReport, share};
use super::sources::Sources;
use crate::heap::Heap;
use crate::pipeline::Pipeline;
use crate::stats::Stats;

pub(crate) struct Accounting {
    /// Of the event whose count says how many samples were due.
    period: u64,
    steal_at_start: Steal,
}

impl Accounting {
    /// This comes just before sampling starts.
    pub(crate) fn start(period: u64) -> Self {
        Self {
            period,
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
        let Some(sampler) = sources.samplers.first() else {
            stats.lost = stats.heap.map_or(0, |heap| heap.lost_allocations)
                + counters.map_or(0, |counters| counters.lost);
            return Ok(None);
        };
        let is_clock = sampler.kind() == Some(EventKind::Clock);
        let totals = sampler.totals();

        let mut dropped = totals.lost;
        if let (Some(counters), Scope::Machine) = (counters, &sources.scope) {
            dropped = share(dropped, stats.samples, counters.runs);
        }
        // A ring reports its losses only with the next record that fits, which may never come.
        stats.lost = sources.merger.lost.max(dropped);
        if let Some(counters) = counters {
            stats.lost += counters.lost;
        }

        if let (Some(switches), Some(waits)) = (&sources.switches, &pipeline.waits) {
            // A switch whose stack is lost still has its time counted.
            if !is_clock {
                stats.lost = 0;
            }
            // Each switch has two records.
            stats.lost += switches.events.totals().lost.div_ceil(2).max(waits.losses);
            return Ok(None);
        }
        // A uprobe with a program counts nothing, and misses no run.
        if matches!(sampler.kind(), Some(EventKind::Call { .. })) && counters.is_some() {
            return Ok(None);
        }
        // What a filter has left out is not missing.
        if counters.is_none() && pipeline.processes.has_filter() {
            return Ok(None);
        }

        let count: u64 = totals.count_by_cpu.values().sum();
        let mut report = ClockReport {
            ticks: (count / self.period).saturating_sub(sources.merger.duplicates.dropped),
            most_stolen: 0,
            throttled: 0,
            cpus: sources.changes.rings.len(),
            runs: counters.map(|counters| counters.runs),
        };
        if !is_clock {
            // The note is about CPU time, and says nothing of other events.
            report.settle(&sources.scope, stats);
            return Ok(None);
        }
        report.most_stolen =
            Steal::read().most_since(&self.steal_at_start, &totals.count_by_cpu) / self.period;
        report.throttled = sources.merger.throttling.total(now) / self.period;
        Ok(report.settle(&sources.scope, stats))
    }
}
