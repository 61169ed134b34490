//! Stops one thread for a moment.

use std::io;

use nix::libc::{self, c_int};

use super::request::{ask, await_stop, hide_interruption};

/// A thread that is stopped until this is dropped.
pub struct Held {
    tid: u32,
    /// One that it was about to be given, or 0.
    signal: c_int,
}

impl Held {
    /// Fails if another debugger has the thread, or if it does not stop within a second.
    pub fn stop(tid: u32) -> io::Result<Self> {
        ask(libc::PTRACE_SEIZE, tid, 0)?;
        ask(libc::PTRACE_INTERRUPT, tid, 0)?;
        let status = await_stop(tid)?;
        if !libc::WIFSTOPPED(status) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let is_for_signal = status >> 16 == 0;
        Ok(Self {
            tid,
            signal: if is_for_signal {
                libc::WSTOPSIG(status)
            } else {
                0
            },
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // Both fail only if the thread has been killed.
        let _ = hide_interruption(self.tid);
        let _ = ask(libc::PTRACE_DETACH, self.tid, self.signal);
    }
}
