//! Writes a report to standard error. A reader that does not read must not keep the process alive.

use std::fmt;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(5);

/// It writes a line at a time, so that no other thread's output lands within one.
pub(super) struct StandardError {
    line: [u8; libc::PIPE_BUF],
    length: usize,
    waited: Duration,
}

impl StandardError {
    pub(super) fn new() -> Self {
        Self {
            line: [0; _],
            length: 0,
            waited: Duration::ZERO,
        }
    }

    pub(super) fn put(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.line[self.length] = byte;
            self.length += 1;
            if byte == b'\n' || self.length == self.line.len() {
                self.flush();
            }
        }
    }

    fn flush(&mut self) {
        let mut rest = &self.line[..std::mem::take(&mut self.length)];
        while !rest.is_empty()
            && let Some(left) = PATIENCE.checked_sub(self.waited)
        {
            let started = Instant::now();
            let mut wanted = libc::pollfd {
                fd: libc::STDERR_FILENO,
                events: libc::POLLOUT,
                revents: 0,
            };
            // A pipe with no reader is not written to, since that would raise another fatal signal.
            // SAFETY: both calls are given valid memory.
            let written = unsafe {
                libc::poll(&mut wanted, 1, left.as_millis() as i32);
                match wanted.revents {
                    libc::POLLOUT => libc::write(wanted.fd, rest.as_ptr().cast(), rest.len()),
                    _ => -1,
                }
            };
            self.waited += started.elapsed();
            match usize::try_from(written) {
                Ok(written @ 1..) => rest = &rest[written..],
                _ => return,
            }
        }
    }
}

impl fmt::Write for StandardError {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.put(text.as_bytes());
        Ok(())
    }
}
