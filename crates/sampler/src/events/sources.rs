//! The events and rings of a recording.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use unspool_linux::bpf::{self, Program};
use unspool_linux::perf::{self, Change, EventKind, Events, Ring, Scope, Wake};
use unspool_linux::procfs;

use super::order::{Merger, Subject};
use super::preloaded::Preloaded;
use super::ration::Ration;
use super::raw::Notice;
use super::rest::Rest;
use crate::pipeline::Pipeline;

/// Where samples come from.
pub(super) enum Samples {
    /// From the kernel walker, in its own ring.
    Walked(Program, Box<bpf::Ring>),
    /// From perf, with copies of their stacks, in a ring for each CPU.
    Copied(Vec<Ring>),
}

/// Events that report something other than samples, and their rings.
pub(super) struct Reporters {
    pub(super) events: Events,
    pub(super) rings: Vec<Ring>,
}

pub(crate) struct Sources {
    pub(crate) scope: Scope,
    /// Of mappings, forks, execs and exits.
    pub(super) changes: Reporters,
    /// Of context switches, where waits are wanted.
    pub(super) switches: Option<Reporters>,
    pub(super) samplers: Vec<Events>,
    pub(super) samples: Samples,
    /// The library in a command whose heap is recorded.
    pub(crate) preloaded: Option<Preloaded>,
    pub(super) merger: Merger,
    pub(super) ration: Ration,
    pub(crate) rest: Rest,
    pub(super) is_sampling: bool,
}

/// The copy of the kernel walker that the events of `sampler` run.
fn copy_for<'a>(sampler: &Events, program: Option<&'a Program>) -> Option<BorrowedFd<'a>> {
    Some(program?.fd(sampler.sampling()?.measure))
}

impl Sources {
    pub(crate) fn program(&self) -> Option<&Program> {
        match &self.samples {
            Samples::Walked(program, _) => Some(program),
            Samples::Copied(_) => None,
        }
    }

    pub(crate) fn start_sampling(&mut self) -> io::Result<()> {
        self.is_sampling = true;
        for sampler in &self.samplers {
            sampler.start()?;
        }
        if let Some(switches) = &self.switches {
            switches.events.start()?;
        }
        Ok(())
    }

    /// The records of changes and of context switches go on.
    pub(crate) fn stop_sampling(&mut self) -> io::Result<()> {
        self.is_sampling = false;
        for sampler in &self.samplers {
            sampler.stop()?;
        }
        Ok(())
    }

    /// One is readable when there is enough to drain.
    pub(crate) fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let mut descriptors = Vec::new();
        let mut rings: Vec<&Ring> = Vec::new();
        if !self.rest.is_resting() {
            rings.extend(&self.changes.rings);
        }
        if let Some(switches) = &self.switches {
            rings.extend(&switches.rings);
        }
        match &self.samples {
            Samples::Walked(_, ring) => descriptors.push(ring.as_fd()),
            Samples::Copied(copies) => rings.extend(copies),
        }
        for ring in rings {
            descriptors.push(ring.event().as_fd());
        }
        descriptors
    }

    /// Whether the next round has work already.
    pub(crate) fn has_backlog(&self) -> bool {
        self.merger.has_backlog() && !self.rest.is_resting()
    }

    /// Whether context switches are not being sampled until a later round starts them again.
    pub(crate) fn are_switches_stopped(&self) -> bool {
        self.ration.is_used_up()
    }

    /// Starts on a CPU that has come online.
    pub(crate) fn cover(&mut self, cpu: u32) -> io::Result<()> {
        // Events that follow threads outlive a CPU's absence.
        let is_known = self.changes.rings.iter().any(|ring| ring.cpu() == cpu);
        if is_known && matches!(self.scope, Scope::Threads(_)) {
            return Ok(());
        }
        let change_ring = Ring::find_or_open(cpu, &mut self.changes.rings, Wake::AtOnce)?;
        self.changes.events.add(&self.scope, change_ring, None)?;
        // Whatever has happened on that CPU until now went unreported.
        self.merger
            .add_notice(perf::now(), Notice::Change(Change::Lost));
        if let Some(Reporters { events, rings }) = &mut self.switches {
            let ring = Ring::find_or_open(cpu, rings, Wake::QuarterFull)?;
            events.add(&self.scope, ring, None)?;
        }
        if self.samplers.is_empty() {
            return Ok(());
        }
        let (ring, program) = match &mut self.samples {
            Samples::Walked(program, _) => (change_ring, Some(&*program)),
            Samples::Copied(rings) => (Ring::find_or_open(cpu, rings, Wake::QuarterFull)?, None),
        };
        for sampler in &mut self.samplers {
            sampler.add(&self.scope, ring, copy_for(sampler, program))?;
        }
        self.learn_event_ids()
    }

    /// In perf's own rings, only its id tells one event's samples from another's.
    pub(super) fn learn_event_ids(&mut self) -> io::Result<()> {
        if !self.merger.counts_events || self.program().is_some() {
            return Ok(());
        }
        for (index, sampler) in self.samplers.iter().enumerate() {
            if let Some(sampling) = sampler.sampling() {
                let ids = sampler.ids()?.into_iter();
                self.merger
                    .samplers_by_id
                    .extend(ids.map(|id| (id, (index, sampling))));
            }
        }
        Ok(())
    }

    /// Starts on the threads of a process, where events follow threads, and says how many of them
    /// were new.
    pub(crate) fn cover_process(&mut self, pid: u32) -> io::Result<usize> {
        let Scope::Threads(pids) = &mut self.scope else {
            return Ok(0);
        };
        let threads = procfs::threads(pid);
        let mut new_threads =
            self.changes
                .events
                .add_threads(&threads, &self.changes.rings, None)?;
        if let Some(Reporters { events, rings }) = &mut self.switches {
            events.add_threads(&threads, rings, None)?;
        }
        let (rings, program) = match &self.samples {
            Samples::Walked(program, _) => (&self.changes.rings, Some(program)),
            Samples::Copied(rings) => (rings, None),
        };
        for sampler in &mut self.samplers {
            let program = copy_for(sampler, program);
            new_threads = new_threads.max(sampler.add_threads(&threads, rings, program)?);
        }
        if !pids.contains(&pid) {
            pids.push(pid);
        }
        if new_threads > 0 {
            self.learn_event_ids()?;
        }
        Ok(new_threads)
    }

    /// Passes on what had happened by `horizon`, in time order. False if some of that is yet to come.
    pub(crate) fn drain(&mut self, horizon: u64, pipeline: &mut Pipeline) -> bool {
        if self.changes.rings.iter().any(Ring::is_filling) {
            self.rest.note_pressing_change(horizon);
        }
        let merger = &mut self.merger;
        for ring in &mut self.changes.rings {
            merger.read_notices(ring, Subject::Changes, horizon);
        }
        if let Some(switches) = &mut self.switches {
            for ring in &mut switches.rings {
                merger.read_notices(ring, Subject::Switches, horizon);
            }
        }
        if let Some(preloaded) = &mut self.preloaded {
            preloaded.read_messages(horizon, merger);
        }
        merger.sort_notices();

        let is_drained = match &mut self.samples {
            Samples::Walked(_, ring) => {
                ring.drain(horizon, |record| merger.pass_walked(record, pipeline))
            }
            Samples::Copied(rings) => {
                merger.pass_copied(rings, horizon, pipeline);
                true
            }
        };
        // A sample that is still being written may be older than the notices that are left.
        if is_drained {
            merger.pass_notices(horizon, pipeline);
        }
        self.ration_switch_copies(horizon);
        self.consider_rest(horizon, pipeline);
        is_drained
    }

    fn consider_rest(&mut self, now: u64, pipeline: &mut Pipeline) {
        let saw_pressing_change = pipeline.processes.take_pressing_change();
        if pipeline.files.take_saw_fleeting_file() || saw_pressing_change {
            self.rest.note_pressing_change(now);
        }
        if std::mem::take(&mut self.merger.saw_change) {
            self.rest.note_changes(now);
        } else {
            self.rest.note_calm();
        }
        if let Samples::Walked(_, ring) = &self.samples {
            if self.rest.is_resting() {
                ring.begin_rest();
            } else {
                ring.end_rest();
            }
        }
    }

    fn ration_switch_copies(&mut self, now: u64) {
        let was_used_up = self.ration.is_used_up();
        self.ration
            .spend(std::mem::take(&mut self.merger.switch_copies), now);
        if self.ration.is_used_up() == was_used_up || !self.is_sampling {
            return;
        }
        for sampler in &self.samplers {
            if sampler
                .sampling()
                .is_some_and(|it| it.kind == EventKind::Switch)
            {
                // If this fails, waits are short of stacks or rings overflow. Both are counted.
                let _ = if was_used_up {
                    sampler.start()
                } else {
                    sampler.stop()
                };
            }
        }
    }
}
