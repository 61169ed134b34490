//! Lets a warm-up pass before a recording starts.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use crate::flags::duration;
use crate::launch::ending::{Ending, Reason};
use crate::output::terminal;

pub(super) fn give_up(mut ending: Ending, reason: Reason) -> ExitCode {
    terminal::note("nothing was recorded, since the delay had not passed");
    ending.stop_command(reason);
    ending.exit_status(reason);
    ExitCode::FAILURE
}

/// Waits for `delay`. The error is why there will be no recording.
pub(super) fn wait(delay: Duration, ending: &mut Ending) -> Result<(), Reason> {
    terminal::note(format_args!(
        "waiting {} before recording",
        duration::show(delay)
    ));
    ending.deadline = Instant::now().checked_add(delay);
    loop {
        match ending.reason() {
            Some(Reason::TimeUp) => break,
            Some(reason) => return Err(reason),
            None => ending.pause(),
        }
    }
    ending.deadline = None;
    Ok(())
}
