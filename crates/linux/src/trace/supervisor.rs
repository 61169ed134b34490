//! Follows a command and all that it starts, to stop a process just before a signal kills it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::libc::{self, c_int};

use super::request::{ask, await_stop, hide_interruption, poll};
use crate::procfs;

/// By default these do not end a process.
const HARMLESS: [c_int; 4] = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];
const STOPPING: [c_int; 4] = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

/// What has happened among the traced threads.
#[derive(Clone, Copy)]
pub enum Event {
    /// The command has ended.
    Ended(ExitStatus),
    /// A thread is stopped with a signal that will kill its process, until [`Supervisor::deliver`].
    Dying {
        /// The process.
        pid: u32,
        /// The thread.
        tid: u32,
        /// The signal's number.
        signal: c_int,
    },
}

/// The tracer of a command. All its methods are for the thread that has made it.
pub struct Supervisor {
    command: u32,
}

impl Supervisor {
    /// Starts to follow our child `pid`.
    pub fn seize(pid: u32) -> io::Result<Self> {
        let children =
            libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        ask(libc::PTRACE_SEIZE, pid, children)?;
        Ok(Self { command: pid })
    }

    /// Lets threads that have stopped go on, until there is an event. `None` once none is stopped; a
    /// `SIGCHLD` tells of the next.
    pub fn next_event(&self) -> io::Result<Option<Event>> {
        while let Some((tid, status)) = poll(-1)? {
            if !libc::WIFSTOPPED(status) {
                if tid == self.command {
                    return Ok(Some(Event::Ended(ExitStatus::from_raw(status))));
                }
                continue;
            }
            let signal = libc::WSTOPSIG(status);
            // A request fails only if its thread has been killed, and then its end follows.
            let _ = match status >> 16 {
                0 => match process_killed_by(signal, tid) {
                    Some(pid) => return Ok(Some(Event::Dying { pid, tid, signal })),
                    // A traced thread is woken even for a signal that it ignores.
                    None => {
                        hide_interruption(tid).and_then(|()| ask(libc::PTRACE_CONT, tid, signal))
                    }
                },
                libc::PTRACE_EVENT_STOP if STOPPING.contains(&signal) => {
                    ask(libc::PTRACE_LISTEN, tid, 0)
                }
                _ => ask(libc::PTRACE_CONT, tid, 0),
            };
        }
        Ok(None)
    }

    /// Stops the other threads of a dying process, for good.
    pub fn stop_others(&self, pid: u32, dying: u32) {
        let mut others = procfs::threads(pid);
        others.retain(|&tid| {
            let can_stop = procfs::activity(tid).is_some_and(|activity| activity.can_be_stopped());
            tid != dying && ask(libc::PTRACE_INTERRUPT, tid, 0).is_ok() && can_stop
        });
        for tid in others {
            let _ = await_stop(tid);
        }
    }

    /// Lets the signal of [`Event::Dying`] take its effect.
    pub fn deliver(&self, tid: u32, signal: c_int) {
        let _ = ask(libc::PTRACE_CONT, tid, signal);
    }
}

/// The process of `tid`, if `signal` will end it.
fn process_killed_by(signal: c_int, tid: u32) -> Option<u32> {
    if HARMLESS.contains(&signal) || STOPPING.contains(&signal) {
        return None;
    }
    for key in ["SigCgt", "SigIgn"] {
        let mask = u64::from_str_radix(&procfs::status(tid, key)?, 16).ok()?;
        if mask >> (signal - 1) & 1 != 0 {
            return None;
        }
    }
    procfs::status(tid, "Tgid")?.parse().ok()
}
