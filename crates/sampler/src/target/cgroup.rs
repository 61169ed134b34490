//! Cgroups, which narrow per-CPU events to a set of processes.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::process::procfs;

const PREFIX: &str = "unspool-";

/// A child of our own cgroup, so that our limits hold in it. Dropping it moves any process back, and removes it.
#[derive(Debug)]
pub(super) struct Transient(PathBuf);

impl Transient {
    pub(super) fn holding(pid: u32) -> io::Result<Self> {
        let parent = own().ok_or(io::ErrorKind::NotFound)?;
        remove_abandoned(&parent);
        // Pids alone can collide between pid namespaces.
        let path = parent.join(format!("{PREFIX}{}-{:x}", std::process::id(), crate::perf::now()));
        fs::create_dir(&path)?;
        let cgroup = Self(path);
        fs::write(cgroup.0.join("cgroup.procs"), pid.to_string())?;
        Ok(cgroup)
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Transient {
    fn drop(&mut self) {
        // A process that is forking or exiting can keep the cgroup busy for a moment.
        for _ in 0..100 {
            let removed = below(&self.0).iter().rev().try_for_each(fs::remove_dir);
            if removed.is_ok() || !self.0.exists() {
                return;
            }
            for pid in members(&self.0) {
                let _ = fs::write(self.0.with_file_name("cgroup.procs"), pid.to_string());
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Removes the empty cgroups of profilers that were killed.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split_once('-')?.0.parse().ok());
        if owner.is_some_and(|pid| procfs::start_time(pid).is_none()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// Our cgroup in the tree that perf events go by: version 1's `perf_event` tree if that is in use, else version 2's.
fn own() -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let membership = |controller| {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then_some(Path::new(path))
        })
    };
    let (kind, path) =
        membership("perf_event").map(|path| ("cgroup", path)).or_else(|| Some(("cgroup2", membership("")?)))?;
    String::from_utf8_lossy(&fs::read("/proc/self/mountinfo").ok()?).lines().find_map(|line| {
        let (mount, source) = line.split_once(" - ")?;
        let is_tree = source.split(' ').next() == Some(kind) && (kind == "cgroup2" || source.contains("perf_event"));
        let mut fields = mount.split(' ').skip(3).filter(|_| is_tree);
        let (root, mount_point) = (fields.next()?, fields.next()?);
        Some(Path::new(mount_point).join(path.strip_prefix(root).ok()?))
    })
}

/// `cgroup` and every cgroup below it, parents first.
fn below(cgroup: &Path) -> Vec<PathBuf> {
    let mut all = vec![cgroup.to_owned()];
    let mut next = 0;
    while let Some(folder) = all.get(next) {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        all.extend(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()));
        next += 1;
    }
    all
}

/// The processes in `cgroup` and below it that our pid namespace can see.
pub(super) fn members(cgroup: &Path) -> Vec<u32> {
    let lists = below(cgroup).into_iter().filter_map(|folder| fs::read_to_string(folder.join("cgroup.procs")).ok());
    lists
        .flat_map(|list| list.lines().filter_map(|pid| pid.parse().ok()).collect::<Vec<_>>())
        .filter(|&pid| pid != 0)
        .collect()
}

pub(super) fn is_populated(cgroup: &Path) -> bool {
    match fs::read_to_string(cgroup.join("cgroup.events")) {
        Ok(events) => events.contains("populated 1"),
        Err(_) => !members(cgroup).is_empty(),
    }
}
