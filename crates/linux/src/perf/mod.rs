//! perf events: those that sample, and the records that describe tasks and their mappings.

mod event;
mod record;
mod ring;

pub use event::EventKind;
pub use record::{Change, Mapped, Record, StackSample, Task};
pub use ring::Ring;

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::procfs;
use event::{Event, Kind, Owner};

/// Whose activity the events see.
pub enum Scope {
    /// Every task, through one event per CPU.
    Machine,
    /// The tasks in a cgroup and below it, through one event per CPU.
    Cgroup(File),
    /// The threads of these processes, and whatever they start. Each new task begins a full period,
    /// so short ones are missed.
    Threads(Vec<u32>),
}

/// The events of one kind that together cover a scope.
pub struct Events {
    kind: Kind,
    /// Each with its CPU.
    events: Vec<(u32, Event)>,
    /// The threads that events were opened for.
    threads: FxHashSet<u32>,
    is_enabled: Cell<bool>,
}

impl Events {
    /// Starts sending records of mappings, forks, execs, exits and renamings to `rings`.
    pub fn changes(scope: &Scope, rings: &[Ring]) -> io::Result<Self> {
        Self::open(Kind::Changes, scope, rings)?.enabled()
    }

    /// Opens stopped events that send records of context switches to `rings`.
    pub fn switches(scope: &Scope, rings: &[Ring]) -> io::Result<Self> {
        Self::open(Kind::Switches, scope, rings)
    }

    fn enabled(self) -> io::Result<Self> {
        self.enable(true).map(|()| self)
    }

    /// Opens a stopped event that samples once in `period` events. With a program, that runs
    /// each time and `rings` get only notices; without, they get the registers and a copy of the
    /// stack.
    pub fn sampler(
        scope: &Scope,
        rings: &[Ring],
        event: EventKind,
        period: u64,
        program: Option<BorrowedFd<'_>>,
    ) -> io::Result<Self> {
        let kind = |sees_kernel| Kind::Sampler {
            event,
            period,
            copies_stack: program.is_none(),
            sees_kernel,
        };
        if matches!(event, EventKind::Call { .. }) && program.is_some() {
            // Each event's program would run for every call, on any CPU.
            return Self::open(kind(true), &Scope::Machine, &rings[..1])?.running(program);
        }
        let events = match Self::open(kind(true), scope, rings) {
            // A switch happens in the kernel, so an event that is blind to that would never fire.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !event.is_switch() => {
                Self::open(kind(false), scope, rings)
            }
            other => other,
        }?;
        events.running(program)
    }

    fn running(self, program: Option<BorrowedFd<'_>>) -> io::Result<Self> {
        if let Some(program) = program {
            self.events
                .iter()
                .try_for_each(|(_, event)| event.attach(program))?;
        }
        Ok(self)
    }

    fn open(kind: Kind, scope: &Scope, rings: &[Ring]) -> io::Result<Self> {
        let owners = match scope {
            Scope::Machine => vec![Owner::Cpu],
            Scope::Cgroup(folder) => vec![Owner::Cgroup(folder)],
            Scope::Threads(pids) => pids
                .iter()
                .flat_map(|&pid| procfs::threads(pid))
                .map(Owner::Thread)
                .collect(),
        };
        Self::open_for(kind, &owners, rings)
    }

    fn open_for(kind: Kind, owners: &[Owner<'_>], rings: &[Ring]) -> io::Result<Self> {
        let mut opened = Self {
            kind,
            events: Vec::new(),
            threads: FxHashSet::default(),
            is_enabled: Cell::new(false),
        };
        for owner in owners {
            if let Owner::Thread(tid) = owner {
                opened.threads.insert(*tid);
            }
            for ring in rings {
                match Event::open(kind, owner, ring.cpu()) {
                    Ok(event) => {
                        event.write_to(ring.event())?;
                        opened.events.push((ring.cpu(), event));
                    }
                    // The thread has exited since it was listed.
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(opened)
    }

    /// Whether it is a probe with a program, whose one event sees every task on every CPU.
    fn sees_everything(&self) -> bool {
        matches!(
            self.kind,
            Kind::Sampler {
                event: EventKind::Call { .. },
                copies_stack: false,
                ..
            }
        )
    }

    /// Covers one more CPU, at once.
    pub fn add(
        &mut self,
        scope: &Scope,
        ring: &Ring,
        program: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        if self.sees_everything() {
            return Ok(());
        }
        let added = Self::open(self.kind, scope, std::slice::from_ref(ring))?
            .running(program)?
            .enabled()?;
        self.events.extend(added.events);
        Ok(())
    }

    /// Covers those of `threads` that have no events of their own yet, and says how many that is.
    pub fn add_threads(
        &mut self,
        threads: &[u32],
        rings: &[Ring],
        program: Option<BorrowedFd<'_>>,
    ) -> io::Result<usize> {
        if self.sees_everything() {
            return Ok(0);
        }
        let new_threads = threads.iter().filter(|tid| !self.threads.contains(tid));
        let owners: Vec<_> = new_threads.map(|&tid| Owner::Thread(tid)).collect();
        let added = Self::open_for(self.kind, &owners, rings)?.running(program)?;
        if self.is_enabled.get() {
            added.enable(true)?;
        }
        self.events.extend(added.events);
        self.threads.extend(added.threads);
        Ok(owners.len())
    }

    /// Whether time in the kernel is sampled.
    pub fn sees_kernel(&self) -> bool {
        matches!(
            self.kind,
            Kind::Sampler {
                sees_kernel: true,
                ..
            }
        )
    }

    pub fn enable(&self, on: bool) -> io::Result<()> {
        self.is_enabled.set(on);
        self.events
            .iter()
            .try_for_each(|(_, event)| event.enable(on))
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for (cpu, event) in &self.events {
            if let Ok((count, lost)) = event.totals() {
                *totals.count_by_cpu.entry(*cpu).or_default() += count;
                totals.lost += lost.unwrap_or(0);
            }
        }
        totals
    }
}

/// What some [`Events`] have counted.
#[derive(Default)]
pub struct Totals {
    /// The events that they have seen; for a clock, nanoseconds.
    pub count_by_cpu: FxHashMap<u32, u64>,
    /// The records that they are known to have lost.
    pub lost: u64,
}

/// The clock of every record, in nanoseconds.
pub fn now() -> u64 {
    static NAMESPACE_OFFSET: std::sync::LazyLock<i64> = std::sync::LazyLock::new(|| {
        // The kernel stamps records with its own clock, from which a time namespace shifts ours.
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let fields = offsets
            .lines()
            .find_map(|line| line.strip_prefix("monotonic"))
            .unwrap_or_default();
        fields
            .split_whitespace()
            .zip([1_000_000_000, 1])
            .map(|(field, unit)| field.parse().unwrap_or(0) * unit)
            .sum()
    });
    let time = nix::time::ClockId::CLOCK_MONOTONIC
        .now()
        .map(std::time::Duration::from)
        .unwrap_or_default();
    (time.as_nanos() as u64).wrapping_add_signed(-*NAMESPACE_OFFSET)
}

/// A number from `/proc/sys/kernel`.
pub fn sysctl(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}"))
        .ok()?
        .trim()
        .parse()
        .ok()
}
