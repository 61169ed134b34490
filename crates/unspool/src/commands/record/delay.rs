//! Lets a warm-up pass before a recording starts.

use std::time::{Duration, Instant};

use crate::flags::duration;
use crate::launch::ending::{Ending, Reason};
use crate::output::terminal;

/// Waits for `delay`. The error is why there will be no recording.
pub(super) fn wait(delay: Duration, ending: &mut Ending) -> Result<(), Reason> {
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
