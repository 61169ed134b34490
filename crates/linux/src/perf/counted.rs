//! An event whose occurrences a recording counts.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use nix::libc;

use super::attributes::{EventKind, Instruction, pmu_number};
use super::counter::Counter;

/// One measure of a recording of events.
#[derive(Clone, Debug)]
pub struct Counted {
    /// That of the measure.
    pub name: String,
    /// What is counted.
    pub source: Source,
    /// One occurrence in this many is sampled.
    pub period: u64,
}

/// Where an event comes from.
#[derive(Clone, Debug)]
pub enum Source {
    /// Nanoseconds of CPU time.
    Clock,
    /// The kernel or the processor counts it.
    Counter(Counter),
    /// Arrivals at the first instruction of a function, or at the places of a USDT probe.
    Uprobes {
        /// The file that holds them.
        file: Arc<File>,
        /// Where they are in that file.
        instructions: Vec<Instruction>,
    },
    /// One of the kernel's tracepoints.
    Tracepoint {
        /// Its number in tracefs.
        id: u64,
        /// It fires as a system call starts.
        is_at_call_entry: bool,
    },
    /// Calls of the kernel's function with this name.
    Kprobe(&'static CStr),
}

impl Counted {
    /// The perf events that together count it. The error says that this kernel has none such.
    pub(super) fn kinds(&self) -> Result<Vec<EventKind>, String> {
        let pmu = |name| pmu_number(name).map_err(|_| format!("this kernel has no {name}s"));
        let kind = match &self.source {
            Source::Clock => EventKind::Clock,
            Source::Counter(counter) => counter.event_kind(),
            &Source::Tracepoint {
                id,
                is_at_call_entry,
            } => EventKind::Tracepoint {
                id,
                is_at_call_entry,
            },
            Source::Kprobe(function) => EventKind::Kprobe {
                pmu: pmu("kprobe")?,
                function,
            },
            Source::Uprobes { file, instructions } => {
                let pmu = pmu("uprobe")?;
                let probe = |&instruction| EventKind::Uprobe {
                    pmu,
                    file: file.as_raw_fd(),
                    instruction,
                };
                return Ok(instructions.iter().map(probe).collect());
            }
        };
        Ok(vec![kind])
    }

    /// The cause and remedy of a failure to open it, where those are particular to it.
    pub(super) fn refusal(&self, error: &io::Error) -> Option<String> {
        let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
        let name = &self.name;
        Some(match (&self.source, error.raw_os_error()) {
            (Source::Counter(_), Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP)) => format!(
                "this machine cannot sample on {name}; most virtual machines have no hardware counters"
            ),
            (Source::Clock | Source::Counter(_), _) => return None,
            (Source::Uprobes { .. }, _) if is_denied => "a uprobe needs root; run with sudo".into(),
            (_, _) if is_denied => format!("{name} needs root; run with sudo"),
            (Source::Uprobes { .. }, _) => {
                format!("the kernel cannot put a uprobe on that instruction: {error}")
            }
            (Source::Kprobe(_), Some(libc::EINVAL)) => {
                format!("the kernel allows no probe at {name}")
            }
            (Source::Kprobe(_) | Source::Tracepoint { .. }, _) => {
                format!("the kernel refuses {name}: {error}")
            }
        })
    }
}
