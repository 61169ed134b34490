//! A command that we have started: its exit status, its descendants, and signals to them all.

use std::process::{Child, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::cgroup;
use super::family::{KnownProcess, descendants};
use super::orphans::Orphans;
use super::transient::TransientCgroup;

/// A running command. Dropping this leaves it running, in our own cgroup.
#[derive(Debug)]
pub struct Launched {
    child: Child,
    cgroup: Option<TransientCgroup>,
    /// Without a cgroup: its processes when we last looked. They may be orphans by now.
    seen: Vec<KnownProcess>,
    orphans: Option<Orphans>,
}

impl Launched {
    pub(super) fn new(
        child: Child,
        cgroup: Option<TransientCgroup>,
        orphans: Option<Orphans>,
    ) -> Self {
        Self {
            child,
            cgroup,
            seen: Vec::new(),
            orphans,
        }
    }

    /// The command's pid.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its exit status, once it has exited.
    pub fn status(&mut self) -> Option<ExitStatus> {
        if let Some(orphans) = &self.orphans {
            orphans.reap(self.pid());
        }
        self.child.try_wait().ok().flatten()
    }

    /// Takes note of processes that it has started. Without a cgroup, nothing else leads to one
    /// whose parent has exited.
    pub fn remember(&mut self, pids: &[u32]) {
        self.seen = KnownProcess::all_running(pids);
    }

    /// The command and all that it has started, as far as they still run.
    pub fn members(&mut self) -> Vec<u32> {
        let mut pids = match &self.cgroup {
            Some(cgroup) => cgroup::members(cgroup.path()),
            None => {
                self.seen.retain(KnownProcess::is_running);
                self.seen.iter().map(|process| process.pid).collect()
            }
        };
        if self.status().is_none() && !pids.contains(&self.pid()) {
            pids.insert(0, self.pid());
        }
        for pid in self.orphans.iter().flat_map(Orphans::running) {
            if !pids.contains(&pid) {
                pids.push(pid);
            }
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
