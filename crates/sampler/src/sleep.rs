//! Sleeps until a worker or a ring has something for the pipeline.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use unspool_linux::error::{Context, Result};
use unspool_linux::perf;

use crate::files::Waker;
use crate::pipeline::Pipeline;

/// Takes in what the workers do, for at most `patience`, as long as `is_busy`.
pub(crate) fn await_workers(
    pipeline: &mut Pipeline,
    waker: &Waker,
    patience: Duration,
    is_busy: impl Fn(&Pipeline) -> bool,
) -> Result<()> {
    let deadline = Instant::now() + patience;
    while is_busy(pipeline)
        && let Some(left) = deadline.checked_duration_since(Instant::now())
    {
        await_readable(&[waker.as_fd()], left.min(pipeline.files.longest_sleep()))?;
        waker.reset();
        pipeline.take_finished_jobs();
        pipeline.files.end_round(perf::now());
    }
    Ok(())
}

/// Waits, for at most `patience`, until no file is being opened or having instructions read.
pub(crate) fn await_files(
    pipeline: &mut Pipeline,
    waker: &Waker,
    patience: Duration,
) -> Result<()> {
    await_workers(pipeline, waker, patience, |pipeline| {
        pipeline.files.is_reading()
    })
}

/// Sleeps until a descriptor is readable or closed, or for `timeout`, and says of each whether it is.
pub(crate) fn await_readable(
    descriptors: &[BorrowedFd<'_>],
    timeout: Duration,
) -> Result<Vec<bool>> {
    // `Duration::MAX` does not fit a `timespec`.
    const LONGEST: Duration = Duration::from_secs(3600);
    let mut polled: Vec<PollFd<'_>> = descriptors
        .iter()
        .map(|&descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
        .collect();
    match ppoll(&mut polled, Some(timeout.min(LONGEST).into()), None) {
        Ok(_) | Err(Errno::EINTR) => Ok(polled.iter().map(|one| one.any() == Some(true)).collect()),
        Err(error) => Err(error).cannot("wait for samples"),
    }
}
