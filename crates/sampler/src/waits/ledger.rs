//! Keeps account of each thread's waits, and charges their time to stacks.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_linux::perf::Task;
use unspool_profile::{StackId, ThreadId};

/// A wait with no stack may be read once it has lasted this many nanoseconds.
const WORTH_READING: u64 = 4_000_000;
/// A wait this long is always read, and takes no other wait's stack.
const LONG: u64 = 100_000_000;
/// How many stopped threads are read in one round, and how many of them in shorter waits.
const READS: usize = 32;
const SHORT_READS: usize = 2;
/// Waits are alike if their lengths agree in this many bits after the first.
const CLASS_BITS: u32 = 2;

/// Stands for the stack of a wait while that passes through the pipeline.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ticket(u64);

/// Time that a thread has waited.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) length: u64,
}

/// Time that a thread has waited with a stack.
pub(crate) struct Charge {
    pub(crate) thread: ThreadId,
    pub(crate) stack: StackId,
    pub(crate) span: Span,
}

/// The stack of a wait, which may be some time in coming.
#[derive(Default)]
struct WaitStack {
    ids: Cell<Option<(ThreadId, StackId)>>,
    /// What is to be charged to it once it has come.
    owed: RefCell<Vec<Span>>,
    /// If the wait ended before this, the thread ran while it was being read.
    read_at: u64,
}

struct Wait {
    since: u64,
    stack: Option<Rc<WaitStack>>,
    /// It was not seen to begin, and there was none if the thread turns out to be running.
    is_assumed: bool,
    was_read: bool,
    /// The thread was seen to want a CPU. Such waits are not like those of a sleeper, and cannot be
    /// read.
    is_ready: bool,
    /// When it was found running or ready to. That says nothing of the time before.
    found_running_at: Option<u64>,
}

/// What waits have in common that are taken to have the same stacks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Likeness {
    is_ready: bool,
    /// Grows by `1 << CLASS_BITS` each time that the length doubles.
    length: u32,
}

/// A thread's waits of one [`Likeness`].
#[derive(Default)]
struct Class {
    /// The time that has no stack yet, and when the last of it ended.
    unclaimed: u64,
    until: u64,
    last_stack: Option<Rc<WaitStack>>,
}

#[derive(Default)]
struct Waiter {
    pid: u32,
    wait: Option<Wait>,
    /// The stack with which it is about to leave its CPU.
    leaving: Option<Rc<WaitStack>>,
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
    pub(crate) without_stack: Vec<(Task, Span)>,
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
        let stack = Rc::new(WaitStack {
            read_at: time,
            ..WaitStack::default()
        });
        if let Some(wait) = &mut self.waiter(task).wait {
            wait.stack = Some(stack.clone());
        }
        self.issue_ticket(stack)
    }

    /// Takes the stack that has `ticket`.
    pub(crate) fn resolve(&mut self, ticket: Ticket, thread: ThreadId, stack: StackId) {
        let Some(expected) = self.expected.remove(&ticket) else {
            return;
        };
        expected.ids.set(Some((thread, stack)));
        for span in expected.owed.take() {
            expected.charge(span, &mut self.charges);
        }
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
        let stack = self.waiter(task).leaving.take();
        self.begin(task, Wait::new(time, stack));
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
        let Some(wait) = waiter.wait.take() else {
            return;
        };
        let span = Span {
            start: wait.since,
            length: time.saturating_sub(wait.since).max(1),
        };
        let stack = wait.stack.filter(|stack| stack.read_at <= time);
        self.count += 1;
        if stack.is_none() {
            self.estimated += 1;
        }
        match stack {
            // The true length of an assumed wait is not known, so it is like no other.
            Some(stack) if wait.is_assumed => stack.charge(span, &mut self.charges),
            None if wait.is_assumed || span.length >= LONG => self.without_stack.push((task, span)),
            stack => {
                // A sleeper too is ready for a moment, between its waking and its running.
                let middle = span.start + span.length / 2;
                let likeness = Likeness {
                    is_ready: wait.is_ready || wait.found_running_at.is_some_and(|at| at <= middle),
                    length: class_of(span.length),
                };
                let class = waiter.classes.entry(likeness).or_default();
                class.unclaimed += span.length;
                class.until = time;
                if let Some(stack) = stack {
                    stack.charge(class.claim(), &mut self.charges);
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
        for (&likeness, class) in &mut waiter.classes {
            if let Some(stack) = class.last_stack.take() {
                stacks.push((likeness, stack));
            }
        }
        for (likeness, mut class) in waiter.classes {
            if class.unclaimed == 0 {
                continue;
            }
            // Failing its own class, one within a factor of two will do.
            let distance = |other: &Likeness| other.length.abs_diff(likeness.length);
            let similar = stacks.iter().filter(|(other, _)| {
                other.is_ready == likeness.is_ready && distance(other) <= 1 << CLASS_BITS
            });
            match similar.min_by_key(|(other, _)| distance(other)) {
                Some((_, stack)) => stack.charge(class.claim(), &mut self.charges),
                None => self.without_stack.push((task, class.claim())),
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
            self.resumed(task, time);
            self.assume(task, time);
        }
    }

    /// Ends every wait at `time`, and begins no more.
    pub(crate) fn end(&mut self, time: u64) {
        for task in self.tasks() {
            self.resumed(task, time);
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

impl Wait {
    fn new(since: u64, stack: Option<Rc<WaitStack>>) -> Self {
        Self {
            since,
            stack,
            is_assumed: false,
            was_read: false,
            is_ready: false,
            found_running_at: None,
        }
    }

    fn can_be_read(&self) -> bool {
        self.stack.is_none() && !self.was_read && !self.is_ready
    }

    /// It is read only in a round that has had fewer reads than this.
    fn reads_in_round(&self, now: u64) -> usize {
        let age = now.saturating_sub(self.since);
        if self.is_assumed || age >= LONG / 2 {
            READS
        } else if age >= WORTH_READING {
            SHORT_READS
        } else {
            0
        }
    }
}

impl WaitStack {
    fn charge(&self, span: Span, charges: &mut Vec<Charge>) {
        match self.ids.get() {
            Some((thread, stack)) => charges.push(Charge {
                thread,
                stack,
                span,
            }),
            None => self.owed.borrow_mut().push(span),
        }
    }
}

impl Class {
    /// Takes the time that has no stack yet, as one span.
    fn claim(&mut self) -> Span {
        let length = std::mem::take(&mut self.unclaimed);
        Span {
            start: self.until.saturating_sub(length),
            length,
        }
    }
}

/// The first bits of `length`, with its magnitude above them, as in a floating-point number.
fn class_of(length: u64) -> u32 {
    let shift = length.ilog2().saturating_sub(CLASS_BITS);
    (shift << CLASS_BITS) + (length >> shift) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASK: Task = Task { pid: 1, tid: 1 };

    #[test]
    fn with_one_stack_in_fifty_the_total_is_exact_and_rare_long_waits_keep_their_share() {
        let mut waits = Waits::default();
        let mut now = 0;
        let mut random = fastrand::Rng::with_seed(1);
        // Each site's wait, and how many it makes in a round.
        let sites = [(10_000, 100), (30_000, 100), (5_000_000, 1)];
        for _ in 0..500 {
            for (site, (length, times)) in (0..).zip(sites) {
                for _ in 0..times {
                    if random.u32(..50) == 0 {
                        let ticket = waits.expect_leaving(TASK);
                        waits.resolve(ticket, ThreadId(0), StackId(site));
                    }
                    waits.blocked(TASK, now);
                    now += length;
                    waits.resumed(TASK, now);
                }
            }
        }
        waits.forget(TASK);

        let mut totals = [0; 3];
        for charge in &waits.charges {
            totals[charge.stack.0 as usize] += charge.span.length;
        }
        assert_eq!(totals, sites.map(|(length, times)| 500 * length * times));
    }

    const SLEEP: u64 = 20_000_000;

    #[test]
    fn a_sleep_is_like_other_sleeps_although_its_thread_was_found_ready_near_its_end() {
        assert_eq!(charged_to_the_next_sleep(SLEEP - 1), 2 * SLEEP);
        assert_eq!(charged_to_the_next_sleep(SLEEP + 1), 2 * SLEEP);
    }

    #[test]
    fn a_wait_that_was_mostly_for_a_cpu_is_not_like_a_sleep() {
        assert_eq!(charged_to_the_next_sleep(SLEEP / 4), SLEEP);
    }

    /// A wait with no stack, whose thread is found running, and then a sleep of the same length.
    fn charged_to_the_next_sleep(found_running_at: u64) -> u64 {
        let mut waits = Waits::default();
        waits.blocked(TASK, 0);
        assert_eq!(waits.due(SLEEP / 4), [TASK]);
        waits.found_running(TASK, found_running_at);
        waits.resumed(TASK, SLEEP);

        let ticket = waits.expect_leaving(TASK);
        waits.resolve(ticket, ThreadId(0), StackId(0));
        waits.blocked(TASK, 2 * SLEEP);
        waits.resumed(TASK, 3 * SLEEP);
        waits.charges[0].span.length
    }

    #[test]
    fn a_stack_that_was_read_after_its_wait_had_ended_is_not_used() {
        let mut waits = Waits::default();
        waits.assume(TASK, 0);
        assert_eq!(waits.due(10), [TASK]);
        let ticket = waits.expect_stopped(TASK, 30);
        waits.resolve(ticket, ThreadId(0), StackId(0));
        waits.resumed(TASK, 20);

        assert!(waits.charges.is_empty());
        let lengths: Vec<u64> = waits
            .without_stack
            .iter()
            .map(|(_, span)| span.length)
            .collect();
        assert_eq!(lengths, [20]);
    }
}
