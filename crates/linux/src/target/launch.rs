//! Starts a command in two stages, so that the events are in place before its first instruction.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;
use std::thread::JoinHandle;

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Pid, getpgid, getpgrp, setgid, setgroups, setuid};

use super::cgroup::{self, Transient};
use super::descendants;
use crate::procfs;

/// A user to run a command as.
#[derive(Clone, Debug)]
pub struct Account {
    /// The user's id.
    pub uid: u32,
    /// The id of their own group.
    pub gid: u32,
    /// Those of their other groups.
    pub groups: Vec<u32>,
    /// The command's whole environment. It is looked up on this `PATH`.
    pub environment: BTreeMap<OsString, OsString>,
    /// The soft and the hard limit of each resource, by its number. Any others stay ours.
    pub limits: Vec<[u64; 2]>,
    /// The mask of permissions for new files, if it is known.
    pub umask: Option<u32>,
}

/// A child process that waits just before its exec. If this is dropped, it exits without running
/// anything.
#[derive(Debug)]
pub struct Launch {
    program: OsString,
    pid: u32,
    gate: PipeWriter,
    spawning: JoinHandle<io::Result<Child>>,
    cgroup: OnceLock<Transient>,
}

impl Launch {
    /// Forks a child for the command `words`, which will run with the signal mask `mask`, and as
    /// `account` if given.
    pub fn prepare(words: &[OsString], mask: SigSet, account: Option<Account>) -> io::Result<Self> {
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let ((mut pid_reader, mut pid_writer), (mut gate_reader, gate)) =
            (io::pipe()?, io::pipe()?);
        let our_end = gate.as_raw_fd();
        let mut command = Command::new(program);
        if let Some(account) = &account {
            command.env_clear().envs(&account.environment);
        }
        let groups = Vec::from_iter(
            account
                .iter()
                .flat_map(|account| &account.groups)
                .copied()
                .map(Gid::from_raw),
        );
        let wait_at_gate = move || {
            // SAFETY: this closes the child's copy, which it never uses; else it would not see us
            // close ours.
            unsafe { libc::close(our_end) };
            pid_writer.write_all(&std::process::id().to_ne_bytes())?;
            if gate_reader.read_exact(&mut [0]).is_err() {
                // SAFETY: it ends the child at once, and runs nothing of the parent's.
                unsafe { libc::_exit(1) };
            }
            if let Some(account) = &account {
                for (resource, &[soft, hard]) in (0..).zip(&account.limits) {
                    set_limit(resource, soft, hard);
                }
                if let Some(mask) = account.umask {
                    umask(Mode::from_bits_truncate(mask));
                }
                setgroups(&groups)?;
                setgid(account.gid.into())?;
                setuid(account.uid.into())?;
            }
            Ok(mask.thread_set_mask()?)
        };
        // SAFETY: the closure makes only async-signal-safe system calls, and does not allocate.
        unsafe { command.args(arguments).pre_exec(wait_at_gate) };
        // `spawn` returns only after the exec.
        let spawning = std::thread::Builder::new().spawn(move || command.spawn())?;
        let mut pid = [0; 4];
        if let Err(error) = pid_reader.read_exact(&mut pid) {
            return Err(joined(spawning).err().unwrap_or(error));
        }
        Ok(Self {
            program: program.clone(),
            pid: u32::from_ne_bytes(pid),
            gate,
            spawning,
            cgroup: OnceLock::new(),
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Moves the child into a cgroup of its own, and opens that.
    pub fn confine(&self) -> io::Result<File> {
        if let Some(cgroup) = self.cgroup.get() {
            return File::open(cgroup.path());
        }
        let cgroup = Transient::holding(self.pid)?;
        File::open(self.cgroup.get_or_init(|| cgroup).path())
    }

    /// Lets the child exec the command.
    pub fn release(mut self) -> io::Result<Launched> {
        self.gate.write_all(&[1])?;
        Ok(Launched {
            child: joined(self.spawning)?,
            cgroup: self.cgroup.into_inner(),
            seen: Vec::new(),
        })
    }
}

/// In a container even root may be unable to raise a hard limit. The soft one then goes as far as
/// it can.
fn set_limit(resource: u32, soft: u64, hard: u64) {
    let mut ours = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: each call reads or writes one whole structure.
    unsafe {
        let is_refused = libc::setrlimit(
            resource,
            &libc::rlimit {
                rlim_cur: soft,
                rlim_max: hard,
            },
        ) != 0;
        if is_refused && libc::getrlimit(resource, &mut ours) == 0 {
            libc::setrlimit(
                resource,
                &libc::rlimit {
                    rlim_cur: soft.min(ours.rlim_max),
                    ..ours
                },
            );
        }
    }
}

fn joined(spawning: JoinHandle<io::Result<Child>>) -> io::Result<Child> {
    spawning
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The program alone: messages end up in logs, and arguments can hold secrets.
impl fmt::Display for Launch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.program.display())
    }
}

/// A running command. Dropping this leaves it running, in our own cgroup.
#[derive(Debug)]
pub struct Launched {
    child: Child,
    cgroup: Option<Transient>,
    /// Without a cgroup: its processes when we last looked, with their start times. They may be
    /// orphans by now.
    seen: Vec<(u32, u64)>,
}

impl Launched {
    /// The command's pid.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its exit status, once it has exited.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Takes note of processes that it has started. Without a cgroup, nothing else leads to one
    /// whose parent has exited.
    pub fn remember(&mut self, pids: &[u32]) {
        self.seen = pids
            .iter()
            .filter_map(|&pid| Some((pid, procfs::start_time(pid)?)))
            .collect();
    }

    /// The command and all that it has started, as far as they still run.
    pub fn members(&mut self) -> Vec<u32> {
        let mut pids = match &self.cgroup {
            Some(cgroup) => cgroup::members(cgroup.path()),
            None => {
                self.seen
                    .retain(|&(pid, started)| procfs::start_time(pid) == Some(started));
                self.seen.iter().map(|&(pid, _)| pid).collect()
            }
        };
        if self.status().is_none() && !pids.contains(&self.pid()) {
            pids.insert(0, self.pid());
        }
        if self.cgroup.is_none() && !pids.is_empty() {
            pids.extend(descendants(&pids));
            self.remember(&pids);
        }
        pids
    }

    /// Sends `signal` to all its [members](Self::members).
    pub fn signal(&mut self, signal: Signal) {
        for pid in self.members() {
            let _ = kill(Pid::from_raw(pid as i32), signal);
        }
    }

    /// Sends `signal` to the members outside our process group, which a terminal's signal has not
    /// reached.
    pub fn signal_other_groups(&mut self, signal: Signal) {
        for pid in self.members() {
            let pid = Pid::from_raw(pid as i32);
            if getpgid(Some(pid)) != Ok(getpgrp()) {
                let _ = kill(pid, signal);
            }
        }
    }
}
