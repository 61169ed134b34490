//! What makes a sample: a clock, a context switch, or events.

use std::io;

use super::attributes::{EventKind, Sampling};
use super::counted::Counted;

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
    /// Occurrences of events. Each is a measure of its own.
    Events(Vec<Counted>),
    /// None of perf's events. Allocations are all that is sampled.
    Heap,
}

impl Trigger {
    /// Whether it measures time off the CPU.
    pub fn sees_waits(&self) -> bool {
        matches!(self, Self::OffCpu | Self::Wall)
    }

    /// The events that it counts, if it does not measure time.
    pub fn counted(&self) -> &[Counted] {
        match self {
            Self::Events(events) => events,
            Self::Cpu | Self::OffCpu | Self::Wall | Self::Heap => &[],
        }
    }

    /// The perf events to open. The clock of CPU time comes before the context switches, and has
    /// `clock_period` nanoseconds. The error names an event that this kernel does not have.
    pub fn samplings(&self, clock_period: u64) -> Result<Vec<Sampling>, String> {
        let clock = Sampling::new(EventKind::Clock, clock_period);
        let switch = Sampling::new(EventKind::Switch, 1);
        let mut samplings = match self {
            Self::Cpu => vec![clock],
            Self::OffCpu => vec![switch],
            Self::Wall => vec![clock, switch],
            Self::Events(_) | Self::Heap => Vec::new(),
        };
        for (measure, counted) in self.counted().iter().enumerate() {
            for kind in counted.kinds()? {
                samplings.push(Sampling {
                    measure,
                    ..Sampling::new(kind, counted.period)
                });
            }
        }
        Ok(samplings)
    }

    /// The cause and remedy of a failure to open `sampling`, where those are particular to it.
    pub fn refusal(&self, sampling: Sampling, error: &io::Error) -> Option<String> {
        if error.kind() == io::ErrorKind::PermissionDenied && sampling.kind.is_switch() {
            let remedy = crate::privilege::remedy(1);
            return Some(format!("context switches are seen in the kernel; {remedy}"));
        }
        self.counted().get(sampling.measure)?.refusal(error)
    }
}
