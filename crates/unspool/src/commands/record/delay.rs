//! Lets a warm-up pass before a recording starts.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use unspool_session::Session;

use crate::flags::duration;
use crate::launch::ending::{Ending, Reason};
use crate::output::terminal;

/// Calls `start` once `delay` has passed. The inner error is why there will be no recording.
pub(super) fn start_after(
    delay: Duration,
    ending: &mut Ending,
    start: impl FnOnce() -> Result<Session>,
) -> Result<Result<Session, Reason>> {
    if let Err(reason) = wait(delay, ending) {
        return Ok(Err(reason));
    }
    let session = start()?;
    // Attaching takes a moment, in which the target may have ended too.
    ending.deadline = None;
    Ok(ending.reason().map_or(Ok(session), Err))
}

pub(super) fn give_up(mut ending: Ending, reason: Reason) -> ExitCode {
    terminal::note("nothing was recorded, since the delay had not passed");
    ending.stop_command(reason);
    ending.exit_status(reason);
    ExitCode::FAILURE
}

fn wait(delay: Duration, ending: &mut Ending) -> Result<(), Reason> {
    terminal::note(format_args!(
        "waiting {} before recording",
        duration::show(delay)
    ));
    ending.deadline = Instant::now().checked_add(delay);
    loop {
        match ending.reason() {
            Some(Reason::TimeUp) => return Ok(()),
            Some(reason) => return Err(reason),
            None => ending.pause(),
        }
    }
}
