//! Lets the thread that drains the rings run ahead of a busy machine's work. It needs little time,
//! but needs it at once: the ring holds only a few milliseconds of hand-offs from deep stacks.

use rustix::process::{getpriority_process, setpriority_process};

const STEPS: i32 = 10;

/// The calling thread's priority, raised if that is allowed, until this is dropped.
pub struct Urgency(Option<i32>);

impl Urgency {
    pub fn raise() -> Self {
        // On Linux, each thread has a nice value of its own.
        Self(
            getpriority_process(None)
                .ok()
                .filter(|usual| setpriority_process(None, usual - STEPS).is_ok()),
        )
    }
}

impl Drop for Urgency {
    fn drop(&mut self) {
        let _ = self.0.map(|usual| setpriority_process(None, usual));
    }
}
