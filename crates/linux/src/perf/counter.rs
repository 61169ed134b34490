//! The events that perf has a fixed number for.

use perf_event_open_sys::bindings as sys;

use super::attributes::EventKind;

/// Something that the kernel or the processor counts.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    /// As perf calls it.
    pub name: &'static str,
    /// A period that gives some thousands of samples a second at most.
    pub usual_period: u64,
    kind: u32,
    config: u32,
}

impl Counter {
    /// Those that can be asked for. The periods are primes, so as not to keep step with a loop.
    pub const ALL: [Self; 12] = [
        Self::software("page-faults", sys::PERF_COUNT_SW_PAGE_FAULTS),
        Self::software("minor-faults", sys::PERF_COUNT_SW_PAGE_FAULTS_MIN),
        Self::software("major-faults", sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
        Self::software("context-switches", sys::PERF_COUNT_SW_CONTEXT_SWITCHES),
        Self::hardware("cycles", sys::PERF_COUNT_HW_CPU_CYCLES, 3_000_017),
        Self::hardware("instructions", sys::PERF_COUNT_HW_INSTRUCTIONS, 3_000_017),
        Self::hardware(
            "branches",
            sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
            1_000_003,
        ),
        Self::hardware("branch-misses", sys::PERF_COUNT_HW_BRANCH_MISSES, 10_007),
        Self::hardware(
            "cache-references",
            sys::PERF_COUNT_HW_CACHE_REFERENCES,
            100_003,
        ),
        Self::hardware("cache-misses", sys::PERF_COUNT_HW_CACHE_MISSES, 10_007),
        Self::hardware(
            "stalled-cycles-frontend",
            sys::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
            1_000_003,
        ),
        Self::hardware(
            "stalled-cycles-backend",
            sys::PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
            1_000_003,
        ),
    ];

    const fn software(name: &'static str, config: u32) -> Self {
        Self {
            name,
            usual_period: 1,
            kind: sys::PERF_TYPE_SOFTWARE,
            config,
        }
    }

    const fn hardware(name: &'static str, config: u32, usual_period: u64) -> Self {
        Self {
            name,
            usual_period,
            kind: sys::PERF_TYPE_HARDWARE,
            config,
        }
    }

    pub(super) fn event_kind(&self) -> EventKind {
        EventKind::Counted {
            kind: self.kind,
            config: self.config.into(),
        }
    }
}
