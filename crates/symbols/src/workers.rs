//! The threads that files are read on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread;

use crate::notes::Notes;

/// Each thread holds one file's debug information, so this bounds memory too.
const MAX_THREADS: usize = 4;
/// Room for the recursion that the DWARF reader and the demanglers are allowed.
pub(crate) const STACK_SIZE: usize = 32 << 20;

/// Does `work` for each job, on a few threads, and returns when all are done. `progress` is told
/// the jobs done and the jobs in all.
pub(crate) fn run_each<Job: Send>(
    jobs: Vec<Job>,
    work: impl Fn(Job) + Sync,
    progress: impl Fn(usize, usize) + Sync,
) {
    let total = jobs.len();
    let queue = Mutex::new(jobs.into_iter());
    let done = Mutex::new(0);
    let next_job = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work_through_queue = || {
        while let Some(job) = next_job() {
            work(job);
            // Progress is reported under the lock, so that the count never goes back.
            let mut done = done.lock().unwrap_or_else(PoisonError::into_inner);
            *done += 1;
            progress(*done, total);
        }
    };

    progress(0, total);
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let mut has_thread = false;
        for _ in 0..cpus.min(MAX_THREADS).min(total) {
            let builder = thread::Builder::new()
                .name("names".into())
                .stack_size(STACK_SIZE);
            if builder.spawn_scoped(scope, work_through_queue).is_ok() {
                has_thread = true;
            }
        }
        // At a limit on threads, the caller's own does the work.
        if !has_thread {
            work_through_queue();
        }
    });
}

/// Runs `read`, so that a parser that panics on a damaged file costs only what it had yet to find.
pub(crate) fn contain_panic(path: &Path, notes: &Notes, read: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(read)).is_err() {
        notes.add(
            path.display(),
            "an internal error stopped its reading; some names are missing",
        );
    }
}
