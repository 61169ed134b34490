//! What to profile.

mod cgroup;
mod family;
mod launch;

pub use cgroup::remove_abandoned as remove_abandoned_cgroups;
pub use family::descendants;
pub use launch::{Account, Launch, Launched};

use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::perf::Scope;
use crate::procfs;

/// The tasks that a recording samples.
#[derive(Clone, Debug)]
pub enum Target<'a> {
    /// A command that is about to start, with its threads and children.
    Launch(&'a Launch),
    /// These processes, the children that they start from now on, and by
    /// [`crate::Options::takes_descendants`] those that they have.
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
        others.sort_unstable();
        others.dedup();
        Self::Pids(if others.is_empty() {
            pids.to_vec()
        } else {
            others
        })
    }

    pub fn check(&self) -> Result<()> {
        let is_ours = std::fs::read_link("/proc/self")
            .is_ok_and(|pid| pid == Path::new(&std::process::id().to_string()));
        if !is_ours {
            return Err(
                "/proc is not that of our pid namespace; mount it, as `unshare --mount-proc` does",
            )
            .cannot("sample");
        }
        match self {
            Self::Pids(pids) => pids.iter().try_for_each(|&pid| {
                match (procfs::start_time(pid), procfs::status(pid, "Tgid")) {
                    _ if family::profiler().contains(&pid) => Err("that is unspool itself".into()),
                    (Some(_), Some(process)) if process == pid.to_string() => Ok(()),
                    (Some(_), Some(process)) => {
                        Err(format!("that is a thread; its process is {process}"))
                    }
                    _ => Err("no such process is running; see `ps`".into()),
                }
                .cannot(format_args!("sample pid {pid}"))
            }),
            Self::Cgroup(path) if !path.join("cgroup.procs").is_file() => {
                Err("no such cgroup; give its folder, which is usually under /sys/fs/cgroup")
                    .cannot(format_args!("sample {self}"))
            }
            _ => Ok(()),
        }
    }

    /// Whether events in `scope` see other tasks too, so that the target's must be picked out.
    pub fn is_part_of(&self, scope: &Scope) -> bool {
        matches!(
            (self, scope),
            (Self::Launch(_) | Self::Pids(_), Scope::Machine)
        )
    }

    /// The processes that are in a cgroup or on the machine now.
    pub fn members(&self) -> Vec<u32> {
        match self {
            Self::Launch(_) | Self::Pids(_) => Vec::new(),
            Self::Cgroup(path) => cgroup::members(path),
            Self::Machine => procfs::pids(),
        }
    }

    /// A test of whether the target has gone: its processes have exited, or its cgroup has been
    /// removed or, with `when_emptied`, has lost its last process. A launched command is waited for
    /// through [`Launched`].
    pub fn end_test(&self, when_emptied: bool) -> Box<dyn FnMut() -> bool> {
        match self {
            Self::Pids(pids) => {
                let started: Vec<_> = pids
                    .iter()
                    .filter_map(|&pid| Some((pid, procfs::start_time(pid)?)))
                    .collect();
                Box::new(move || {
                    started
                        .iter()
                        .all(|&(pid, time)| procfs::start_time(pid) != Some(time))
                })
            }
            Self::Cgroup(path) => {
                let (path, mut was_populated) = (path.clone(), cgroup::is_populated(path));
                Box::new(move || {
                    let is_populated = cgroup::is_populated(&path);
                    was_populated |= is_populated;
                    !path.exists() || when_emptied && was_populated && !is_populated
                })
            }
            Self::Launch(_) | Self::Machine => Box::new(|| false),
        }
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Launch(launch) => launch.fmt(out),
            Self::Pids(pids) => write!(
                out,
                "pid {}",
                pids.iter()
                    .map(u32::to_string)
                    .collect::<Vec<_>>()
                    .join(",")
            ),
            Self::Cgroup(path) => write!(out, "cgroup {}", path.display()),
            Self::Machine => write!(out, "the whole machine"),
        }
    }
}
