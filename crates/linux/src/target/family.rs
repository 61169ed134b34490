//! Which processes descend from which.

use rustc_hash::FxHashMap;

use crate::procfs;

/// A process that was seen running. Its start time tells it from a later one with its pid.
#[derive(Debug)]
pub(super) struct KnownProcess {
    pub(super) pid: u32,
    start_time: u64,
}

impl KnownProcess {
    /// Those of `pids` that run now.
    pub(super) fn all_running(pids: &[u32]) -> Vec<Self> {
        let mut running = Vec::new();
        for &pid in pids {
            if let Some(start_time) = procfs::start_time(pid) {
                running.push(Self { pid, start_time });
            }
        }
        running
    }

    pub(super) fn is_running(&self) -> bool {
        procfs::start_time(self.pid) == Some(self.start_time)
    }
}

/// The running descendants of `ancestors`, parents before their children. The profiler is never
/// among them.
pub fn descendants(ancestors: &[u32]) -> Vec<u32> {
    let mut children = children_by_parent();
    let mut family = ancestors.to_vec();
    let mut next = 0;
    while let Some(pid) = family.get(next) {
        family.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    let profiler = profiler();
    family.retain(|pid| !ancestors.contains(pid) && !profiler.contains(pid));
    family
}

/// The running children of `parent`, other than the profiler.
pub(super) fn children(parent: u32) -> Vec<u32> {
    let mut children = children_by_parent().remove(&parent).unwrap_or_default();
    let profiler = profiler();
    children.retain(|pid| !profiler.contains(pid));
    children
}

/// This reads every process's parent, because `/proc/PID/task/TID/children` is an option of the
/// kernel's build, and can skip a child when another exits.
fn children_by_parent() -> FxHashMap<u32, Vec<u32>> {
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    for pid in procfs::pids() {
        if let Some(parent) = procfs::parent(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}

/// This process, and those above it that only wait for it: sudo's, and the one that ran sudo for
/// `--sudo`.
pub(super) fn profiler() -> Vec<u32> {
    let mut pid = std::process::id();
    let own_name = procfs::thread_name(pid);
    let mut chain = vec![pid];
    while let Some(parent) = procfs::parent(pid) {
        let name = procfs::thread_name(parent);
        if name != own_name && name.as_deref() != Some("sudo") {
            break;
        }
        chain.push(parent);
        pid = parent;
    }
    chain
}
