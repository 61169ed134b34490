//! What makes a sample: a clock, a context switch, a counter or a call.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use nix::libc;
use perf_event_open_sys::bindings as sys;
use unspool_elf::FileOffset;

use super::attributes::EventKind;
use super::uprobe::uprobe_pmu;
use crate::privilege;

/// What makes a sample, and so what its value counts.
#[derive(Clone, Debug, Default)]
pub enum Trigger {
    /// Nanoseconds on a CPU.
    #[default]
    Cpu,
    /// Nanoseconds off it.
    OffCpu,
    /// Both.
    Wall,
    /// Occurrences of an event.
    Counter {
        /// The event.
        counter: Counter,
        /// One occurrence in this many is sampled.
        period: u64,
    },
    /// Arrivals at an instruction, usually the first of a function.
    Call {
        /// The file that holds the instruction.
        file: Arc<File>,
        /// Where it is in that file.
        offset: FileOffset,
        /// One arrival in this many is sampled.
        period: u64,
    },
    /// None of perf's events. Allocations are all that is sampled.
    Heap,
}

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

    fn event_kind(&self) -> EventKind {
        EventKind::Counted {
            kind: self.kind,
            config: self.config.into(),
        }
    }
}

/// One kind of event that a trigger samples on.
#[derive(Clone, Copy)]
pub struct Sampling {
    /// What it counts.
    pub kind: EventKind,
    /// How many of those make a sample.
    pub period: u64,
}

impl Trigger {
    /// Whether it measures time off the CPU.
    pub fn sees_waits(&self) -> bool {
        matches!(self, Self::OffCpu | Self::Wall)
    }

    /// How many events each sample stands for, if it counts events and not time.
    pub fn event_period(&self) -> Option<u64> {
        match self {
            Self::Counter { period, .. } | Self::Call { period, .. } => Some(*period),
            Self::Cpu | Self::OffCpu | Self::Wall | Self::Heap => None,
        }
    }

    /// The events to open. A clock among them comes first, and has `clock_period` nanoseconds.
    pub fn events(&self, clock_period: u64) -> io::Result<Vec<Sampling>> {
        let sampling = |kind, period| Sampling { kind, period };
        let clock = sampling(EventKind::Clock, clock_period);
        let switch = sampling(EventKind::Switch, 1);
        Ok(match self {
            Self::Cpu => vec![clock],
            Self::Heap => Vec::new(),
            Self::OffCpu => vec![switch],
            Self::Wall => vec![clock, switch],
            Self::Counter { counter, period } => vec![sampling(counter.event_kind(), *period)],
            Self::Call {
                file,
                offset,
                period,
            } => {
                let kind = EventKind::Call {
                    pmu: uprobe_pmu()?,
                    file: file.as_raw_fd(),
                    offset: offset.0,
                };
                vec![sampling(kind, *period)]
            }
        })
    }

    /// The cause and remedy of a failure to open its events, where those are particular to it.
    pub fn refusal(&self, error: &io::Error) -> Option<String> {
        let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
        if is_denied && self.fires_at_switches() {
            let remedy = privilege::remedy(1);
            return Some(format!("context switches are seen in the kernel; {remedy}"));
        }
        match (self, error.raw_os_error()) {
            (
                Self::Counter { counter, .. },
                Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP),
            ) => Some(format!(
                "this machine cannot sample on {}; most virtual machines have no hardware \
                     counters",
                counter.name
            )),
            (Self::Call { .. }, _) if is_denied => {
                Some("a uprobe needs root; run with sudo".into())
            }
            (Self::Call { .. }, Some(libc::ENODEV)) => Some("this kernel has no uprobes".into()),
            (Self::Call { .. }, _) => Some(format!(
                "the kernel cannot put a uprobe on that instruction: {error}"
            )),
            _ => None,
        }
    }

    fn fires_at_switches(&self) -> bool {
        match self {
            Self::Counter { counter, .. } => counter.event_kind().is_switch(),
            _ => self.sees_waits(),
        }
    }
}
