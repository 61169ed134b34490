//! What makes a sample.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use perf_event_open_sys::bindings as sys;
use unspool_elf::FileOffset;

use crate::perf::EventKind;

/// What makes a sample, and so what [`crate::Sample::weight`] counts.
#[derive(Clone, Debug, Default)]
pub enum Trigger {
    /// Nanoseconds on a CPU.
    #[default]
    Cpu,
    /// Nanoseconds off it.
    OffCpu,
    /// Both.
    Wall,
    /// One occurrence in this many.
    Counter(Counter, u64),
    /// One arrival in this many at an instruction of a file.
    Call(Arc<File>, FileOffset, u64),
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
}

impl Trigger {
    pub fn sees_waits(&self) -> bool {
        matches!(self, Self::OffCpu | Self::Wall)
    }

    /// The period of an event, which is the weight of each sample.
    pub fn event_period(&self) -> Option<u64> {
        match self {
            Self::Counter(_, period) | Self::Call(.., period) => Some(*period),
            Self::Cpu | Self::OffCpu | Self::Wall => None,
        }
    }

    /// The events to open, with their periods. `tick` is the clock's.
    pub fn events(&self, tick: u64) -> io::Result<Vec<(EventKind, u64)>> {
        let (clock, switch) = ((EventKind::Clock, tick), (EventKind::Switch, 1));
        Ok(match self {
            Self::Cpu => vec![clock],
            Self::OffCpu => vec![switch],
            Self::Wall => vec![clock, switch],
            Self::Counter(counter, period) => vec![(
                EventKind::Counted(counter.kind, counter.config.into()),
                *period,
            )],
            Self::Call(file, offset, period) => {
                let number = fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")
                    .unwrap_or_default();
                let pmu = number
                    .trim()
                    .parse()
                    .map_err(|_| io::Error::from_raw_os_error(libc::ENODEV))?;
                vec![(
                    EventKind::Call {
                        pmu,
                        file: file.as_raw_fd(),
                        offset: offset.0,
                    },
                    *period,
                )]
            }
        })
    }

    /// The cause and remedy of a failure to open its events, where those are particular to it.
    pub fn refusal(&self, error: &io::Error) -> Option<String> {
        let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
        let is_absent = matches!(
            error.raw_os_error(),
            Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP)
        );
        let needs_kernel = self
            .events(1)
            .is_ok_and(|all| all.iter().any(|(kind, _)| kind.is_switch()));
        Some(match self {
            _ if is_denied && needs_kernel => {
                format!(
                    "context switches are seen in the kernel; {}",
                    crate::privilege::remedy(1)
                )
            }
            Self::Counter(counter, _) if is_absent => {
                format!(
                    "this machine cannot sample on {}; most virtual machines have no hardware counters",
                    counter.name
                )
            }
            Self::Call(..) if is_denied => "a uprobe needs root; run with sudo".into(),
            Self::Call(..) if error.raw_os_error() == Some(libc::ENODEV) => {
                "this kernel has no uprobes".into()
            }
            Self::Call(..) => {
                format!("the kernel cannot put a uprobe on that instruction: {error}")
            }
            _ => return None,
        })
    }
}
