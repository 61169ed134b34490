//! Tells when a target that we did not launch has gone.

use std::path::{Path, PathBuf};

use super::cgroup;
use super::family::KnownProcess;

/// When a cgroup counts as gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupEnd {
    /// When its folder is removed.
    Removed,
    /// Also when it has had a process, and has lost its last one.
    Emptied,
}

/// Made by [`super::Target::watch_end`].
pub struct EndWatch(Watched);

enum Watched {
    Nothing,
    Processes(Vec<KnownProcess>),
    Cgroup {
        path: PathBuf,
        end: CgroupEnd,
        was_populated: bool,
    },
}

impl EndWatch {
    pub(super) fn never() -> Self {
        Self(Watched::Nothing)
    }

    pub(super) fn of_processes(pids: &[u32]) -> Self {
        Self(Watched::Processes(KnownProcess::all_running(pids)))
    }

    pub(super) fn of_cgroup(path: &Path, end: CgroupEnd) -> Self {
        Self(Watched::Cgroup {
            path: path.to_owned(),
            end,
            was_populated: cgroup::is_populated(path),
        })
    }

    /// Looks whether the target has gone.
    pub fn has_ended(&mut self) -> bool {
        match &mut self.0 {
            Watched::Nothing => false,
            Watched::Processes(processes) => !processes.iter().any(KnownProcess::is_running),
            Watched::Cgroup {
                path,
                end,
                was_populated,
            } => {
                if cgroup::is_populated(path) {
                    *was_populated = true;
                    return false;
                }
                !path.exists() || (*end == CgroupEnd::Emptied && *was_populated)
            }
        }
    }
}
