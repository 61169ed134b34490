//! When a recording ends, and what then becomes of a launched command.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use unspool_sampler::Launched;

use crate::terminal;

/// How long a command that was told to stop is waited for.
const GRACE: Duration = Duration::from_secs(5);

/// The signals that end a recording, and `SIGCHLD`, as a descriptor.
pub(crate) struct Signals {
    queue: SignalFd,
    pub(crate) original_mask: SigSet,
}

impl Signals {
    /// Must come before any thread is started.
    pub(crate) fn take_over() -> nix::Result<Self> {
        let mut wanted = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGCHLD]);
        // A blocked signal is delivered even if it is ignored, which would defeat `nohup`.
        if !is_ignored(Signal::SIGHUP) {
            wanted.add(Signal::SIGHUP);
        }
        // With this blocked, writing past `ulimit -f` is an error and not the end.
        let original_mask = (wanted | Signal::SIGXFSZ).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self {
            queue: SignalFd::with_flags(&wanted, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            original_mask,
        })
    }

    /// The next signal that asks us to stop.
    fn next_request(&self) -> Option<Reason> {
        std::iter::from_fn(|| self.queue.read_signal().ok()?).find_map(|info| {
            let signal = Signal::try_from(info.ssi_signo as i32).ok().filter(|&signal| signal != Signal::SIGCHLD)?;
            Some(Reason::Signalled { signal, by_terminal: info.ssi_code == libc::SI_KERNEL })
        })
    }
}

fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as u32 - 1) & 1 != 0)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    TargetGone,
    TimeUp,
    Signalled { signal: Signal, by_terminal: bool },
}

pub(crate) struct Ending {
    signals: Signals,
    command: Option<Launched>,
    has_gone: Box<dyn FnMut() -> bool>,
    pub(crate) deadline: Option<Instant>,
}

impl Ending {
    pub(crate) fn new(
        signals: Signals,
        command: Option<Launched>,
        has_gone: Box<dyn FnMut() -> bool>,
        deadline: Option<Instant>,
    ) -> Self {
        Self { signals, command, has_gone, deadline }
    }

    /// Whether the target is not our child, so that no signal will tell of its end.
    pub(crate) fn awaits_others(&self) -> bool {
        self.command.is_none()
    }

    /// Why the recording should end now, if it should.
    pub(crate) fn reason(&mut self) -> Option<Reason> {
        let mut request = self.signals.next_request();
        // That is for the command: a JVM answers it with a dump of its threads, and runs on.
        if let (Some(quit @ Reason::Signalled { signal: Signal::SIGQUIT, .. }), true) =
            (request, self.command.is_some())
        {
            self.stop_command(quit);
            request = self.signals.next_request();
        }
        if self.status().is_some() || (self.has_gone)() {
            return Some(Reason::TargetGone);
        }
        request.or(self.deadline.filter(|&deadline| deadline <= Instant::now()).map(|_| Reason::TimeUp))
    }

    pub(crate) fn stop_command(&mut self, reason: Reason) {
        let signal = match reason {
            // A terminal signals its whole foreground group.
            Reason::TargetGone | Reason::Signalled { by_terminal: true, .. } => return,
            Reason::Signalled { signal, .. } => signal,
            Reason::TimeUp => Signal::SIGTERM,
        };
        self.command.iter_mut().for_each(|command| command.signal(signal));
    }

    /// Says so if the command has ended and left children running, as a launcher does.
    pub(crate) fn note_survivors(&self, reason: Reason) {
        let survivors = self.command.as_ref().filter(|_| reason == Reason::TargetGone).map(Launched::members);
        if let Some(pid) = survivors.unwrap_or_default().first() {
            terminal::note(format_args!("the command has ended, but its child {pid} runs on; `-p {pid}` records that"));
        }
    }

    /// The command's status, once it has stopped. Dying of the signal that `-d` sent counts as success.
    pub(crate) fn exit_status(mut self, reason: Reason) -> ExitCode {
        let Some(pid) = self.command.as_ref().map(Launched::pid) else { return ExitCode::SUCCESS };
        let deadline = Instant::now() + GRACE;
        while self.status().is_none() && Instant::now() < deadline && self.signals.next_request().is_none() {
            let _ = poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], 20u8);
        }
        let Some(status) = self.status() else {
            terminal::note(format_args!("the command has not stopped, and is still running as pid {pid}"));
            return ExitCode::SUCCESS;
        };
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
        if reason == Reason::TimeUp && code == 128 + libc::SIGTERM {
            ExitCode::SUCCESS
        } else {
            ExitCode::from(code as u8)
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.command.as_mut()?.status()
    }
}

impl AsFd for Ending {
    /// Readable when a signal has come.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.queue.as_fd()
    }
}
