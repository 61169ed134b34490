//! Merges the rings, so that every change to a process comes before the samples that depend on it.
//!
//! Each round first reads the clock, and then passes on only what happened before that moment, which
//! is called its horizon. A record is in its ring before the system call that caused it returns, so
//! whatever a sample before the horizon depends on has been read. No delay is needed to be sure of
//! that.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use unspool_linux::bpf::{self, Occasion};
use unspool_linux::perf::{self, Change, Record, Sampling, Scope, StackSample, Task, Trigger};

use super::duplicates::{Duplicates, Stream, Switch};
use super::losses::Throttling;
use super::raw::{Cause, Notice, RawSample};
use crate::pipeline::Pipeline;

/// One of perf's rings, or a script that stands for one in a test.
pub(crate) trait PerfRing {
    fn cpu(&self) -> u32;

    /// Whether a record may have been dropped. The kernel says so itself only with the next one that
    /// fits.
    fn is_full(&self) -> bool;

    /// The time of the oldest unread record.
    fn next_time(&self) -> Option<u64>;

    /// Passes the oldest unread record to `visit`, and releases it.
    fn take(&mut self, visit: impl FnOnce(Record<'_>));
}

impl PerfRing for perf::Ring {
    fn cpu(&self) -> u32 {
        self.cpu()
    }

    fn is_full(&self) -> bool {
        self.is_full()
    }

    fn next_time(&self) -> Option<u64> {
        self.next_time()
    }

    fn take(&mut self, visit: impl FnOnce(Record<'_>)) {
        self.take(visit);
    }
}

/// What a ring of notices has records of.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Changes,
    Switches,
}

#[derive(Default)]
pub(crate) struct Merger {
    /// The recording counts events, and has no waits.
    pub(super) counts_events: bool,
    /// If so, and without the kernel walker: by the id of each event, the index of its sampler, and what that samples.
    pub(super) samplers_by_id: FxHashMap<u64, (usize, Sampling)>,
    /// The events follow threads, so a thread may have two that say the same.
    has_duplicates: bool,
    pub(super) duplicates: Duplicates,
    pub(super) throttling: Throttling,
    /// The samples that a ring has said it lost.
    pub(crate) lost: u64,
    /// The copies of stacks that context switches have had, for the caller to ration.
    pub(crate) switch_copies: u32,
    /// Whether a change has been read since the caller last cleared this.
    pub(crate) saw_change: bool,
    /// The notices that have been read but not passed on, with their times.
    notices: VecDeque<(u64, Notice)>,
}

impl Merger {
    pub(crate) fn new(trigger: &Trigger, scope: &Scope) -> Self {
        Self {
            counts_events: !trigger.counted().is_empty(),
            has_duplicates: matches!(scope, Scope::Threads(_)),
            ..Self::default()
        }
    }

    /// Reads the notices of one ring, as far as the first that is after `horizon`. Stopping there
    /// keeps a storm of changes from holding up the samples.
    pub(crate) fn read_notices(
        &mut self,
        ring: &mut impl PerfRing,
        subject: Subject,
        horizon: u64,
    ) {
        let loss = || match subject {
            Subject::Changes => Notice::Change(Change::Lost),
            Subject::Switches => Notice::SwitchesLost,
        };
        let was_full = ring.is_full();
        let cpu = ring.cpu();
        let mut last_time = 0;
        while let Some(time) = ring.next_time() {
            ring.take(|record| match record {
                Record::Change(change) => {
                    self.saw_change = true;
                    self.add_notice(time, Notice::Change(change));
                }
                Record::Switched {
                    task,
                    is_out,
                    is_preempted,
                } => {
                    if self.has_duplicates
                        && self
                            .duplicates
                            .is_repeated_switch(cpu, Switch { task, is_out })
                    {
                        return;
                    }
                    let notice = match (is_out, is_preempted) {
                        (false, _) => Notice::Resumed(task),
                        (true, false) => Notice::Blocked(task),
                        (true, true) => Notice::Preempted(task),
                    };
                    self.add_notice(time, notice);
                }
                Record::Lost(_) => self.add_notice(time, loss()),
                Record::Throttled => self.throttling.clock_stopped(cpu, time),
                Record::Unthrottled => self.throttling.clock_restarted(cpu, time),
                Record::Sample(_) => {}
            });
            if time > horizon {
                break;
            }
            last_time = time;
        }
        if was_full {
            self.add_notice(last_time, loss());
        }
    }

    pub(crate) fn add_notice(&mut self, time: u64, notice: Notice) {
        self.notices.push_back((time, notice));
    }

    /// Puts the notices of all the rings in time order. This comes before any sample of the round.
    pub(crate) fn sort_notices(&mut self) {
        self.notices
            .make_contiguous()
            .sort_by_key(|(time, _)| *time);
    }

    /// Whether a change has been read that was after the last horizon.
    pub(crate) fn has_backlog(&self) -> bool {
        self.notices
            .iter()
            .any(|(_, notice)| matches!(notice, Notice::Change(_) | Notice::Heap(_)))
    }

    /// Passes on the notices up to `until`.
    pub(crate) fn pass_notices(&mut self, until: u64, pipeline: &mut Pipeline) {
        while let Some((time, notice)) = self.notices.pop_front_if(|(time, _)| *time <= until) {
            if let Notice::Change(change) = &notice {
                self.duplicates.note(change);
            }
            pipeline.take_notice(time, notice);
        }
    }

    /// Passes on a record of the kernel walker's ring.
    pub(crate) fn pass_walked(&mut self, record: bpf::Record<'_>, pipeline: &mut Pipeline) {
        match record {
            bpf::Record::Sample(sample) => {
                let header = sample.header;
                self.pass_notices(header.time, pipeline);
                let cause = match sample.occasion.as_deref() {
                    Some(&Occasion::Allocation(event)) => Cause::Allocation(event),
                    Some(Occasion::Wake(wake)) => {
                        pipeline.take_wake(wake);
                        Cause::Waking(Task {
                            pid: wake.woken_pid,
                            tid: wake.woken_tid,
                        })
                    }
                    None if header.fatal_signal != 0 => Cause::Crash(header.fatal_signal.into()),
                    None => self.cause_of(header.event.into(), header.period),
                };
                pipeline.take_sample(RawSample::walked(sample, cause));
            }
            bpf::Record::Wake(wake) => {
                self.pass_notices(wake.time, pipeline);
                pipeline.take_wake(wake);
            }
            bpf::Record::Release(event) => {
                self.pass_notices(event.time, pipeline);
                pipeline.take_release(*event);
            }
            bpf::Record::Message(message) => {
                self.pass_notices(message.time, pipeline);
                pipeline.processes.take_message(&message);
            }
        }
    }

    /// Passes on the samples in perf's own rings up to `horizon`, oldest first.
    pub(crate) fn pass_copied(
        &mut self,
        rings: &mut [impl PerfRing],
        horizon: u64,
        pipeline: &mut Pipeline,
    ) {
        loop {
            let unread = rings
                .iter_mut()
                .filter_map(|ring| Some((ring.next_time()?, ring)));
            let Some((time, ring)) = unread.min_by_key(|(time, _)| *time) else {
                return;
            };
            if time > horizon {
                return;
            }
            self.pass_notices(time, pipeline);
            let cpu = ring.cpu();
            ring.take(|record| match record {
                Record::Sample(sample) => self.pass_copy(time, cpu, &sample, pipeline),
                Record::Lost(count) => self.lost += count,
                Record::Throttled => self.throttling.clock_stopped(cpu, time),
                Record::Unthrottled => self.throttling.clock_restarted(cpu, time),
                Record::Change(_) | Record::Switched { .. } => {}
            });
        }
    }

    fn pass_copy(
        &mut self,
        time: u64,
        cpu: u32,
        sample: &StackSample<'_>,
        pipeline: &mut Pipeline,
    ) {
        // Pid 0 is outside our pid namespace.
        if sample.task.pid == 0 {
            return;
        }
        let (sampler, cause) = match self.samplers_by_id.get(&sample.event_id) {
            // The records of most such events leave the period out.
            Some(&(index, sampling)) => (index, self.cause_of(sampling.measure, sampling.period)),
            None => (0, self.cause_of(0, sample.period)),
        };
        let stream = Stream {
            cpu,
            sampler,
            is_of_switches: cause == Cause::ContextSwitch,
        };
        if self.has_duplicates
            && self
                .duplicates
                .is_second_sample(sample.task, stream, sample.event_id)
        {
            return;
        }
        if cause == Cause::ContextSwitch {
            self.switch_copies += 1;
        }
        pipeline.take_sample(RawSample::copied(time, sample, cause));
    }

    /// A clock and context switches share their rings, and a record tells them apart only by its
    /// event's period. That of context switches is 1, and no clock ticks every nanosecond.
    fn cause_of(&self, measure: usize, period: u64) -> Cause {
        if period == 1 && !self.counts_events {
            return Cause::ContextSwitch;
        }
        Cause::Event {
            measure,
            value: period,
        }
    }
}
