//! Takes the notices, and follows the waits that they tell of.

use super::Pipeline;
use crate::events::raw::Notice;
use crate::pipeline::stacks::Stack;
use crate::waits::{SampleIds, Stopped, Waker, read_stopped};
use unspool_linux::bpf::Program;
use unspool_linux::bpf::layout::{WAKE_BY_NETWORK, WAKE_BY_THREAD, WAKE_BY_TIMER, Wake};
use unspool_linux::perf::{self, Change, Task};
use unspool_profile::LabelSetId;
use unspool_unwind::{Cut, End};

impl Pipeline {
    pub(crate) fn take_notice(&mut self, time: u64, notice: Notice) {
        if let Some(waits) = &mut self.waits {
            match notice {
                Notice::Blocked(task) | Notice::Preempted(task)
                    if !waits.knows(task) && !self.processes.is_live(task) => {}
                Notice::Blocked(task) => waits.blocked(task, time),
                Notice::Preempted(task) => waits.preempted(task, time),
                Notice::Resumed(task) => waits.resumed(task, time),
                Notice::SwitchesLost => waits.switches_lost(time),
                Notice::Change(Change::Exited(task)) => waits.forget(task),
                Notice::Change(_) | Notice::Heap(_) => {}
            }
            self.charge_waits_without_stack();
        }
        match notice {
            Notice::Change(change) => {
                self.processes.apply(time, change, &mut self.files);
                self.pass_news(time);
            }
            Notice::Heap(message) => self.take_message(&message),
            _ => {}
        }
    }

    /// Takes the record of a wake-up, before the stack that may come with it.
    pub(crate) fn take_wake(&mut self, wake: &Wake) {
        let Some(waits) = &mut self.waits else { return };
        let without_thread = |name: &str| Waker {
            name: name.into(),
            tid: 0,
        };
        let waker = match wake.source {
            WAKE_BY_THREAD => {
                let Wake { pid, tid, .. } = *wake;
                let name = self
                    .processes
                    .shown_name(Task { pid, tid })
                    .unwrap_or_else(|| {
                        let name = wake
                            .name
                            .split(|&byte| byte == 0)
                            .next()
                            .unwrap_or_default();
                        String::from_utf8_lossy(name).into()
                    });
                Waker { name, tid }
            }
            WAKE_BY_TIMER => without_thread("[timer]"),
            WAKE_BY_NETWORK => without_thread("[network]"),
            _ => without_thread("[interrupt]"),
        };
        waits.woken(wake.woken_tid, wake.time, waker);
    }

    /// Takes the stacks of some threads that are in a wait without one, and says of how many.
    pub(crate) fn read_waiting_threads(&mut self, now: u64, program: Option<&Program>) -> usize {
        let Some(waits) = &mut self.waits else {
            return 0;
        };
        let due = waits.due(now);
        for &task in &due {
            match read_stopped(task, program, &self.processes.runtimes_of(task.pid)) {
                Stopped::Waiting(sample) => self.take_sample(sample),
                Stopped::Running => {
                    if let Some(waits) = &mut self.waits {
                        waits.found_running(task, perf::now());
                    }
                }
                Stopped::Forbidden => self.interner.names.note("some waits have no stack; reading a waiting thread needs root or CAP_SYS_PTRACE"),
                Stopped::Gone => {}
            }
        }
        due.len()
    }

    /// Takes every thread to be waiting from `time` on. One that never runs has no record to say so.
    pub(crate) fn assume_waits(&mut self, time: u64) {
        if let Some(waits) = &mut self.waits {
            for task in self.processes.tasks() {
                waits.assume(task, time);
            }
        }
    }

    /// Counts the waits that are still going as far as `time`, and follows no more.
    pub(crate) fn end_waits(&mut self, time: u64) {
        if let Some(waits) = &mut self.waits {
            waits.end(time);
        }
        self.charge_waits_without_stack();
    }

    fn charge_waits_without_stack(&mut self) {
        let Some(waits) = &mut self.waits else { return };
        while let Some((task, part)) = waits.without_stack.pop() {
            if let Some(sampled) = self.processes.sampled(task, &mut self.files) {
                let none = Stack {
                    frames: Vec::new(),
                    end: Some(End::Cut(Cut::WaitNotSampled)),
                    inferred: false,
                };
                let stack = self.interner.stacks.stack_id(none);
                let ids = SampleIds {
                    thread: sampled.thread,
                    stack,
                    labels: LabelSetId::EMPTY,
                };
                waits.charge_to(ids, part);
            }
        }
        self.stats.waits = waits.count;
        self.stats.waits_estimated = waits.estimated;
    }
}
