//! Counts the samples that were due but that no ring reports as lost.
//!
//! The sampling clock also counts the CPU time that it sees. One sample is due for each period of
//! that, so at the end of a recording the two can be compared.

use rustc_hash::FxHashMap;
use unspool_linux::perf::Scope;

use crate::stats::Stats;

/// What the sampling clock did over a whole recording. Times are in periods of the clock.
pub(crate) struct ClockReport {
    /// The CPU time that it saw.
    pub(crate) ticks: u64,
    /// The most of that which a hypervisor can have taken.
    pub(crate) most_stolen: u64,
    /// The time for which the kernel stopped it, for ticking too fast.
    pub(crate) throttled: u64,
    /// How many CPUs it ran on.
    pub(crate) cpus: usize,
    /// How often the kernel walker ran, if it was used.
    pub(crate) runs: Option<u64>,
}

impl ClockReport {
    /// Adds what was missed to `stats`. A shortfall that cannot be counted gives a note instead.
    pub(crate) fn settle(&self, scope: &Scope, stats: &mut Stats) -> Option<String> {
        let accounted = stats.samples + stats.lost;
        let taken = self.runs.unwrap_or(accounted);
        // Stolen time may explain ticks without a sample, but no more than are missing.
        let unexplained = self.ticks.saturating_sub(taken + self.throttled);
        let stolen = self.most_stolen.min(unexplained);
        let due = self.ticks - stolen;
        let missed = self.shortfall(due, taken).max(self.throttled);
        stats.lost += match (scope, self.runs) {
            // The kernel skips our program, and counts nothing, when a tick interrupts another BPF
            // program or a map operation.
            (Scope::Machine, Some(runs)) => share(missed, accounted, runs),
            // A full ring reports its losses only with the next record that fits, which may never
            // come.
            (Scope::Cgroup(_), _) => missed,
            (Scope::Machine | Scope::Threads(_), _) => self.throttled,
        };
        // The whole machine's clock also counts idle time and other tasks.
        if !matches!(scope, Scope::Machine) {
            stats.due = Some(due);
            stats.stolen = Some(stolen);
        }

        let is_far_short = accounted + 5 < due - due / 10;
        if is_far_short && matches!(scope, Scope::Threads(_)) {
            return Some(format!(
                "the CPU time used called for {due} samples; events that follow threads miss short \
                 tasks, and without privilege time in the kernel; see `unspool doctor`"
            ));
        }
        None
    }

    /// The ticks without a sample, or 0 if they are few enough to come from stopping and starting
    /// the timer: one for each CPU, and 2%.
    fn shortfall(&self, due: u64, taken: u64) -> u64 {
        let missing = due.saturating_sub(taken);
        let tolerance = self.cpus as u64 + due / 50;
        if missing > tolerance { missing } else { 0 }
    }
}

/// The targets' part of what the whole machine `missed`, if they had `samples` of the kernel
/// walker's `runs`.
pub(crate) fn share(missed: u64, samples: u64, runs: u64) -> u64 {
    (missed as f64 * (samples as f64 / runs.max(1) as f64)) as u64
}

/// Adds up the nanoseconds for which the kernel stopped the clock, for ticking too fast.
#[derive(Default)]
pub(crate) struct Throttling {
    /// By CPU, since when its clock has been stopped.
    stopped_at: FxHashMap<u32, u64>,
    /// The length of the stops that have ended.
    ended: u64,
}

impl Throttling {
    /// The kernel restarts a running task's clock at the next scheduler tick, which is this far off
    /// at most. For the rest of a longer stop the task was not running, and no sample was due.
    const LONGEST_STOP: u64 = 10_000_000;

    pub(crate) fn clock_stopped(&mut self, cpu: u32, time: u64) {
        // The clock of another task on this CPU may never have been restarted.
        self.clock_restarted(cpu, time);
        self.stopped_at.insert(cpu, time);
    }

    pub(crate) fn clock_restarted(&mut self, cpu: u32, time: u64) {
        if let Some(since) = self.stopped_at.remove(&cpu) {
            self.ended += Self::length_of_stop(since, time);
        }
    }

    pub(crate) fn total(&self, now: u64) -> u64 {
        let mut total = self.ended;
        for &since in self.stopped_at.values() {
            total += Self::length_of_stop(since, now);
        }
        total
    }

    fn length_of_stop(since: u64, until: u64) -> u64 {
        until.saturating_sub(since).min(Self::LONGEST_STOP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A clock that saw 1,000 periods, with the user walker.
    const CLOCK: ClockReport = ClockReport {
        ticks: 1000,
        most_stolen: 0,
        throttled: 0,
        cpus: 2,
        runs: None,
    };

    /// The same, with a kernel walker that ran this often.
    fn with_runs(runs: u64) -> ClockReport {
        ClockReport {
            runs: Some(runs),
            ..CLOCK
        }
    }

    fn cgroup() -> Scope {
        Scope::Cgroup(std::fs::File::open("/").unwrap())
    }

    fn settled(clock: ClockReport, scope: Scope, samples: u64) -> Stats {
        let mut stats = Stats {
            samples,
            ..Stats::default()
        };
        assert_eq!(clock.settle(&scope, &mut stats), None);
        stats
    }

    #[test]
    fn ticks_that_gave_no_sample_are_lost_unless_they_are_within_rounding() {
        assert_eq!(settled(with_runs(700), cgroup(), 700).lost, 300);
        assert_eq!(settled(CLOCK, cgroup(), 700).lost, 300);
        assert_eq!(settled(with_runs(995), cgroup(), 995).lost, 0);
    }

    #[test]
    fn stolen_time_is_neither_due_nor_lost_but_hides_no_greater_loss() {
        let lost_and_due = |scope, clock, most_stolen| {
            let clock = ClockReport {
                most_stolen,
                ..clock
            };
            let stats = settled(clock, scope, 700);
            (stats.lost, stats.due)
        };
        let threads = Scope::Threads(Vec::new());
        assert_eq!(lost_and_due(cgroup(), with_runs(700), 300), (0, Some(700)));
        assert_eq!(lost_and_due(cgroup(), CLOCK, 900), (0, Some(700)));
        assert_eq!(
            lost_and_due(cgroup(), with_runs(700), 100),
            (200, Some(900))
        );
        assert_eq!(lost_and_due(Scope::Machine, with_runs(700), 300), (0, None));
        assert_eq!(lost_and_due(threads, CLOCK, 300), (0, Some(700)));
    }

    #[test]
    fn targets_on_a_shared_clock_lose_only_their_share() {
        let clock = ClockReport {
            ticks: 2000,
            ..with_runs(1000)
        };
        assert_eq!(settled(clock, Scope::Machine, 100).lost, 100);
    }

    #[test]
    fn targets_lose_only_their_share_of_a_shared_clocks_throttling() {
        for (samples, lost) in [(0, 0), (100, 30)] {
            let clock = ClockReport {
                throttled: 300,
                ..with_runs(1000)
            };
            assert_eq!(settled(clock, Scope::Machine, samples).lost, lost);
        }
    }

    #[test]
    fn a_throttled_clock_counts_until_its_release_but_not_while_its_task_sleeps() {
        let mut throttling = Throttling::default();
        throttling.clock_stopped(0, 1_000);
        throttling.clock_stopped(1, 2_000);
        throttling.clock_restarted(0, 4_000);
        assert_eq!(throttling.total(7_000), 3_000 + 5_000);
        assert_eq!(throttling.total(60_000_000_000), 3_000 + 10_000_000);
    }
}
