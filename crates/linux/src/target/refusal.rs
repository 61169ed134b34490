//! Turns the kernel's refusal of perf events into a cause and a remedy for the user.

use std::io;

use nix::libc;

use super::choice::Target;
use crate::perf::Ring;
use crate::{privilege, procfs};

/// The highest `kernel.perf_event_paranoid` at which anyone may sample their own processes.
const LEVEL_FOR_OWN_PROCESSES: i64 = 2;
/// The highest at which anyone may sample a cgroup or the whole machine.
const LEVEL_FOR_ALL_PROCESSES: i64 = 0;

/// Why events could not be opened for `target`, and what to do about it.
pub fn explain_refusal(error: &io::Error, target: &Target<'_>) -> String {
    let needed_level = match target {
        Target::Launch(_) | Target::Pids(_) => LEVEL_FOR_OWN_PROCESSES,
        Target::Cgroup(_) | Target::Machine => LEVEL_FOR_ALL_PROCESSES,
    };
    explain(error, target, needed_level)
}

/// The same for events on our own process.
pub fn explain_refusal_for_ourselves(error: &io::Error) -> String {
    explain(error, &Target::Machine, LEVEL_FOR_OWN_PROCESSES)
}

fn explain(error: &io::Error, target: &Target<'_>, needed_level: i64) -> String {
    const NO_PERF: &str = "this kernel has no perf events";
    // This comes first, since with no descriptor left the sysctl cannot be read.
    if error.raw_os_error() == Some(libc::EMFILE) {
        return "each thread needs two descriptors per CPU; raise `ulimit -n`, or run with sudo"
            .into();
    }
    let Some(level) = procfs::sysctl("perf_event_paranoid") else {
        return NO_PERF.into();
    };
    if Ring::is_too_large(error) {
        return "too little memory may be locked; raise `ulimit -l` or kernel.perf_event_mlock_kb"
            .into();
    }
    match (error.raw_os_error(), target) {
        (Some(libc::ENOSYS), _) => NO_PERF.into(),
        (Some(libc::EPERM), _) => format!(
            "perf_event_open is not permitted here; in a container, add {} and allow it in seccomp",
            privilege::sampling_capabilities()
        ),
        (Some(libc::EACCES), Target::Pids(_)) if level <= LEVEL_FOR_OWN_PROCESSES => {
            "it belongs to another user or is protected; run with sudo".into()
        }
        (Some(libc::EACCES), _) if level > needed_level => {
            let remedy = privilege::remedy(needed_level);
            format!("perf_event_paranoid is {level}; {remedy}")
        }
        (Some(libc::EACCES), _) => "a security module or the kernel's lockdown forbids it".into(),
        // A version 2 tree gives its cgroups the implicit perf_event controller only once some
        // controller is enabled.
        (Some(libc::ENOENT), Target::Cgroup(path)) if path.join("cgroup.controllers").exists() => {
            "perf cannot watch it; write +pids to the tree's cgroup.subtree_control, or use v1's \
             perf_event tree if that is mounted"
                .into()
        }
        (Some(libc::EBADF | libc::ENOENT), Target::Cgroup(_)) => {
            "it is not a cgroup that perf can watch; give a folder of the cgroup v2 tree, or of \
             v1's perf_event tree"
                .into()
        }
        _ => error.to_string(),
    }
}
