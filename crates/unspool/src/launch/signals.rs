//! Takes over every signal that would end this process, so that it ends in good order instead.

use std::os::fd::{AsFd, BorrowedFd};

use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use unspool_linux::procfs;

/// These do not end a process, and keep their usual effect.
const HARMLESS: [Signal; 6] = [
    Signal::SIGTSTP,
    Signal::SIGTTIN,
    Signal::SIGTTOU,
    Signal::SIGCONT,
    Signal::SIGWINCH,
    Signal::SIGURG,
];

/// A signal that asks us to stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Request {
    /// Real-time signals have no [`Signal`].
    pub(crate) number: i32,
    /// It comes from a key, so the terminal has sent it to our whole process group.
    pub(crate) by_terminal: bool,
}

impl Request {
    /// What a child of ours is to get. The signals that do not mean "stop" become SIGTERM, since a
    /// program can take them to mean anything: SIGUSR1 has nginx open its logs again, and Node
    /// start a debugger.
    pub(crate) fn for_child(self) -> Signal {
        match Signal::try_from(self.number) {
            Ok(signal @ (Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT)) => signal,
            _ => Signal::SIGTERM,
        }
    }
}

/// The signals that ask us to stop, and `SIGCHLD`, as a descriptor that can be waited on.
pub(crate) struct Signals {
    queue: SignalFd,
    /// Bit `n - 1` is set if we were started with signal `n` ignored, as by `nohup`. The queue gets
    /// it all the same.
    ignored: u64,
    /// The signals that were blocked when we started, which a command is to start with too.
    pub(crate) original_mask: SigSet,
}

impl Signals {
    /// Must come before any thread is started. A fault of our own still kills us: the kernel
    /// unblocks its signal.
    pub(crate) fn take_over() -> nix::Result<Self> {
        let mut wanted = SigSet::all();
        for signal in HARMLESS {
            wanted.remove(signal);
        }
        // That these are ignored does not show that the user wants it. A script's shell ignores
        // SIGINT and SIGQUIT in all its background jobs, and Rust's runtime ignores SIGPIPE.
        let heeded_anyway =
            bit(libc::SIGINT) | bit(libc::SIGQUIT) | bit(libc::SIGPIPE) | bit(libc::SIGTERM);
        Ok(Self {
            ignored: procfs::ignored_signals() & !heeded_anyway,
            original_mask: wanted.thread_swap_mask(SigmaskHow::SIG_BLOCK)?,
            queue: SignalFd::with_flags(&wanted, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
        })
    }

    pub(crate) fn next_request(&self) -> Option<Request> {
        while let Ok(Some(info)) = self.queue.read_signal() {
            let number = info.ssi_signo as i32;
            // A write to a closed pipe or past `ulimit -f` raises a signal in our own name. The
            // write fails too, and is dealt with there.
            let is_failed_write = matches!(number, libc::SIGPIPE | libc::SIGXFSZ)
                && info.ssi_pid == std::process::id();
            if number == libc::SIGCHLD || is_failed_write || self.ignored & bit(number) != 0 {
                continue;
            }
            let by_terminal =
                info.ssi_code == libc::SI_KERNEL && matches!(number, libc::SIGINT | libc::SIGQUIT);
            return Some(Request {
                number,
                by_terminal,
            });
        }
        None
    }

    /// Sleeps until there is a signal to read, or for at most this long.
    pub(crate) fn wait(&self, milliseconds: u16) {
        let _ = poll(
            &mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)],
            milliseconds,
        );
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

fn bit(number: i32) -> u64 {
    1 << (number - 1)
}
