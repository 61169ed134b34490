//! How to record.

use std::path::PathBuf;
use std::sync::Arc;

use unspool_linux::error::{Context, Result};
use unspool_linux::heap::Preload;
use unspool_linux::perf::{Source, Trigger};
use unspool_linux::procfs;

use crate::processes::Filter;

/// Where stacks are walked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Walker {
    /// In the kernel where this machine allows it, else in user space.
    Auto,
    /// In the kernel, which hands off what it cannot finish.
    Kernel,
    /// In user space, from perf's copies of the stack.
    User,
}

/// How to record the heap.
#[derive(Clone, Debug)]
pub struct HeapOptions {
    /// The mean number of bytes between samples. 1 takes every allocation.
    pub interval: u64,
    /// The library that a launched command has been given.
    pub preload: Option<Arc<Preload>>,
    /// The file that it is going to run.
    pub program: Option<PathBuf>,
}

/// How to record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What makes a sample.
    pub trigger: Trigger,
    /// Sample allocations too, or with [`Trigger::Heap`] those alone.
    pub heap: Option<HeapOptions>,
    /// Samples per second of CPU time.
    pub frequency: u32,
    /// With [`unspool_linux::target::Target::Pids`], also sample the descendants that exist already.
    pub takes_descendants: bool,
    /// With those descendants, also sample these.
    pub orphans: Option<unspool_linux::target::Orphans>,
    /// Where stacks are walked.
    pub walker: Walker,
    /// Further folders with separate debug files, which may hold `.debug_frame`.
    pub debug_folders: Vec<PathBuf>,
    /// Whether a file that is closed early has its frames named first. Without, they only learn
    /// where their functions start.
    pub names_files: bool,
    /// The bytes that tables may take, in the kernel and here, together with the samples that wait
    /// for one.
    pub memory_limit: u64,
    /// Fill in [`crate::Recording::descriptions`].
    pub describes: bool,
    /// With `describes`, leave out the processes that this rejects.
    pub filter: Option<Filter>,
    /// Fill in [`crate::Recording::crash`].
    pub sees_crashes: bool,
    /// Have the user walker repeat every walk of the kernel walker, and count the differences.
    pub cross_check: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            trigger: Trigger::Cpu,
            heap: None,
            frequency: 997,
            takes_descendants: true,
            orphans: None,
            walker: Walker::Auto,
            debug_folders: Vec::new(),
            names_files: true,
            memory_limit: 256 << 20,
            describes: false,
            filter: None,
            sees_crashes: false,
            cross_check: false,
        }
    }
}

impl Options {
    /// The kernel's timer ticks no faster.
    const MAX_FREQUENCY: u32 = 100_000;
    const MIN_MEMORY_LIMIT: u64 = 4 << 20;

    /// The nanoseconds of CPU time between samples.
    pub fn period(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency.max(1))
    }

    /// Whether CPU time is sampled, so that [`Options::frequency`] applies.
    pub fn has_clock(&self) -> bool {
        let mut events = self.trigger.counted().iter();
        matches!(self.trigger, Trigger::Cpu | Trigger::Wall)
            || events.any(|event| matches!(event.source, Source::Clock))
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.memory_limit < Self::MIN_MEMORY_LIMIT {
            return Err("the least is 4 MiB").cannot(format_args!(
                "keep to a memory limit of {} bytes",
                self.memory_limit
            ));
        }
        if self.has_clock()
            && let Some(cause) = self.fault_of_frequency()
        {
            return Err(cause).cannot(format_args!("sample at {} Hz", self.frequency));
        }
        Ok(())
    }

    fn fault_of_frequency(&self) -> Option<String> {
        if self.frequency == 0 {
            return Some("the rate must be at least 1".into());
        }
        if self.frequency > Self::MAX_FREQUENCY {
            return Some(format!("the highest rate is {}", Self::MAX_FREQUENCY));
        }
        let allowed = procfs::sysctl("perf_event_max_sample_rate")?;
        if i64::from(self.frequency) > allowed {
            return Some(format!(
                "kernel.perf_event_max_sample_rate is {allowed}; lower -F or raise that"
            ));
        }
        None
    }
}
