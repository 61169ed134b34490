//! Starts a command in two stages, so that the events are in place before its first instruction.
//! This module has `unsafe` code, which runs between fork and exec.
//!
//! The child sends us its pid through one pipe, and then waits to read a byte from another, the
//! gate. If the gate is closed instead, it exits.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use nix::libc;
use nix::sys::signal::SigSet;

use super::account::{Account, PreparedAccount};
use super::launched::Launched;
use super::orphans::Orphans;
use super::transient::TransientCgroup;

/// Whether we were started with `SIGPIPE` ignored, as a command then is. Rust's runtime ignores it for
/// us and restores it for each child, so this is noted before `main`.
static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = note_sigpipe;

extern "C" fn note_sigpipe() {
    // SAFETY: all zeros are an action, which the call only overwrites.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        action
    };
    IGNORED_SIGPIPE.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
}

/// A child process that waits just before its exec. If this is dropped, it exits without running
/// anything.
#[derive(Debug)]
pub struct Launch {
    program: OsString,
    pid: u32,
    gate: PipeWriter,
    /// `Command::spawn` returns only after the exec, so it has a thread of its own.
    spawning: JoinHandle<io::Result<Child>>,
    cgroup: OnceLock<TransientCgroup>,
    orphans: Option<Orphans>,
}

impl Launch {
    /// Forks a child for the command `words`, which will run with the signal mask `mask`, and as
    /// `account` if given.
    pub fn prepare(words: &[OsString], mask: SigSet, account: Option<Account>) -> io::Result<Self> {
        Self::prepare_with(words, mask, account, Vec::new())
    }

    /// The same, for a command that is to have `variables` besides its environment.
    pub fn prepare_with(
        words: &[OsString],
        mask: SigSet,
        account: Option<Account>,
        variables: Vec<(OsString, OsString)>,
    ) -> io::Result<Self> {
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments);
        if let Some(account) = &account {
            command.env_clear().envs(&account.environment);
        }
        command.envs(variables);

        let (mut pid_reader, pid_writer) = io::pipe()?;
        let (gate_reader, gate) = io::pipe()?;
        let mut child = BeforeExec {
            pid_writer,
            gate_reader,
            gate_writer: gate.as_raw_fd(),
            account: account.map(PreparedAccount::new),
            mask,
        };
        // SAFETY: `run` makes only async-signal-safe system calls, and does not allocate. It is
        // called in the forked child alone.
        unsafe { command.pre_exec(move || child.run()) };
        let spawning = std::thread::Builder::new().spawn(move || command.spawn())?;

        let mut pid = [0; 4];
        if let Err(error) = pid_reader.read_exact(&mut pid) {
            // The error of a failed fork says more than the end of the pipe does.
            join(spawning)?;
            return Err(error);
        }
        Ok(Self {
            program: program.clone(),
            pid: u32::from_ne_bytes(pid),
            gate,
            spawning,
            cgroup: OnceLock::new(),
            orphans: None,
        })
    }

    /// The child's pid.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Moves the child into a cgroup of its own unless it is there already, and opens that.
    pub fn confine(&self) -> io::Result<File> {
        if let Some(cgroup) = self.cgroup.get() {
            return File::open(cgroup.path());
        }
        let cgroup = TransientCgroup::holding(self.pid)?;
        File::open(self.cgroup.get_or_init(|| cgroup).path())
    }

    /// Keeps track of the processes that the command will leave without a parent.
    pub fn adopt_orphans(&mut self) -> crate::error::Result<Orphans> {
        Ok(self.orphans.insert(Orphans::adopt()?).clone())
    }

    /// Lets the child exec the command.
    pub fn release(mut self) -> io::Result<Launched> {
        self.gate.write_all(&[1])?;
        let child = join(self.spawning)?;
        Ok(Launched::new(child, self.cgroup.into_inner(), self.orphans))
    }
}

/// The program alone: messages end up in logs, and arguments can hold secrets.
impl fmt::Display for Launch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.program.display())
    }
}

/// What the child needs between fork and exec.
struct BeforeExec {
    pid_writer: PipeWriter,
    gate_reader: PipeReader,
    /// The parent's end of the gate, of which the fork gives the child a copy.
    gate_writer: RawFd,
    account: Option<PreparedAccount>,
    mask: SigSet,
}

impl BeforeExec {
    /// # Safety
    ///
    /// Only the forked child may call this. In the parent it would close a descriptor that
    /// [`Launch`] owns.
    unsafe fn run(&mut self) -> io::Result<()> {
        // SAFETY: nothing in the child uses its copy. While that is open, the child cannot see the
        // parent close the gate.
        unsafe { libc::close(self.gate_writer) };
        let pid = std::process::id();
        self.pid_writer.write_all(&pid.to_ne_bytes())?;
        if self.gate_reader.read_exact(&mut [0]).is_err() {
            // SAFETY: it ends the child at once, and runs nothing of the parent's.
            unsafe { libc::_exit(1) };
        }
        if let Some(account) = &self.account {
            account.take_on()?;
        }
        if IGNORED_SIGPIPE.load(Ordering::Relaxed) {
            // SAFETY: it installs no handler.
            unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        }
        self.mask.thread_set_mask()?;
        Ok(())
    }
}

fn join(spawning: JoinHandle<io::Result<Child>>) -> io::Result<Child> {
    spawning
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
