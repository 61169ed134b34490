//! Keeps account of each thread's waits, and charges their time to stacks.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_linux::perf::Task;

use super::charge::{Charge, Part, SampleIds, Unclaimed, WaitStack, Waker};
use super::wait::{Ending, LONG, Wait, Wake};

/// A thread can be woken while it is still on its way off the CPU, up to so many nanoseconds before it has left.
const LONGEST_LEAVING: u64 = 100_000;
/// Waits are alike if their lengths agree in this many bits after the first.
const CLASS_BITS: u32 = 2;

/// Stands for the stack of a wait while that passes through the pipeline.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ticket(u64);

/// What waits have in common that are taken to have the same stacks.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Likeness {
    is_ready: bool,
    ending: Ending,
    /// Grows by `1 << CLASS_BITS` each time that the length doubles.
    length: u32,
}

/// A thread's waits of one [`Likeness`].
#[derive(Default)]
struct Class {
    unclaimed: Unclaimed,
    last_stack: Option<Rc<WaitStack>>,
}

#[derive(Default)]
struct Waiter {
    pid: u32,
    wait: Option<Wait>,
    /// The stack with which it is about to leave its CPU.
    leaving: Option<Rc<WaitStack>>,
    /// The last wake-up while it was on a CPU.
    early_wake: Option<Wake>,
    classes: FxHashMap<Likeness, Class>,
    /// It is in [`Waits::watched`].
    is_watched: bool,
}

#[derive(Default)]
pub(crate) struct Waits {
    by_tid: FxHashMap<u32, Waiter>,
    /// The threads that may be in a wait with no stack.
    watched: Vec<u32>,
    /// The stacks that are in the pipeline.
    expected: FxHashMap<Ticket, Rc<WaitStack>>,
    tickets: u64,
    /// The recording has stopped, so no more waits begin.
    has_ended: bool,
    /// For the caller to take.
    pub(crate) charges: Vec<Charge>,
    /// So is this time, for which no stack will come.
    pub(crate) without_stack: Vec<(Task, Part)>,
    /// The waits that have ended, and those of them that had no stack of their own.
    pub(crate) count: u64,
    pub(crate) estimated: u64,
    /// How often records of context switches were lost.
    pub(crate) losses: u64,
}

impl Waits {
    pub(crate) fn knows(&self, task: Task) -> bool {
        self.by_tid.contains_key(&task.tid)
    }

    /// The ticket for the stack with which `task` is leaving its CPU.
    pub(crate) fn expect_leaving(&mut self, task: Task) -> Ticket {
        let stack = Rc::new(WaitStack::default());
        self.waiter(task).leaving = Some(stack.clone());
        self.issue_ticket(stack)
    }

    /// The ticket for the stack of a thread that [`Waits::due`] named, which had been read by `time`.
    pub(crate) fn expect_stopped(&mut self, task: Task, time: u64) -> Ticket {
        let stack = Rc::new(WaitStack::read_at(time));
        if let Some(wait) = &mut self.waiter(task).wait {
            wait.stack = Some(stack.clone());
        }
        self.issue_ticket(stack)
    }

    /// The ticket for the stack of the waker that [`Waits::woken`] has just been told of. `None` if that has
    /// ended no wait.
    pub(crate) fn expect_waker(&mut self, woken: Task) -> Option<Ticket> {
        let stack = Rc::new(WaitStack::default());
        self.by_tid.get_mut(&woken.tid)?.wake().as_mut()?.stack = Some(stack.clone());
        Some(self.issue_ticket(stack))
    }

    /// Takes the stack that has `ticket`.
    pub(crate) fn resolve(&mut self, ticket: Ticket, ids: SampleIds) {
        if let Some(expected) = self.expected.remove(&ticket) {
            expected.resolve(ids, &mut self.charges);
        }
    }

    /// Charges some of [`Waits::without_stack`].
    pub(crate) fn charge_to(&mut self, ids: SampleIds, part: Part) {
        part.charge_to(ids, &mut self.charges);
    }

    /// Takes `task` to be waiting from `time` on, until a record says more.
    pub(crate) fn assume(&mut self, task: Task, time: u64) {
        self.begin(
            task,
            Wait {
                is_assumed: true,
                ..Wait::new(time, None)
            },
        );
    }

    /// Notes that `task` has left its CPU to wait for something.
    pub(crate) fn blocked(&mut self, task: Task, time: u64) {
        let waiter = self.waiter(task);
        let mut wait = Wait::new(time, waiter.leaving.take());
        // If that wake-up has only kept it from an earlier wait, this one's own will replace it.
        wait.wake = waiter
            .early_wake
            .take()
            .filter(|wake| wake.time + LONGEST_LEAVING >= time);
        self.begin(task, wait);
    }

    /// Notes that the thread `tid` has been woken.
    pub(crate) fn woken(&mut self, tid: u32, time: u64, waker: Waker) {
        if let Some(waiter) = self.by_tid.get_mut(&tid) {
            *waiter.wake() = Some(Wake {
                time,
                waker,
                stack: None,
            });
        }
    }

    /// Notes that `task` has been taken off its CPU.
    pub(crate) fn preempted(&mut self, task: Task, time: u64) {
        let stack = self.waiter(task).leaving.take();
        self.begin(
            task,
            Wait {
                is_ready: true,
                ..Wait::new(time, stack)
            },
        );
    }

    /// Ends the wait of `task`, and charges its time.
    pub(crate) fn resumed(&mut self, task: Task, time: u64) {
        let Some(waiter) = self.by_tid.get_mut(&task.tid) else {
            return;
        };
        let Some(mut wait) = waiter.wait.take() else {
            return;
        };
        let length = time.saturating_sub(wait.since).max(1);
        let stack = wait.stack.take().filter(|stack| stack.read_at <= time);
        let ending = wait.ending();
        let parts = wait.take_parts(length);
        self.count += 1;
        if stack.is_none() {
            self.estimated += 1;
        }
        match stack {
            // The true length of an assumed wait is not known, so it is like no other.
            Some(stack) if wait.is_assumed => stack.charge(parts, &mut self.charges),
            None if wait.is_assumed || length >= LONG => {
                self.without_stack.extend(parts.map(|part| (task, part)));
            }
            stack => {
                // A sleeper too is ready for a moment, between its waking and its running.
                let middle = wait.since + length / 2;
                let likeness = Likeness {
                    is_ready: wait.is_ready || wait.found_running_at.is_some_and(|at| at <= middle),
                    ending,
                    length: class_of(length),
                };
                let class = waiter.classes.entry(likeness).or_default();
                for part in parts {
                    class.unclaimed.add(part);
                }
                if let Some(stack) = stack {
                    stack.charge(class.unclaimed.claim(), &mut self.charges);
                    class.last_stack = Some(stack);
                }
            }
        }
    }

    /// Forgets a thread that is running for the last time, and charges the time that it has left.
    pub(crate) fn forget(&mut self, task: Task) {
        let Some(mut waiter) = self.by_tid.remove(&task.tid) else {
            return;
        };
        let mut stacks = Vec::new();
        for (likeness, class) in &mut waiter.classes {
            if let Some(stack) = class.last_stack.take() {
                stacks.push((likeness.clone(), stack));
            }
        }
        for (likeness, mut class) in waiter.classes {
            let parts = class.unclaimed.claim();
            // Failing its own class, one within a factor of two will do.
            let distance = |other: &Likeness| other.length.abs_diff(likeness.length);
            let similar = stacks.iter().filter(|(other, _)| {
                let ends_alike =
                    other.ending == likeness.ending || likeness.ending == Ending::Unseen;
                other.is_ready == likeness.is_ready
                    && ends_alike
                    && distance(other) <= 1 << CLASS_BITS
            });
            match similar.min_by_key(|(other, _)| distance(other)) {
                Some((_, stack)) => stack.charge(parts, &mut self.charges),
                None => self
                    .without_stack
                    .extend(parts.into_iter().map(|part| (task, part))),
            }
        }
    }

    /// Nothing is known of any thread from `time` on, until its next record.
    pub(crate) fn switches_lost(&mut self, time: u64) {
        if self.has_ended {
            return;
        }
        self.losses += 1;
        for task in self.tasks() {
            self.cut_short(task, time);
            self.assume(task, time);
        }
    }

    /// Ends every wait at `time`, and begins no more.
    pub(crate) fn end(&mut self, time: u64) {
        for task in self.tasks() {
            self.cut_short(task, time);
            self.forget(task);
        }
        self.has_ended = true;
    }

    /// Whether [`Waits::due`] may have something soon.
    pub(crate) fn is_watching(&self) -> bool {
        !self.watched.is_empty()
    }

    /// The threads to read now. Each is named once in a wait.
    pub(crate) fn due(&mut self, now: u64) -> Vec<Task> {
        let mut due = Vec::new();
        for tid in std::mem::take(&mut self.watched) {
            let Some(waiter) = self.by_tid.get_mut(&tid) else {
                continue;
            };
            waiter.is_watched = false;
            let Some(wait) = waiter.wait.as_mut().filter(|wait| wait.can_be_read()) else {
                continue;
            };
            if due.len() < wait.reads_in_round(now) {
                wait.was_read = true;
                due.push(Task {
                    pid: waiter.pid,
                    tid,
                });
            } else {
                waiter.is_watched = true;
                self.watched.push(tid);
            }
        }
        due
    }

    /// Notes that a thread which [`Waits::due`] named was running, or ready to, by `time`.
    pub(crate) fn found_running(&mut self, task: Task, time: u64) {
        let waiter = self.waiter(task);
        waiter.wait.take_if(|wait| wait.is_assumed);
        if let Some(wait) = &mut waiter.wait {
            wait.found_running_at = Some(time);
        }
    }

    /// Ends a wait whose thread has not been seen to run again. So nothing bears out a wake-up from before it began.
    fn cut_short(&mut self, task: Task, time: u64) {
        if let Some(wait) = &mut self.waiter(task).wait {
            wait.wake.take_if(|wake| wake.time < wait.since);
        }
        self.resumed(task, time);
    }

    fn tasks(&self) -> Vec<Task> {
        self.by_tid
            .iter()
            .map(|(&tid, waiter)| Task {
                pid: waiter.pid,
                tid,
            })
            .collect()
    }

    fn waiter(&mut self, task: Task) -> &mut Waiter {
        self.by_tid.entry(task.tid).or_insert_with(|| Waiter {
            pid: task.pid,
            ..Waiter::default()
        })
    }

    fn issue_ticket(&mut self, stack: Rc<WaitStack>) -> Ticket {
        self.tickets += 1;
        self.expected.insert(Ticket(self.tickets), stack);
        Ticket(self.tickets)
    }

    fn begin(&mut self, task: Task, wait: Wait) {
        if self.has_ended {
            return;
        }
        let lacks_stack = wait.stack.is_none();
        let waiter = self.waiter(task);
        waiter.wait = Some(wait);
        if lacks_stack && !waiter.is_watched {
            waiter.is_watched = true;
            self.watched.push(task.tid);
        }
    }
}

impl Waiter {
    /// The place for its latest wake-up.
    fn wake(&mut self) -> &mut Option<Wake> {
        match &mut self.wait {
            Some(wait) => &mut wait.wake,
            None => &mut self.early_wake,
        }
    }
}

/// The first bits of `length`, with its magnitude above them, as in a floating-point number.
fn class_of(length: u64) -> u32 {
    let shift = length.ilog2().saturating_sub(CLASS_BITS);
    (shift << CLASS_BITS) + (length >> shift) as u32
}
