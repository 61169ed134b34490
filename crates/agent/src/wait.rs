//! Waiting with a deadline for another thread, which the standard library's `join` cannot do.

use std::time::{Duration, Instant};

pub(crate) fn wait_until(deadline: Instant, is_done: impl Fn() -> bool) {
    while !is_done() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
}
