//! The cgroup that we make for a launched command, and the removal of those that a killed run has
//! left behind.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::cgroup::{OwnCgroup, members, subtree};
use crate::{perf, procfs};

/// A process that is forking or exiting can keep a cgroup busy for a moment.
const REMOVAL_ATTEMPTS: usize = 100;
const PAUSE_AFTER_ATTEMPT: Duration = Duration::from_millis(2);

/// A child of our own cgroup, so that our limits hold in it. Dropping it moves any process back,
/// and removes it.
#[derive(Debug)]
pub(super) struct TransientCgroup {
    path: PathBuf,
    /// A lock on the folder shows other runs that this one is alive. Unlike a pid, it means the
    /// same in every namespace.
    _lock: File,
}

impl TransientCgroup {
    /// Makes one, and moves process `pid` into it.
    pub(super) fn holding(pid: u32) -> io::Result<Self> {
        let own = OwnCgroup::find().ok_or(io::ErrorKind::NotFound)?;
        let origin = Origin {
            pid: std::process::id(),
            time: perf::now(),
        };
        let path = own.folder.join(origin.folder_name());
        fs::create_dir(&path)?;
        let cgroup = match lock(&path) {
            Ok(lock) => Self { path, _lock: lock },
            Err(error) => {
                let _ = fs::remove_dir(&path);
                return Err(error);
            }
        };
        fs::write(cgroup.path.join("cgroup.procs"), pid.to_string())?;
        Ok(cgroup)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TransientCgroup {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Which run made a cgroup, and when. Both are in its name, since pids alone can collide between
/// pid namespaces.
struct Origin {
    pid: u32,
    time: u64,
}

impl Origin {
    const PREFIX: &str = "unspool-";

    fn folder_name(&self) -> String {
        format!("{}{}-{:x}", Self::PREFIX, self.pid, self.time)
    }

    /// `None` unless unspool has made the cgroup.
    fn of(cgroup: &Path) -> Option<Self> {
        let name = cgroup.file_name()?.to_str()?;
        let (pid, time) = name.strip_prefix(Self::PREFIX)?.split_once('-')?;
        Some(Self {
            pid: pid.parse().ok()?,
            time: u64::from_str_radix(time, 16).ok()?,
        })
    }

    /// A process that is younger than the cgroup has only been given the same pid.
    fn is_running(&self) -> bool {
        let cgroup_age = Duration::from_nanos(perf::now().saturating_sub(self.time));
        procfs::age(self.pid).is_some_and(|age| age >= cgroup_age)
    }
}

/// Removes the cgroups of runs that were killed. They can be anywhere in the tree, since each login
/// has a cgroup of its own.
pub fn remove_abandoned_cgroups() {
    let Some(own) = OwnCgroup::find() else {
        return;
    };
    for cgroup in subtree(&own.mount_point) {
        // The lock alone does not tell: a run has none in the moment after it has made its cgroup,
        // and version 0.1 takes none.
        if let Some(origin) = Origin::of(&cgroup)
            && !origin.is_running()
            && let Ok(_lock) = lock(&cgroup)
        {
            remove(&cgroup);
        }
    }
}

fn lock(cgroup: &Path) -> io::Result<File> {
    let folder = File::open(cgroup)?;
    folder.try_lock()?;
    Ok(folder)
}

/// Moves the processes of a cgroup that we have locked to its parent, and removes it with those
/// below it.
fn remove(cgroup: &Path) {
    // The command may have been another unspool, which still records. A later run removes both.
    for inner in subtree(cgroup).iter().skip(1) {
        if Origin::of(inner).is_some() && lock(inner).is_err() {
            return;
        }
    }
    let parents_list = cgroup.with_file_name("cgroup.procs");
    for _ in 0..REMOVAL_ATTEMPTS {
        match remove_folders(cgroup) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
            _ => return,
        }
        for pid in members(cgroup) {
            let _ = fs::write(&parents_list, pid.to_string());
        }
        std::thread::sleep(PAUSE_AFTER_ATTEMPT);
    }
}

fn remove_folders(cgroup: &Path) -> io::Result<()> {
    for folder in subtree(cgroup).iter().rev() {
        fs::remove_dir(folder)?;
    }
    Ok(())
}
