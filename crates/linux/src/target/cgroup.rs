//! Cgroups, which narrow per-CPU events to a set of processes.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::procfs;

const PREFIX: &str = "unspool-";

/// A child of our own cgroup, so that our limits hold in it. Dropping it moves any process back,
/// and removes it.
#[derive(Debug)]
pub(super) struct Transient {
    path: PathBuf,
    /// A lock on the folder shows other runs that this one is alive. Unlike a pid, it means the
    /// same in every namespace.
    _lock: File,
}

impl Transient {
    pub(super) fn holding(pid: u32) -> io::Result<Self> {
        let (_, parent) = tree_and_own().ok_or(io::ErrorKind::NotFound)?;
        // Pids alone can collide between pid namespaces.
        let path = parent.join(format!(
            "{PREFIX}{}-{:x}",
            std::process::id(),
            crate::perf::now()
        ));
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

impl Drop for Transient {
    fn drop(&mut self) {
        remove(&self.path);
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
    if below(cgroup)
        .iter()
        .skip(1)
        .any(|inner| origin(inner).is_some() && lock(inner).is_err())
    {
        return;
    }
    // A process that is forking or exiting can keep the cgroup busy for a moment.
    for _ in 0..100 {
        let removed = below(cgroup).iter().rev().try_for_each(fs::remove_dir);
        if !removed.is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
            return;
        }
        for pid in members(cgroup) {
            let _ = fs::write(cgroup.with_file_name("cgroup.procs"), pid.to_string());
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Removes the cgroups of runs that were killed. They can be anywhere in the tree: each login has a
/// cgroup of its own.
pub fn remove_abandoned() {
    let Some((tree, _)) = tree_and_own() else {
        return;
    };
    for cgroup in below(&tree) {
        let Some((pid, made_at)) = origin(&cgroup) else {
            continue;
        };
        // A run has no lock in the moment after it has made its cgroup, and version 0.1 takes none.
        // A process that is younger than the cgroup has only been given the same pid.
        let cgroup_age = Duration::from_nanos(crate::perf::now().saturating_sub(made_at));
        if procfs::age(pid).is_some_and(|age| age >= cgroup_age) {
            continue;
        }
        if let Ok(_lock) = lock(&cgroup) {
            remove(&cgroup);
        }
    }
}

/// The pid and the time in the name of a cgroup that unspool has made.
fn origin(cgroup: &Path) -> Option<(u32, u64)> {
    let (pid, time) = cgroup
        .file_name()?
        .to_str()?
        .strip_prefix(PREFIX)?
        .split_once('-')?;
    Some((pid.parse().ok()?, u64::from_str_radix(time, 16).ok()?))
}

/// The tree that perf events go by, and our cgroup in it: version 1's `perf_event` tree if that is
/// in use, else version 2's.
fn tree_and_own() -> Option<(PathBuf, PathBuf)> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let membership = |controller| {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers
                .split(',')
                .any(|name| name == controller)
                .then_some(Path::new(path))
        })
    };
    let (kind, path) = membership("perf_event")
        .map(|path| ("cgroup", path))
        .or_else(|| Some(("cgroup2", membership("")?)))?;
    String::from_utf8_lossy(&fs::read("/proc/self/mountinfo").ok()?)
        .lines()
        .find_map(|line| {
            let (mount, source) = line.split_once(" - ")?;
            let is_tree = source.split(' ').next() == Some(kind)
                && (kind == "cgroup2" || source.contains("perf_event"));
            let mut fields = mount.split(' ').skip(3).filter(|_| is_tree);
            let (root, mount_point) = (fields.next()?, fields.next()?);
            Some((
                mount_point.into(),
                Path::new(mount_point).join(path.strip_prefix(root).ok()?),
            ))
        })
}

/// `cgroup` and every cgroup below it, parents first.
fn below(cgroup: &Path) -> Vec<PathBuf> {
    let mut all = vec![cgroup.to_owned()];
    let mut next = 0;
    while let Some(folder) = all.get(next) {
        // A folder has a link for each folder in it, and two more. Most cgroups have none below
        // them, but many files.
        if folder.metadata().is_ok_and(|found| found.nlink() != 2) {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            all.extend(folders.map(|entry| entry.path()));
        }
        next += 1;
    }
    all
}

/// The processes in `cgroup` and below it that our pid namespace can see.
pub(super) fn members(cgroup: &Path) -> Vec<u32> {
    let lists = below(cgroup)
        .into_iter()
        .filter_map(|folder| fs::read_to_string(folder.join("cgroup.procs")).ok());
    lists
        .flat_map(|list| {
            list.lines()
                .filter_map(|pid| pid.parse().ok())
                .collect::<Vec<_>>()
        })
        .filter(|&pid| pid != 0)
        .collect()
}

pub(super) fn is_populated(cgroup: &Path) -> bool {
    match fs::read_to_string(cgroup.join("cgroup.events")) {
        Ok(events) => events.contains("populated 1"),
        Err(_) => !members(cgroup).is_empty(),
    }
}
