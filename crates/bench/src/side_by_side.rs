//! Runs two copies of a workload at once, one under unspool and one under the baseline.
//!
//! What other tenants do to a CPU changes from second to second, and can double the cost of a
//! sample. So each copy has a CPU to itself, and the two swap CPUs in short turns. Were both tools
//! to sample one copy, each would bring the stack into the caches for the other.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use unspool_linux::procfs;
use unspool_linux::target::descendants;

use crate::bench::Bench;
use crate::figures::MISSING;
use crate::probe::Reading;
use crate::tools::{Held, Tool};
use crate::workloads::{Build, Workload};

/// How unspool runs, and when it does its work outside BPF.
#[derive(Clone, Copy)]
pub(crate) struct Mode {
    tool: Tool,
    pub(crate) hertz: u32,
    /// It lets samples gather, and has dealt with all of them once in this time. Only a window of
    /// whole periods holds as much of that work as its samples have caused.
    pub(crate) period: Duration,
    /// How long that work may go on after the end of a period.
    lag: Duration,
    /// How long a copy stays on a CPU. The first sample of a turn finds cold caches.
    turn: Duration,
    /// That of the workloads.
    niceness: &'static str,
}

/// The period is `SLOW_TICK` of `unspool record`, and is counted from the command's start.
pub(crate) const RECORD: Mode = Mode {
    tool: Tool::Unspool,
    hertz: 997,
    period: Duration::from_secs(2),
    lag: Duration::from_millis(200),
    turn: Duration::from_millis(250),
    niceness: "0",
};

/// The period is the default interval, and is counted on the wall clock. Frames are named at idle
/// priority, so that work would be put off beyond the window if the workloads did not give way.
pub(crate) const AGENT: Mode = Mode {
    tool: Tool::Agent,
    hertz: 19,
    period: Duration::from_secs(10),
    lag: Duration::from_secs(3),
    turn: Duration::from_secs(1),
    niceness: "19",
};

/// The workloads are stopped once they are measured. This ends them if the benchmark is killed.
const LIFETIME_BEYOND_WINDOW: Duration = Duration::from_secs(60);

/// The two tools' counters at the end of a period.
pub(crate) struct Counters {
    baseline: Reading,
    ours: Reading,
    /// That of unspool's threads, once they have dealt with the period's samples.
    cpu_seconds: f64,
}

/// Microseconds per sample.
pub(crate) struct Costs {
    pub(crate) baseline: f64,
    pub(crate) in_bpf: f64,
    pub(crate) in_threads: f64,
}

impl Counters {
    pub(crate) fn costs_since(&self, earlier: &Self) -> Costs {
        let samples = self.ours.samples - earlier.ours.samples;
        Costs {
            baseline: bpf_microseconds(&earlier.baseline, &self.baseline),
            in_bpf: bpf_microseconds(&earlier.ours, &self.ours),
            in_threads: (self.cpu_seconds - earlier.cpu_seconds) * 1e6 / samples,
        }
    }
}

/// The time in BPF for each sample between two readings.
pub(crate) fn bpf_microseconds(earlier: &Reading, later: &Reading) -> f64 {
    if later.samples <= earlier.samples {
        return MISSING;
    }
    (later.bpf_nanoseconds - earlier.bpf_nanoseconds) / 1e3 / (later.samples - earlier.samples)
}

/// Both tools at work.
pub(crate) struct Pair {
    mode: Mode,
    ours: Held,
    /// `None` if there is no build with frame pointers to compare with.
    baseline: Option<Held>,
    /// Where our copy is, and where the baseline's is.
    cpus: [CpuSet; 2],
    /// When unspool began to sample. All times are counted from this.
    began: Instant,
    turn_end: Duration,
}

impl Pair {
    /// Starts the tools. The workloads wait for [`Self::release`].
    pub(crate) fn start(bench: &Bench, mode: Mode, workload: Workload) -> Result<Self> {
        let lifetime = bench.window.unwrap_or_default() + LIFETIME_BEYOND_WINDOW;
        let start = |tool: Tool, workload, build| {
            let mut words = ["nice", "-n", mode.niceness].map(String::from).to_vec();
            words.extend(
                bench
                    .workloads
                    .command(workload, lifetime.as_secs_f64(), build)?,
            );
            tool.start_held(bench, mode.hertz, &words)
        };
        let baseline = match workload.baseline() {
            Some(framed) => Some(start(
                Tool::FramePointers,
                framed,
                Build::WithFramePointers,
            )?),
            None => None,
        };
        let ours = start(mode.tool, workload, Build::Usual)?;
        let began = Instant::now();
        let mut pair = Self {
            mode,
            ours,
            baseline,
            cpus: two_cpus()?,
            began,
            turn_end: Duration::ZERO,
        };
        pair.next_turn()?;
        Ok(pair)
    }

    pub(crate) fn release(&mut self) -> Result<()> {
        if let Some(baseline) = &mut self.baseline {
            baseline.release()?;
        }
        self.ours.release()
    }

    /// Lets the workloads take their turns until `time`.
    pub(crate) fn run_until(&mut self, time: Duration) -> Result<()> {
        while self.turn_end < time {
            sleep(self.turn_end.saturating_sub(self.began.elapsed()));
            self.next_turn()?;
        }
        sleep(time.saturating_sub(self.began.elapsed()));
        Ok(())
    }

    /// Runs until `time`, by which unspool must have begun on all the samples that it has taken,
    /// and then for as long as it may need for them.
    pub(crate) fn counters_at(&mut self, time: Duration) -> Result<Counters> {
        self.run_until(time)?;
        let ours = self.ours.read()?;
        let baseline = match &self.baseline {
            Some(baseline) => baseline.read()?,
            None => Reading::default(),
        };
        self.run_until(time + self.mode.lag)?;
        Ok(Counters {
            baseline,
            ours,
            cpu_seconds: self.ours.read()?.cpu_seconds,
        })
    }

    /// Stops the workloads, and waits for the tools.
    pub(crate) fn finish(self) -> Result<()> {
        if let Some(baseline) = self.baseline {
            baseline.stop()?;
        }
        self.ours.stop()
    }

    fn next_turn(&mut self) -> Result<()> {
        self.turn_end += self.mode.turn;
        self.cpus.reverse();
        let [our_cpu, other_cpu] = &self.cpus;
        // Threads are listed before any is moved, so that the copies share a CPU only for a moment.
        let our_threads = threads(&self.ours);
        if let Some(baseline) = &self.baseline {
            pin(&threads(baseline), other_cpu)?;
        }
        pin(&our_threads, our_cpu)
    }
}

/// The first two of the CPUs that we may use.
fn two_cpus() -> Result<[CpuSet; 2]> {
    let allowed = sched_getaffinity(Pid::this())?;
    let mut cpus = [CpuSet::new(); 2];
    let mut numbers = (0..CpuSet::count()).filter(|&number| allowed.is_set(number) == Ok(true));
    for cpu in &mut cpus {
        let Some(number) = numbers.next() else {
            bail!("comparing two tools takes two CPUs");
        };
        cpu.set(number)?;
    }
    Ok(cpus)
}

/// All those of a workload. One that starts after this listing is moved in the next turn.
fn threads(held: &Held) -> Vec<u32> {
    let mut threads = procfs::threads(held.command_pid());
    for pid in descendants(&[held.command_pid()]) {
        threads.extend(procfs::threads(pid));
    }
    threads
}

fn pin(threads: &[u32], cpu: &CpuSet) -> Result<()> {
    for &thread in threads {
        match sched_setaffinity(Pid::from_raw(thread as i32), cpu) {
            // The thread may have exited since it was listed.
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
