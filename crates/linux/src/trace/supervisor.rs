//! Follows a command and all that it starts, to stop a process just before a signal kills it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::libc::{self, c_int};

use super::request::{ask, await_stop, hide_interruption, poll};
use super::resume::Resumer;
use crate::procfs;

/// By default these do not end a process.
const HARMLESS: [c_int; 4] = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];
const STOPPING: [c_int; 4] = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
/// A write raises these itself, and would again.
const OF_WRITES: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
const AT_SYSTEM_CALL: c_int = libc::SIGTRAP | 0x80;

/// What a signal does to a process.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    None,
    /// A handler runs, or the process stops.
    Interrupts,
    Kills,
}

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
    resumer: Resumer,
}

impl Supervisor {
    /// Starts to follow our child `pid`.
    pub fn seize(pid: u32) -> io::Result<Self> {
        let children =
            libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        ask(
            libc::PTRACE_SEIZE,
            pid,
            children | libc::PTRACE_O_TRACESYSGOOD,
        )?;
        Ok(Self {
            command: pid,
            resumer: Resumer::default(),
        })
    }

    /// Lets threads that have stopped go on, until there is an event. `None` once none is stopped; a
    /// `SIGCHLD` tells of the next.
    pub fn next_event(&mut self) -> io::Result<Option<Event>> {
        while let Some((tid, status)) = poll(-1)? {
            if !libc::WIFSTOPPED(status) {
                if tid == self.command {
                    return Ok(Some(Event::Ended(ExitStatus::from_raw(status))));
                }
                self.resumer.forget(tid);
                continue;
            }
            // A request fails only if its thread has been killed, and then its end follows.
            if let Ok(Some(event)) = self.take_stop(tid, status) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn take_stop(&mut self, tid: u32, status: c_int) -> io::Result<Option<Event>> {
        let (signal, event) = (libc::WSTOPSIG(status), status >> 16);
        if signal == AT_SYSTEM_CALL {
            let is_followed = self.resumer.at_system_call(tid)?;
            let request = if is_followed {
                libc::PTRACE_SYSCALL
            } else {
                libc::PTRACE_CONT
            };
            return ask(request, tid, 0).map(|()| None);
        }
        self.resumer.cancel(tid)?;
        if event == libc::PTRACE_EVENT_STOP && STOPPING.contains(&signal) {
            return ask(libc::PTRACE_LISTEN, tid, 0).map(|()| None);
        }
        if event != 0 {
            return ask(libc::PTRACE_CONT, tid, 0).map(|()| None);
        }
        // The registers of a 32-bit process cannot be read, and it goes on all the same.
        match effect_of(signal, tid) {
            Some(Effect::Kills) => {
                let pid = procfs::status(tid, "Tgid").and_then(|pid| pid.parse().ok());
                return Ok(pid.map(|pid| Event::Dying { pid, tid, signal }));
            }
            Some(Effect::None) if !OF_WRITES.contains(&signal) => {
                if self.resumer.resume(tid).unwrap_or(false) {
                    return ask(libc::PTRACE_SYSCALL, tid, 0).map(|()| None);
                }
                let _ = hide_interruption(tid);
            }
            _ => self.resumer.forget(tid),
        }
        ask(libc::PTRACE_CONT, tid, signal).map(|()| None)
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

/// `None` if the thread is gone.
fn effect_of(signal: c_int, tid: u32) -> Option<Effect> {
    let is_in = |key| Some(procfs::status_mask(tid, key)? >> (signal - 1) & 1 != 0);
    Some(if is_in("SigCgt")? {
        Effect::Interrupts
    } else if is_in("SigIgn")? || HARMLESS.contains(&signal) {
        Effect::None
    } else if STOPPING.contains(&signal) {
        Effect::Interrupts
    } else {
        Effect::Kills
    })
}
