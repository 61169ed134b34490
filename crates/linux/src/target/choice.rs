//! The user's choice of tasks to sample, and the checks on it.

use std::fmt;
use std::path::{Path, PathBuf};

use super::end::{CgroupEnd, EndWatch};
use super::launch::Launch;
use super::{cgroup, family};
use crate::error::{Context, Result};
use crate::perf::Scope;
use crate::procfs;

/// The tasks that a recording samples.
#[derive(Clone, Debug)]
pub enum Target<'a> {
    /// A command that is about to start, with its threads and children.
    Launch(&'a Launch),
    /// These processes, and the children that they start from now on. A recording may also take
    /// the descendants that they have already.
    Pids(Vec<u32>),
    /// The tasks in this cgroup's folder and below it.
    Cgroup(PathBuf),
    /// Every task.
    Machine,
}

impl Target<'_> {
    /// The processes `pids`. A shell becomes its last command, so
    /// `sh -c './app & unspool record -p $$'` names the profiler itself. What is meant is the jobs
    /// that the shell had started, which are taken instead.
    pub fn of_pids(pids: &[u32]) -> Self {
        let profiler = family::profiler();
        let mut others = Vec::new();
        for &pid in pids {
            if profiler.contains(&pid) {
                others.extend(family::children(pid));
            } else {
                others.push(pid);
            }
        }
        if others.is_empty() {
            // `check` will say what is wrong with them.
            return Self::Pids(pids.to_vec());
        }
        others.sort_unstable();
        others.dedup();
        Self::Pids(others)
    }

    /// The same tasks, after a command has been released.
    pub fn once_running(&self) -> Target<'static> {
        match self {
            Self::Launch(launch) => Target::Pids(vec![launch.pid()]),
            Self::Pids(pids) => Target::Pids(pids.clone()),
            Self::Cgroup(path) => Target::Cgroup(path.clone()),
            Self::Machine => Target::Machine,
        }
    }

    /// Refuses a target that does not exist, or that we could not follow in `/proc`.
    pub fn check(&self) -> Result<()> {
        let own_pid = std::process::id().to_string();
        if !std::fs::read_link("/proc/self").is_ok_and(|pid| pid == Path::new(&own_pid)) {
            let cause =
                "/proc is not that of our pid namespace; mount it, as `unshare --mount-proc` does";
            return Err(cause).cannot("sample");
        }
        match self {
            Self::Pids(pids) => {
                for &pid in pids {
                    check_pid(pid).cannot(format_args!("sample pid {pid}"))?;
                }
                Ok(())
            }
            Self::Cgroup(path) if !path.join("cgroup.procs").is_file() => {
                Err("no such cgroup; give its folder, which is usually under /sys/fs/cgroup, or what /proc/PID/cgroup shows")
                    .cannot(format_args!("sample {self}"))
            }
            _ => Ok(()),
        }
    }

    /// Whether events in `scope` see other tasks too, so that the target's must be picked out.
    pub fn is_part_of(&self, scope: &Scope) -> bool {
        matches!(self, Self::Launch(_) | Self::Pids(_)) && matches!(scope, Scope::Machine)
    }

    /// The processes that are in the cgroup or on the machine now. Other targets give none.
    pub fn members(&self) -> Vec<u32> {
        match self {
            Self::Launch(_) | Self::Pids(_) => Vec::new(),
            Self::Cgroup(path) => cgroup::members(path),
            Self::Machine => procfs::pids(),
        }
    }

    /// Whether it is a cgroup with no process in it.
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Cgroup(path) if !cgroup::is_populated(path))
    }

    /// Starts to watch for the target's end: that of its processes, or of its cgroup. A launched
    /// command is waited for through [`super::Launched`] instead.
    pub fn watch_end(&self, cgroup_end: CgroupEnd) -> EndWatch {
        match self {
            Self::Pids(pids) => EndWatch::of_processes(pids),
            Self::Cgroup(path) => EndWatch::of_cgroup(path, cgroup_end),
            Self::Launch(_) | Self::Machine => EndWatch::never(),
        }
    }
}

/// The error is why the process cannot be sampled.
fn check_pid(pid: u32) -> Result<(), String> {
    if family::profiler().contains(&pid) {
        return Err("that is unspool itself".into());
    }
    let is_running = procfs::start_time(pid).is_some();
    match procfs::status(pid, "Tgid") {
        Some(process) if is_running && process == pid.to_string() => Ok(()),
        Some(process) if is_running => Err(format!("that is a thread; its process is {process}")),
        _ => Err("no such process is running; see `ps`".into()),
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Launch(launch) => launch.fmt(out),
            Self::Pids(pids) => {
                let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
                write!(out, "pid {}", pids.join(","))
            }
            Self::Cgroup(path) => write!(out, "cgroup {}", path.display()),
            Self::Machine => write!(out, "the whole machine"),
        }
    }
}
