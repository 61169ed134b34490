//! Threads for jobs that may wait for a file system.
//!
//! Each job names the device that it uses. A device runs only a few jobs at a time, and a job that
//! takes long stops counting against the pool's size. So a file system that is slow, or does not
//! answer at all, holds up only its own jobs.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::eventfd::{EfdFlags, EventFd};

/// How many jobs run at once, unless some are slow. With two, a large job does not hold up the
/// small ones.
const USUAL_THREADS: usize = 2;
const MAX_JOBS_PER_DEVICE: usize = 2;
const MAX_THREADS: usize = 16;

/// Ends the sleep of the thread that drains the rings.
#[derive(Clone)]
pub(crate) struct Waker(Arc<EventFd>);

impl Waker {
    pub(crate) fn new() -> io::Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self(event.into()))
    }

    /// Makes the descriptor readable.
    pub(crate) fn wake(&self) {
        // This fails only when the counter is full, and then the descriptor is readable already.
        let _ = self.0.write(1);
    }

    /// Makes the descriptor unreadable until the next [`Waker::wake`].
    pub(crate) fn reset(&self) {
        // This fails only when there was nothing to reset.
        let _ = self.0.read();
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A pool of threads. Dropping it abandons the jobs that have not begun.
pub(super) struct Workers {
    name: &'static str,
    shared: Arc<Shared>,
}

struct Shared {
    state: Mutex<State>,
    /// Signalled when a job may be ready to start.
    has_work: Condvar,
    /// A job that has run for this long is slow.
    patience: Duration,
}

#[derive(Default)]
struct State {
    /// By device, the jobs that have not begun. No queue is empty.
    queues: BTreeMap<u64, VecDeque<Job>>,
    running: Vec<RunningJob>,
    submitted: u64,
    threads: usize,
    is_dropped: bool,
}

struct Job {
    /// Counts up, so that the oldest job of all the devices can be found.
    number: u64,
    work: Box<dyn FnOnce() + Send>,
}

struct RunningJob {
    number: u64,
    device: u64,
    since: Instant,
}

impl Workers {
    /// The threads take the priority that the caller has now.
    pub(super) fn start(name: &'static str, patience: Duration) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            has_work: Condvar::new(),
            patience,
        });
        let workers = Self { name, shared };
        for _ in 0..USUAL_THREADS {
            workers.add_thread(&mut workers.shared.lock())?;
        }
        Ok(workers)
    }

    /// Has `work` done on another thread. It must not panic.
    pub(super) fn submit(&self, device: u64, work: impl FnOnce() + Send + 'static) {
        let mut state = self.shared.lock();
        state.submitted += 1;
        let job = Job {
            number: state.submitted,
            work: Box::new(work),
        };
        state.queues.entry(device).or_default().push_back(job);
        drop(state);
        self.shared.has_work.notify_one();
    }

    /// Has `thing` dropped on another thread, since closing a file can wait for its file system.
    pub(super) fn discard(&self, device: u64, thing: impl Send + 'static) {
        self.submit(device, move || drop(thing));
    }

    /// Finds a thread for a job that is held up by slow ones. It is to be called again within
    /// [`Workers::longest_sleep`].
    pub(super) fn overtake_slow_jobs(&self) {
        let mut state = self.shared.lock();
        if state.next_device().is_none() || !state.has_room(self.shared.patience) {
            return;
        }
        if state.running.len() < state.threads {
            self.shared.has_work.notify_one();
        } else if state.threads < MAX_THREADS {
            // If this fails, the job waits for one of the threads that there are.
            let _ = self.add_thread(&mut state);
        }
    }

    pub(super) fn longest_sleep(&self) -> Duration {
        match self.shared.lock().next_device() {
            Some(_) => self.shared.patience,
            None => Duration::MAX,
        }
    }

    fn add_thread(&self, state: &mut State) -> io::Result<()> {
        let shared = self.shared.clone();
        std::thread::Builder::new()
            .name(self.name.into())
            .spawn(move || shared.work())?;
        state.threads += 1;
        Ok(())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.lock().is_dropped = true;
        self.shared.has_work.notify_all();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) {
        let mut state = self.lock();
        while !state.is_dropped {
            let Some(job) = state.begin_job(self.patience) else {
                state = self
                    .has_work
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(state);
            (job.work)();
            state = self.lock();
            state.running.retain(|running| running.number != job.number);
        }
    }
}

impl State {
    /// Of the devices that may run another job, the one whose job has waited longest.
    fn next_device(&self) -> Option<u64> {
        let mut oldest: Option<(u64, u64)> = None;
        for (&device, queue) in &self.queues {
            let running = self
                .running
                .iter()
                .filter(|job| job.device == device)
                .count();
            let number = queue.front()?.number;
            if running < MAX_JOBS_PER_DEVICE && oldest.is_none_or(|(older, _)| number < older) {
                oldest = Some((number, device));
            }
        }
        oldest.map(|(_, device)| device)
    }

    /// Whether another job may start, given that the slow ones do not count.
    fn has_room(&self, patience: Duration) -> bool {
        let recent = self
            .running
            .iter()
            .filter(|job| job.since.elapsed() < patience);
        recent.count() < USUAL_THREADS
    }

    fn begin_job(&mut self, patience: Duration) -> Option<Job> {
        if !self.has_room(patience) {
            return None;
        }
        let device = self.next_device()?;
        let queue = self.queues.get_mut(&device)?;
        let job = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&device);
        }
        self.running.push(RunningJob {
            number: job.number,
            device,
            since: Instant::now(),
        });
        Some(job)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn devices_that_do_not_answer_hold_up_only_their_own_jobs() {
        let workers = Workers::start("test", Duration::from_millis(1)).unwrap();
        let gate = Arc::new(Mutex::new(()));
        let closed = gate.lock().unwrap();
        let (report, reports) = channel();
        // There are more stuck jobs than a pool may have threads.
        for job in 0..3 * MAX_THREADS as u64 {
            let gate = gate.clone();
            let report = report.clone();
            workers.submit(job % 3, move || {
                drop(gate.lock().unwrap());
                report.send("slow").unwrap();
            });
        }
        workers.submit(9, move || report.send("healthy").unwrap());

        let next_report = || {
            for _ in 0..60_000 {
                workers.overtake_slow_jobs();
                if let Ok(report) = reports.recv_timeout(Duration::from_millis(1)) {
                    return report;
                }
            }
            panic!("no job finished");
        };
        assert_eq!(next_report(), "healthy");
        drop(closed);
        for _ in 0..3 * MAX_THREADS {
            assert_eq!(next_report(), "slow");
        }
    }
}
