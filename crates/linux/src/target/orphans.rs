//! Keeps track of a command's orphans while no recording sees it fork.
//!
//! A process whose parent has exited goes to init, and nothing then shows whose descendant it was. As a
//! subreaper we get it instead, which needs no privilege.
#![allow(unsafe_code)]

use nix::libc;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::family::{children, descendants};
use crate::error::{Context, Result};

/// The processes that this one has adopted.
#[derive(Clone, Debug)]
pub struct Orphans {
    /// The children that we had already: the command, and any that a shell had started before it became us.
    not_adopted: Vec<u32>,
}

impl Orphans {
    /// From now on, a descendant whose parent exits becomes our child.
    pub(super) fn adopt() -> Result<Self> {
        set_child_subreaper(true).cannot("adopt the command's orphans")?;
        Ok(Self {
            not_adopted: children(std::process::id()),
        })
    }

    /// Those that run now, and their descendants.
    pub fn running(&self) -> Vec<u32> {
        let mut pids = children(std::process::id());
        pids.retain(|pid| !self.not_adopted.contains(pid));
        pids.extend(descendants(&pids));
        pids
    }

    /// Reaps those that have exited, as init would: to `kill -0`, a zombie is still running. The status of
    /// `command` is left for its own wait.
    pub(super) fn reap(&self, command: u32) {
        while let Some(pid) = exited_child()
            && pid as u32 != command
        {
            let _ = waitpid(Pid::from_raw(pid), None);
        }
    }
}

/// A child that has exited, which stays to be reaped. nix's `waitid` has no pid for one that a real-time signal
/// has killed.
fn exited_child() -> Option<i32> {
    let only_look = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: all zeros are a `siginfo_t` with the pid 0, which the call leaves or overwrites with a child's.
    let pid = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, only_look);
        info.si_pid()
    };
    (pid != 0).then_some(pid)
}
