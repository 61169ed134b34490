//! A set of events of one kind: one for each CPU, or for each thread and CPU.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;

use nix::libc;
use rustc_hash::{FxHashMap, FxHashSet};

use super::attributes::{Role, Sampler, Sampling};
use super::event::{Event, Subject};
use super::ring::Ring;
use crate::procfs;

/// Whose activity a set of events sees.
pub enum Scope {
    /// Every task, through one event per CPU.
    Machine,
    /// The tasks in a cgroup and below it, through one event per CPU.
    Cgroup(File),
    /// The threads of these processes, and whatever they start. Each new task begins a full period,
    /// so short ones are missed.
    Threads(Vec<u32>),
}

impl Scope {
    fn subjects(&self) -> Vec<Subject<'_>> {
        match self {
            Self::Machine => vec![Subject::Everyone],
            Self::Cgroup(folder) => vec![Subject::Cgroup(folder)],
            Self::Threads(pids) => {
                let threads = pids.iter().flat_map(|&pid| procfs::threads(pid));
                threads.map(Subject::Thread).collect()
            }
        }
    }
}

/// The events of one kind that together cover a scope.
pub struct Events {
    role: Role,
    events: Vec<EventOnCpu>,
    /// The threads that events were opened for.
    threads: FxHashSet<u32>,
    is_started: Cell<bool>,
}

struct EventOnCpu {
    cpu: u32,
    event: Event,
}

/// What a set of events has counted.
#[derive(Default)]
pub struct Totals {
    /// The events that they have seen; for a clock, nanoseconds.
    pub count_by_cpu: FxHashMap<u32, u64>,
    /// The records that they are known to have lost.
    pub lost: u64,
}

impl Events {
    /// Starts sending records of mappings, forks, execs, exits and renamings to `rings`.
    pub fn changes(scope: &Scope, rings: &[Ring]) -> io::Result<Self> {
        let events = Self::open(Role::Changes, &scope.subjects(), rings, None)?;
        events.start()?;
        Ok(events)
    }

    /// Opens stopped events that send records of context switches to `rings`.
    pub fn switches(scope: &Scope, rings: &[Ring]) -> io::Result<Self> {
        Self::open(Role::Switches, &scope.subjects(), rings, None)
    }

    /// Opens stopped events that sample.
    ///
    /// With a `program`, that runs at each sample, and `rings` are told only of throttling.
    /// Without, they get the registers and a copy of the stack.
    pub fn sampler(
        scope: &Scope,
        rings: &[Ring],
        sampling: Sampling,
        program: Option<BorrowedFd<'_>>,
    ) -> io::Result<Self> {
        let mut sampler = Sampler {
            sampling,
            copies_stack: program.is_none(),
            sees_kernel: true,
        };
        let role = Role::Sampler(sampler);
        if sees_everything(role) {
            return Self::open(role, &[Subject::Everyone], &rings[..1], program);
        }
        let events = match Self::open(role, &scope.subjects(), rings, None) {
            // Without the right to see the kernel, user space will do. But an event that happens
            // in the kernel would then never fire.
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && !sampling.kind.is_in_kernel() =>
            {
                sampler.sees_kernel = false;
                Self::open(Role::Sampler(sampler), &scope.subjects(), rings, None)?
            }
            opened => opened?,
        };
        events.attach(program)?;
        Ok(events)
    }

    /// Opens a stopped event for each subject on the CPU of each ring.
    fn open(
        role: Role,
        subjects: &[Subject<'_>],
        rings: &[Ring],
        program: Option<BorrowedFd<'_>>,
    ) -> io::Result<Self> {
        let mut opened = Self {
            role,
            events: Vec::new(),
            threads: FxHashSet::default(),
            is_started: Cell::new(false),
        };
        for subject in subjects {
            if let Subject::Thread(tid) = subject {
                opened.threads.insert(*tid);
            }
            for ring in rings {
                let cpu = ring.cpu();
                let event = match Event::open(role, subject, cpu) {
                    // The thread has exited since it was listed.
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                    event => event?,
                };
                event.write_to(ring.event())?;
                opened.events.push(EventOnCpu { cpu, event });
            }
        }
        opened.attach(program)?;
        Ok(opened)
    }

    fn attach(&self, program: Option<BorrowedFd<'_>>) -> io::Result<()> {
        if let Some(program) = program {
            for each in &self.events {
                each.event.attach(program)?;
            }
        }
        Ok(())
    }

    /// Covers the CPU of `ring` too, with events that start at once.
    pub fn add(
        &mut self,
        scope: &Scope,
        ring: &Ring,
        program: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        if sees_everything(self.role) {
            return Ok(());
        }
        let rings = std::slice::from_ref(ring);
        let added = Self::open(self.role, &scope.subjects(), rings, program)?;
        added.start()?;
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
        if sees_everything(self.role) {
            return Ok(0);
        }
        let new_threads = threads.iter().filter(|tid| !self.threads.contains(tid));
        let subjects: Vec<_> = new_threads.map(|&tid| Subject::Thread(tid)).collect();
        let added = Self::open(self.role, &subjects, rings, program)?;
        if self.is_started.get() {
            added.start()?;
        }
        self.events.extend(added.events);
        self.threads.extend(added.threads);
        Ok(subjects.len())
    }

    /// What they count, if they sample.
    pub fn sampling(&self) -> Option<Sampling> {
        match self.role {
            Role::Sampler(sampler) => Some(sampler.sampling),
            _ => None,
        }
    }

    /// Each [`StackSample::event_id`](super::StackSample::event_id) that their samples can have.
    pub fn ids(&self) -> io::Result<Vec<u64>> {
        self.events.iter().map(|each| each.event.id()).collect()
    }

    /// Whether they sample time in the kernel.
    pub fn sees_kernel(&self) -> bool {
        matches!(self.role, Role::Sampler(sampler) if sampler.sees_kernel)
    }

    /// Has them count and write records.
    pub fn start(&self) -> io::Result<()> {
        self.is_started.set(true);
        for each in &self.events {
            each.event.enable()?;
        }
        Ok(())
    }

    /// Stops them until the next [`Self::start`].
    pub fn stop(&self) -> io::Result<()> {
        self.is_started.set(false);
        for each in &self.events {
            each.event.disable()?;
        }
        Ok(())
    }

    /// What they have counted so far.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for each in &self.events {
            if let Ok(counts) = each.event.counts() {
                *totals.count_by_cpu.entry(each.cpu).or_default() += counts.events;
                totals.lost += counts.lost_records;
            }
        }
        totals
    }
}

/// A probe's program runs for every call on the machine, whatever task or CPU its event is for. So
/// such a probe has a single event, since each further one would sample every call again.
fn sees_everything(role: Role) -> bool {
    let Role::Sampler(sampler) = role else {
        return false;
    };
    sampler.sampling.kind.is_probe() && !sampler.copies_stack
}
