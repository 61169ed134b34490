//! Waiting for a condition. The limits here turn a hang into a failure, and judge nobody's speed.

use std::time::{Duration, Instant};

/// Only a hang takes this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(600);

/// Whether `holds` became true before `patience` ran out.
pub(super) fn comes_true(patience: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        let waited = start.elapsed();
        if waited > patience {
            return false;
        }
        // Some conditions start programs, so a long wait asks less often.
        let pause = (waited / 10).clamp(Duration::from_millis(10), Duration::from_millis(200));
        std::thread::sleep(pause);
    }
    true
}

/// Waits until `holds` is true. `what` puts that into words, for the message of a failure.
#[track_caller]
pub(crate) fn await_that(what: &str, holds: impl FnMut() -> bool) {
    assert!(comes_true(PATIENCE, holds), "waited in vain until {what}");
}
