//! Gives each wait its length and a stack.
//!
//! perf's records tell exactly when each thread leaves a CPU and comes back. The stack is taken as
//! it leaves, but not every time in a storm. The time of a wait that has none goes to the thread's
//! next wait of about the same length that has one, so a thread's total is exact and the shares are
//! fair. A wait that is still going can instead be read from the [stopped] thread.

pub(crate) mod stopped;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_profile::{StackId, ThreadId};

use crate::Sample;
use crate::runtime::NameId;
use crate::stacks::Stacks;
use unspool_linux::perf::Task;

/// In nanoseconds. A wait with no stack may be read after the first. From the second on it always
/// is, and takes no other wait's stack.
const WORTH_READING: u64 = 4_000_000;
const LONG: u64 = 100_000_000;
/// How many stopped threads are read between two drainings of the rings, and how many of them in
/// shorter waits.
const READS: usize = 32;
const SHORT_READS: usize = 2;
/// Waits are alike if their lengths agree in this many bits after the first.
const CLASS_BITS: u32 = 2;

/// The stack of a wait, which may be some time in coming.
#[derive(Default)]
struct Walk {
    found: Cell<Option<(ThreadId, StackId)>>,
    owed: RefCell<Vec<Span>>,
    /// Of a stopped thread, innermost first.
    kernel_frames: Vec<NameId>,
    /// If the wait ended before this, the thread ran while it was being read.
    read_at: u64,
}

/// Time that a thread has waited.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) length: u64,
    pub(crate) cpu: u32,
}

struct Wait {
    since: u64,
    cpu: u32,
    walk: Option<Rc<Walk>>,
    /// It was not seen to begin, and there was none if the thread turns out to be running.
    is_assumed: bool,
    was_read: bool,
    /// The thread was seen to want a CPU. Such waits are not like those of a sleeper, and cannot be
    /// read.
    is_ready: bool,
}

/// A thread's waits of about one length.
#[derive(Default)]
struct Class {
    /// The time that has no stack yet, and when the last of it ended.
    unclaimed: u64,
    until: u64,
    last: Option<Rc<Walk>>,
}

#[derive(Default)]
struct Waiter {
    pid: u32,
    wait: Option<Wait>,
    /// The stack with which it is about to leave its CPU.
    leaving: Option<Rc<Walk>>,
    classes: FxHashMap<u32, Class>,
    is_listed: bool,
}

#[derive(Default)]
pub(crate) struct Waits {
    by_tid: FxHashMap<u32, Waiter>,
    /// The threads that may be in a wait with no stack.
    listed: Vec<u32>,
    /// The walks under way, by ticket.
    walks: FxHashMap<u64, Rc<Walk>>,
    tickets: u64,
    /// For the caller to take.
    pub(crate) finished: Vec<Sample>,
    pub(crate) without_stack: Vec<(Task, Span)>,
    /// The waits that have ended, and those of them that had no stack of their own.
    pub(crate) count: u64,
    pub(crate) unwalked: u64,
}

impl Waits {
    fn waiter(&mut self, task: Task) -> &mut Waiter {
        self.by_tid.entry(task.tid).or_insert_with(|| Waiter {
            pid: task.pid,
            ..Waiter::default()
        })
    }

    pub(crate) fn knows(&self, task: Task) -> bool {
        self.by_tid.contains_key(&task.tid)
    }

    fn ticket(&mut self, walk: Walk) -> (u64, Rc<Walk>) {
        self.tickets += 1;
        (
            self.tickets,
            self.walks
                .entry(self.tickets)
                .or_insert(walk.into())
                .clone(),
        )
    }

    /// The ticket for the stack with which `task` is leaving its CPU.
    pub(crate) fn expect(&mut self, task: Task) -> u64 {
        let (ticket, walk) = self.ticket(Walk::default());
        self.waiter(task).leaving = Some(walk);
        ticket
    }

    /// The ticket for the stack of a thread that [`Waits::due`] named, which had been read by
    /// `time`.
    pub(crate) fn expect_stopped(
        &mut self,
        task: Task,
        time: u64,
        kernel_frames: Vec<NameId>,
    ) -> u64 {
        let (ticket, walk) = self.ticket(Walk {
            read_at: time,
            kernel_frames,
            ..Walk::default()
        });
        self.waiter(task)
            .wait
            .iter_mut()
            .for_each(|wait| wait.walk = Some(walk.clone()));
        ticket
    }

    /// Takes the finished sample that has `ticket`.
    pub(crate) fn resolve(&mut self, ticket: u64, sample: Sample, stacks: &mut Stacks) {
        let Some(walk) = self.walks.remove(&ticket) else {
            return;
        };
        walk.found.set(Some((
            sample.thread,
            stacks.with_leaf(sample.stack, &walk.kernel_frames),
        )));
        walk.owed
            .take()
            .into_iter()
            .for_each(|span| walk.charge(span, &mut self.finished));
    }

    /// Takes `task` to be waiting from `time` on, until a record says more.
    pub(crate) fn assume(&mut self, task: Task, time: u64) {
        self.begin(
            task,
            Wait {
                since: time,
                cpu: 0,
                walk: None,
                is_assumed: true,
                was_read: false,
                is_ready: false,
            },
        );
    }

    pub(crate) fn left(&mut self, task: Task, time: u64, cpu: u32, is_preempted: bool) {
        let walk = self.waiter(task).leaving.take();
        self.begin(
            task,
            Wait {
                since: time,
                cpu,
                walk,
                is_assumed: false,
                was_read: false,
                is_ready: is_preempted,
            },
        );
    }

    fn begin(&mut self, task: Task, wait: Wait) {
        let waiter = self.waiter(task);
        let is_new = wait.walk.is_none() && !std::mem::replace(&mut waiter.is_listed, true);
        waiter.wait = Some(wait);
        self.listed.extend(is_new.then_some(task.tid));
    }

    pub(crate) fn returned(&mut self, task: Task, time: u64) {
        let Some(waiter) = self.by_tid.get_mut(&task.tid) else {
            return;
        };
        let Some(wait) = waiter.wait.take() else {
            return;
        };
        let span = Span {
            start: wait.since,
            length: time.saturating_sub(wait.since).max(1),
            cpu: wait.cpu,
        };
        let walk = wait.walk.filter(|walk| walk.read_at <= time);
        (self.count, self.unwalked) = (self.count + 1, self.unwalked + u64::from(walk.is_none()));
        match walk {
            Some(walk) if wait.is_assumed => walk.charge(span, &mut self.finished),
            None if wait.is_assumed || span.length >= LONG => self.without_stack.push((task, span)),
            walk => {
                let class = waiter
                    .classes
                    .entry(class_of(span.length) | u32::from(wait.is_ready) << 16)
                    .or_default();
                (class.unclaimed, class.until) = (class.unclaimed + span.length, time);
                if let Some(walk) = walk {
                    walk.charge(class.claim(span.cpu), &mut self.finished);
                    class.last = Some(walk);
                }
            }
        }
    }

    /// Forgets a thread that is running for the last time.
    pub(crate) fn forget(&mut self, task: Task) {
        let Some(Waiter { mut classes, .. }) = self.by_tid.remove(&task.tid) else {
            return;
        };
        let walks: Vec<_> = classes
            .iter()
            .filter_map(|(&number, class)| Some((number, class.last.clone()?)))
            .collect();
        for (&number, class) in classes.iter_mut().filter(|(_, class)| class.unclaimed > 0) {
            // Failing its own class, one within a factor of two will do.
            let nearest = walks
                .iter()
                .map(|(other, walk)| (other.abs_diff(number), walk))
                .min_by_key(|near| near.0);
            match nearest.filter(|near| near.0 <= 1 << CLASS_BITS) {
                Some((_, walk)) => walk.charge(class.claim(0), &mut self.finished),
                None => self.without_stack.push((task, class.claim(0))),
            }
        }
    }

    /// Ends every wait at `time`, after which nothing is known, and gives the threads.
    pub(crate) fn interrupt(&mut self, time: u64) -> Vec<Task> {
        let tasks: Vec<_> = self
            .by_tid
            .iter()
            .map(|(&tid, waiter)| Task {
                pid: waiter.pid,
                tid,
            })
            .collect();
        tasks.iter().for_each(|&task| self.returned(task, time));
        tasks
    }

    /// Whether [`Waits::due`] may have something soon.
    pub(crate) fn is_watching(&self) -> bool {
        !self.listed.is_empty()
    }

    /// The threads to read now. Each is named once in a wait.
    pub(crate) fn due(&mut self, now: u64) -> Vec<Task> {
        let mut due = Vec::new();
        self.listed.retain(|&tid| {
            let Some(waiter) = self.by_tid.get_mut(&tid) else {
                return false;
            };
            let wait = waiter
                .wait
                .as_mut()
                .filter(|wait| wait.walk.is_none() && !wait.was_read && !wait.is_ready);
            waiter.is_listed = wait.is_some_and(|wait| {
                let age = now.saturating_sub(wait.since);
                let room = if wait.is_assumed || age >= LONG / 2 {
                    READS
                } else {
                    SHORT_READS * usize::from(age >= WORTH_READING)
                };
                wait.was_read = due.len() < room;
                due.extend(wait.was_read.then_some(Task {
                    pid: waiter.pid,
                    tid,
                }));
                !wait.was_read
            });
            waiter.is_listed
        });
        due
    }

    /// Notes that a thread which [`Waits::due`] named was running.
    pub(crate) fn found_running(&mut self, task: Task) {
        let wait = &mut self.waiter(task).wait;
        wait.take_if(|wait| wait.is_assumed);
        wait.iter_mut().for_each(|wait| wait.is_ready = true);
    }
}

impl Walk {
    fn charge(&self, span: Span, finished: &mut Vec<Sample>) {
        let Some((thread, stack)) = self.found.get() else {
            return self.owed.borrow_mut().push(span);
        };
        finished.push(span.sample(thread, stack));
    }
}

impl Span {
    pub(crate) fn sample(self, thread: ThreadId, stack: StackId) -> Sample {
        Sample {
            time: self.start,
            thread,
            cpu: self.cpu,
            weight: self.length,
            stack,
            is_waiting: true,
            ticket: None,
        }
    }
}

impl Class {
    fn claim(&mut self, cpu: u32) -> Span {
        let length = std::mem::take(&mut self.unclaimed);
        Span {
            start: self.until.saturating_sub(length),
            length,
            cpu,
        }
    }
}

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
        let (mut waits, mut stacks, mut now, mut random) =
            (Waits::default(), Stacks::default(), 0, 1u64);
        // Each site's wait, and how many it makes in a round.
        let sites = [(10_000, 100), (30_000, 100), (5_000_000, 1)];
        for (site, &(length, times)) in (0..500).flat_map(|_| (0..).zip(&sites)) {
            for _ in 0..times {
                random = random
                    .wrapping_mul(6_364_136_223_846_793_005)
                    .wrapping_add(1);
                if (random >> 33) % 50 == 0 {
                    let (ticket, span) = (
                        waits.expect(TASK),
                        Span {
                            start: 0,
                            length: 0,
                            cpu: 0,
                        },
                    );
                    waits.resolve(ticket, span.sample(ThreadId(0), StackId(site)), &mut stacks);
                }
                waits.left(TASK, now, 0, false);
                now += length;
                waits.returned(TASK, now);
            }
        }
        waits.forget(TASK);
        let total = |site| {
            waits
                .finished
                .iter()
                .filter(|each| each.stack.0 == site)
                .map(|each| each.weight)
                .sum::<u64>()
        };
        assert_eq!(
            [0, 1, 2].map(total),
            sites.map(|(length, times)| 500 * length * times)
        );
    }

    #[test]
    fn a_stack_that_was_read_after_its_wait_had_ended_is_not_used() {
        let mut waits = Waits::default();
        waits.assume(TASK, 0);
        assert_eq!(waits.due(10), [TASK]);
        waits.expect_stopped(TASK, 30, Vec::new());
        waits.returned(TASK, 20);
        assert_eq!(
            waits
                .without_stack
                .iter()
                .map(|(_, span)| span.length)
                .collect::<Vec<_>>(),
            [20]
        );
    }
}
