//! The events and rings of a recording, which are drained in an order that puts every change before
//! the samples that depend on it.
//!
//! Each round first reads the clock, and then handles only what happened before that horizon. A
//! record is in its ring before the system call that caused it returns, so whatever a sample before
//! the horizon depends on has been read. No delay is needed to be sure of that.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use crate::events::duplicates::{Duplicates, Stream};
use crate::events::losses::Throttling;
use crate::pipeline::{Arrival, Pipeline};
use unspool_linux::bpf::{self, Program};
use unspool_linux::perf::{self, Change, EventKind, Events, Record, Ring, Scope, Task};
use unspool_linux::procfs;

/// Without the kernel walker, context switches get this many copies of the stack in this many
/// nanoseconds.
const SWITCH_COPIES: (u32, u64) = (128, 50_000_000);

/// Where samples come from.
pub(crate) enum Samples {
    Walked(Program, Box<bpf::Ring>),
    Copied(Vec<Ring>),
}

/// What has happened, other than a sample.
pub(crate) enum Notice {
    Change(Change),
    Switched {
        task: Task,
        cpu: u32,
        is_out: bool,
        is_preempted: bool,
    },
    SwitchesLost,
}

pub(crate) struct Sources {
    pub(crate) scope: Scope,
    pub(crate) change_rings: Vec<Ring>,
    pub(crate) changes: Events,
    /// The records of context switches, where waits are wanted.
    pub(crate) switches: Option<(Events, Vec<Ring>)>,
    /// They start stopped.
    pub(crate) samplers: Vec<(EventKind, Events)>,
    pub(crate) samples: Samples,
    /// The weight of every sample, unless it depends on the event.
    pub(crate) weight: Option<u64>,
    pub(crate) state: State,
}

#[derive(Default)]
pub(crate) struct State {
    /// Notices that have been read but not applied, in time order.
    queue: VecDeque<(u64, Notice)>,
    pub(crate) throttling: Throttling,
    pub(crate) duplicates: Duplicates,
    /// The samples that a ring has said it lost.
    pub(crate) lost: u64,
    /// What has been used of [`SWITCH_COPIES`], and since when.
    switch_copies: (u32, u64),
    is_stopped: bool,
}

impl Sources {
    pub(crate) fn program(&self) -> Option<&Program> {
        if let Samples::Walked(program, _) = &self.samples {
            Some(program)
        } else {
            None
        }
    }

    pub(crate) fn enable(&mut self, on: bool) -> io::Result<()> {
        self.state.is_stopped = !on;
        self.samplers
            .iter()
            .try_for_each(|(_, events)| events.enable(on))
    }

    /// One is readable when there is enough to drain.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let (walked, copied) = match &self.samples {
            Samples::Walked(_, ring) => (Some(ring.as_fd()), &[][..]),
            Samples::Copied(rings) => (None, &rings[..]),
        };
        let rings = self
            .change_rings
            .iter()
            .chain(copied)
            .chain(self.switches.iter().flat_map(|(_, rings)| rings));
        rings.map(|ring| ring.event().as_fd()).chain(walked)
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.state
            .queue
            .iter()
            .any(|(_, notice)| matches!(notice, Notice::Change(_)))
    }

    pub(crate) fn is_resting(&self) -> bool {
        self.state.switch_copies.0 >= SWITCH_COPIES.0
    }

    /// Starts on a CPU that has come online.
    pub(crate) fn cover(&mut self, cpu: u32) -> io::Result<()> {
        // Events that follow threads outlive a CPU's absence.
        if matches!(self.scope, Scope::Threads(_))
            && self.change_rings.iter().any(|ring| ring.cpu() == cpu)
        {
            return Ok(());
        }
        let ring = Ring::of(cpu, &mut self.change_rings, true)?;
        self.changes.add(&self.scope, ring, None)?;
        self.state
            .queue
            .push_back((perf::now(), Notice::Change(Change::Lost)));
        if let Some((events, rings)) = &mut self.switches {
            events.add(&self.scope, Ring::of(cpu, rings, false)?, None)?;
        }
        let (ring, program) = match &mut self.samples {
            Samples::Walked(program, _) => (ring, Some(program.fd())),
            Samples::Copied(rings) => (Ring::of(cpu, rings, false)?, None),
        };
        self.samplers
            .iter_mut()
            .try_for_each(|(_, events)| events.add(&self.scope, ring, program))
    }

    /// Starts on the threads of a process, where events follow threads, and says how many of them
    /// were new.
    pub(crate) fn cover_process(&mut self, pid: u32) -> io::Result<usize> {
        let Scope::Threads(pids) = &mut self.scope else {
            return Ok(0);
        };
        let threads = procfs::threads(pid);
        let mut new_threads = self
            .changes
            .add_threads(&threads, &self.change_rings, None)?;
        if let Some((events, rings)) = &mut self.switches {
            events.add_threads(&threads, rings, None)?;
        }
        let (rings, program) = match &self.samples {
            Samples::Walked(program, _) => (&self.change_rings, Some(program.fd())),
            Samples::Copied(rings) => (rings, None),
        };
        for (_, events) in &mut self.samplers {
            new_threads = new_threads.max(events.add_threads(&threads, rings, program)?);
        }
        if !pids.contains(&pid) {
            pids.push(pid);
        }
        Ok(new_threads)
    }

    /// Passes on what happened by `horizon`.
    pub(crate) fn drain(&mut self, horizon: u64, pipeline: &mut Pipeline) {
        self.read_notices(horizon);
        let follows_threads = matches!(self.scope, Scope::Threads(_));
        let State {
            queue,
            throttling,
            duplicates,
            lost,
            switch_copies,
            ..
        } = &mut self.state;
        let mut apply_notices =
            |pipeline: &mut Pipeline, duplicates: &mut Duplicates, until: u64| {
                while let Some((time, notice)) = queue.pop_front_if(|(time, _)| *time <= until) {
                    if let Notice::Change(change) = &notice {
                        duplicates.note(change);
                    }
                    pipeline.notice(time, notice);
                }
            };
        let was_resting = switch_copies.0 >= SWITCH_COPIES.0;
        let is_drained = match &mut self.samples {
            Samples::Walked(program, ring) => ring.drain(horizon, |arrived| match arrived {
                bpf::Record::Sample(walked) => {
                    let header = walked.header;
                    apply_notices(pipeline, duplicates, header.time);
                    let (task, cpu) = (
                        Task {
                            pid: header.pid,
                            tid: header.tid,
                        },
                        program.cpu_of(header.cpu),
                    );
                    pipeline.walked(Arrival::new(header.time, task, cpu, header.weight), walked);
                }
                bpf::Record::Message(text) => {
                    apply_notices(pipeline, duplicates, text.time);
                    pipeline.processes.take_message(&text);
                }
            }),
            Samples::Copied(rings) => loop {
                let next = rings
                    .iter_mut()
                    .filter_map(|ring| Some((ring.next_time()?, ring)))
                    .min_by_key(|next| next.0);
                let Some((time, ring)) = next.filter(|&(time, _)| time <= horizon) else {
                    break true;
                };
                apply_notices(pipeline, duplicates, time);
                let cpu = ring.cpu();
                ring.take(|record| match record {
                    // Pid 0 is outside our pid namespace.
                    Record::Sample(sample) if sample.task.pid != 0 => {
                        let stream = Stream {
                            cpu,
                            is_of_switches: self.weight.is_none() && sample.period == 1,
                        };
                        if follows_threads
                            && duplicates.is_second_sample(sample.task, stream, sample.event_id)
                        {
                            return;
                        }
                        switch_copies.0 += u32::from(stream.is_of_switches);
                        let weight = self.weight.unwrap_or(sample.period);
                        pipeline.copied(Arrival::new(time, sample.task, cpu, weight), sample);
                    }
                    Record::Lost(count) => *lost += count,
                    Record::Throttled(on) => throttling.note(cpu, time, on),
                    _ => {}
                });
            },
        };
        if is_drained {
            apply_notices(pipeline, duplicates, horizon);
        }
        if horizon > switch_copies.1 + SWITCH_COPIES.1 {
            *switch_copies = (0, horizon);
        }
        if self.is_resting() != was_resting && !self.state.is_stopped {
            let switches = self
                .samplers
                .iter()
                .filter(|(kind, _)| *kind == EventKind::Switch);
            switches.for_each(|(_, events)| drop(events.enable(was_resting)));
        }
    }

    fn read_notices(&mut self, horizon: u64) {
        let follows_threads = matches!(self.scope, Scope::Threads(_));
        let State {
            queue,
            throttling,
            duplicates,
            ..
        } = &mut self.state;
        let switch_rings = self
            .switches
            .iter_mut()
            .flat_map(|(_, rings)| rings)
            .map(|ring| (ring, true));
        for (ring, has_switches) in self
            .change_rings
            .iter_mut()
            .map(|ring| (ring, false))
            .chain(switch_rings)
        {
            let (was_full, cpu, mut last) = (ring.is_full(), ring.cpu(), 0);
            let loss = || {
                if has_switches {
                    Notice::SwitchesLost
                } else {
                    Notice::Change(Change::Lost)
                }
            };
            // Stopping at the horizon keeps a storm of changes from holding up the samples.
            while let Some(time) = ring.next_time() {
                ring.take(|record| match record {
                    Record::Change(change) => queue.push_back((time, Notice::Change(change))),
                    Record::Switched {
                        task,
                        is_out,
                        is_preempted,
                    } => {
                        if !(follows_threads && duplicates.is_second_switch(cpu, (task, is_out))) {
                            queue.push_back((
                                time,
                                Notice::Switched {
                                    task,
                                    cpu,
                                    is_out,
                                    is_preempted,
                                },
                            ));
                        }
                    }
                    Record::Lost(_) => queue.push_back((time, loss())),
                    Record::Throttled(on) => throttling.note(cpu, time, on),
                    Record::Sample(_) => {}
                });
                if time > horizon {
                    break;
                }
                last = time;
            }
            queue.extend(was_full.then(|| (last, loss())));
        }
        queue.make_contiguous().sort_by_key(|&(time, _)| time);
    }
}
