//! The time for which a hypervisor ran something else on our virtual CPUs.
//!
//! The sampling clock counts that time as the running task's, but its timer cannot fire. No sample
//! is due for it, since the task did not run.

use rustc_hash::FxHashMap;

/// The nanoseconds in a unit of `/proc/stat`.
const UNIT: u64 = 10_000_000;

/// Each CPU's stolen time since boot, in nanoseconds.
pub struct Steal(FxHashMap<u32, u64>);

impl Steal {
    /// The figures as they are now.
    pub fn read() -> Self {
        Self::parse(&std::fs::read_to_string("/proc/stat").unwrap_or_default())
    }

    fn parse(text: &str) -> Self {
        Self(text.lines().filter_map(Self::parse_line).collect())
    }

    /// Reads `cpuN user nice system idle iowait irq softirq steal ...`.
    fn parse_line(line: &str) -> Option<(u32, u64)> {
        let mut fields = line.split_whitespace();
        let cpu = fields.next()?.strip_prefix("cpu")?.parse().ok()?;
        let stolen: u64 = fields.nth(7)?.parse().ok()?;
        Some((cpu, stolen * UNIT))
    }

    /// The most that can have been stolen since `earlier` from a clock that ran for these
    /// nanoseconds on each CPU.
    pub fn most_since(&self, earlier: &Self, clock_times: &FxHashMap<u32, u64>) -> u64 {
        let mut total = 0;
        for (cpu, &clock_time) in clock_times {
            let now = self.0.get(cpu).copied().unwrap_or(0);
            if now > 0 {
                let before = earlier.0.get(cpu).copied().unwrap_or(now);
                // The figures are rounded down, so up to one unit more may have been stolen.
                total += clock_time.min(now.saturating_sub(before) + UNIT);
            }
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    #[test]
    fn a_clock_loses_no_more_on_a_cpu_than_was_stolen_there_or_than_it_ran_there() {
        let before = Steal::parse(
            "cpu  9 9 9 9 9 9 9 105 0 0\n\
             cpu0 1 2 3 4 5 6 7 100 9 9\n\
             cpu1 1 2 3 4 5 6 7 5 9 9\n\
             intr 5\n",
        );
        let after = Steal::parse(
            "cpu  9 9 9 9 9 9 9 625 0 0\n\
             cpu0 1 2 3 4 5 6 7 120 9 9\n\
             cpu1 1 2 3 4 5 6 7 505 9 9\n",
        );
        let clock_times = [(0, 900 * MILLISECOND), (1, 30 * MILLISECOND)]
            .into_iter()
            .collect();
        assert_eq!(
            after.most_since(&before, &clock_times),
            (210 + 30) * MILLISECOND
        );
    }

    #[test]
    fn nothing_is_stolen_without_a_hypervisor() {
        let bare = Steal::parse("cpu0 1 2 3 4 5 6 7 0 9 9\n");
        assert_eq!(
            bare.most_since(&bare, &[(0, 900 * MILLISECOND)].into_iter().collect()),
            0
        );
    }
}
