//! Counts the samples that were due but that no ring reports as lost.

use rustc_hash::FxHashMap;

use crate::Stats;
use unspool_linux::perf::Scope;

/// What the sampling clock did over a whole recording, in periods.
pub(crate) struct ClockReport {
    /// The CPU time that it saw.
    pub(crate) ticks: u64,
    /// The most of that which a hypervisor can have taken.
    pub(crate) most_stolen: u64,
    pub(crate) throttled: u64,
    pub(crate) cpus: usize,
    /// How often the kernel walker ran, if it was used.
    pub(crate) runs: Option<u64>,
}

impl ClockReport {
    /// Adds what was missed to `stats`. A shortfall that cannot be counted gives a note instead.
    pub(crate) fn settle(&self, scope: &Scope, stats: &mut Stats) -> Option<String> {
        let accounted = stats.samples + stats.lost;
        let taken = self.runs.unwrap_or(accounted);
        let stolen = self
            .most_stolen
            .min(self.ticks.saturating_sub(taken + self.throttled));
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
        if !matches!(scope, Scope::Machine) {
            stats.due = Some(due);
            stats.stolen = Some(stolen);
        }
        (matches!(scope, Scope::Threads(_)) && accounted + 5 < due - due / 10).then(|| {
            format!(
                "the CPU time used called for {due} samples; events that follow threads miss short tasks, and without \
                 privilege time in the kernel; see `unspool doctor`"
            )
        })
    }

    /// The ticks without a sample, beyond what stopping and starting the timer explains.
    fn shortfall(&self, due: u64, taken: u64) -> u64 {
        let missing = due.saturating_sub(taken);
        if missing > self.cpus as u64 + due / 50 {
            missing
        } else {
            0
        }
    }
}

/// The targets' part of what the whole machine `missed`, if they had `samples` of the kernel
/// walker's `runs`.
pub(crate) fn share(missed: u64, samples: u64, runs: u64) -> u64 {
    (missed as f64 * (samples as f64 / runs.max(1) as f64)) as u64
}

/// The nanoseconds for which the kernel stopped the clock.
#[derive(Default)]
pub(crate) struct Throttling {
    since: FxHashMap<u32, u64>,
    ended: u64,
}

impl Throttling {
    pub(crate) fn note(&mut self, cpu: u32, time: u64, on: bool) {
        let since = if on {
            self.since.insert(cpu, time)
        } else {
            self.since.remove(&cpu)
        };
        self.ended += since.map_or(0, |since| Self::span(since, time));
    }

    pub(crate) fn total(&self, now: u64) -> u64 {
        self.ended
            + self
                .since
                .values()
                .map(|&since| Self::span(since, now))
                .sum::<u64>()
    }

    /// A running task is released at the next scheduler tick; after a longer wait it was not
    /// running.
    fn span(since: u64, until: u64) -> u64 {
        until.saturating_sub(since).min(10_000_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lost(scope: &Scope, ticks: u64, runs: Option<u64>, samples: u64) -> u64 {
        let mut stats = Stats {
            samples,
            ..Stats::default()
        };
        ClockReport {
            ticks,
            most_stolen: 0,
            throttled: 0,
            cpus: 2,
            runs,
        }
        .settle(scope, &mut stats);
        stats.lost
    }

    #[test]
    fn ticks_that_gave_no_sample_are_lost_unless_they_are_within_rounding() {
        let cgroup = Scope::Cgroup(std::fs::File::open("/").unwrap());
        assert_eq!(lost(&cgroup, 1000, Some(700), 700), 300);
        assert_eq!(lost(&cgroup, 1000, None, 700), 300);
        assert_eq!(lost(&cgroup, 1000, Some(995), 995), 0);
    }

    #[test]
    fn stolen_time_is_neither_due_nor_lost_but_hides_no_greater_loss() {
        let cgroup = Scope::Cgroup(std::fs::File::open("/").unwrap());
        for (scope, runs, most_stolen, lost, due) in [
            (&cgroup, Some(700), 300, 0, Some(700)),
            (&cgroup, None, 900, 0, Some(700)),
            (&cgroup, Some(700), 100, 200, Some(900)),
            (&Scope::Machine, Some(700), 300, 0, None),
            (&Scope::Threads(Vec::new()), None, 300, 0, Some(700)),
        ] {
            let mut stats = Stats {
                samples: 700,
                ..Stats::default()
            };
            let note = ClockReport {
                ticks: 1000,
                most_stolen,
                throttled: 0,
                cpus: 2,
                runs,
            }
            .settle(scope, &mut stats);
            assert_eq!((stats.lost, stats.due, note), (lost, due, None));
        }
    }

    #[test]
    fn targets_on_a_shared_clock_lose_only_their_share() {
        assert_eq!(lost(&Scope::Machine, 2000, Some(1000), 100), 100);
    }

    #[test]
    fn targets_lose_only_their_share_of_a_shared_clocks_throttling() {
        for (samples, lost) in [(0, 0), (100, 30)] {
            let mut stats = Stats {
                samples,
                ..Stats::default()
            };
            ClockReport {
                ticks: 1000,
                most_stolen: 0,
                throttled: 300,
                cpus: 2,
                runs: Some(1000),
            }
            .settle(&Scope::Machine, &mut stats);
            assert_eq!(stats.lost, lost);
        }
    }

    #[test]
    fn a_throttled_clock_counts_until_its_release_but_not_while_its_task_sleeps() {
        let mut throttling = Throttling::default();
        for (cpu, time, on) in [(0, 1_000, true), (1, 2_000, true), (0, 4_000, false)] {
            throttling.note(cpu, time, on);
        }
        assert_eq!(throttling.total(7_000), 3_000 + 5_000);
        assert_eq!(throttling.total(60_000_000_000), 3_000 + 10_000_000);
    }
}
