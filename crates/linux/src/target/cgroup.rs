//! Reads the cgroup tree. A cgroup narrows per-CPU events to a set of processes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Our place in the cgroup tree that perf events go by.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct OwnCgroup {
    /// Where that tree is mounted.
    pub(super) mount_point: PathBuf,
    /// The folder of our own cgroup.
    pub(super) folder: PathBuf,
}

/// perf goes by version 1's `perf_event` tree if that is in use, and else by version 2's one tree.
#[derive(Clone, Copy)]
enum Version {
    One,
    Two,
}

impl OwnCgroup {
    pub(super) fn find() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let mounts = fs::read("/proc/self/mountinfo").ok()?;
        Self::parse(&memberships, &String::from_utf8_lossy(&mounts))
    }

    fn parse(memberships: &str, mounts: &str) -> Option<Self> {
        let (version, path) = match membership(memberships, "perf_event") {
            Some(path) => (Version::One, path),
            None => (Version::Two, membership(memberships, "")?),
        };
        let mut mounts = mounts.lines();
        mounts.find_map(|mount| Self::under_mount(mount, version, path))
    }

    /// Our cgroup, which has `path` in its tree, if this line of `mountinfo` is a mount of that
    /// tree and shows it. A line is `ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS`.
    fn under_mount(line: &str, version: Version, path: &Path) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let (kind, options) = file_system.split_once(' ')?;
        let is_the_tree = match version {
            Version::One => kind == "cgroup" && options.contains("perf_event"),
            Version::Two => kind == "cgroup2",
        };
        if !is_the_tree {
            return None;
        }
        let mut fields = mount.split(' ').skip(3);
        let root = fields.next()?;
        let mount_point = Path::new(fields.next()?);
        Some(Self {
            mount_point: mount_point.to_owned(),
            folder: mount_point.join(path.strip_prefix(root).ok()?),
        })
    }
}

/// Our path in the tree that has `controller`. Each line is `ID:CONTROLLER,...:PATH`, and that of
/// version 2 names no controller.
fn membership<'a>(memberships: &'a str, controller: &str) -> Option<&'a Path> {
    for line in memberships.lines() {
        if let Some((_id, rest)) = line.split_once(':')
            && let Some((controllers, path)) = rest.split_once(':')
            && controllers.split(',').any(|name| name == controller)
        {
            return Some(Path::new(path));
        }
    }
    None
}

/// The folder of every cgroup in the tree that perf events go by, parents first.
pub fn all_cgroups() -> Vec<PathBuf> {
    OwnCgroup::find().map_or(Vec::new(), |own| subtree(&own.mount_point))
}

/// The folder of a cgroup that is given by that, or as `/proc/PID/cgroup` shows it: whole, or only its
/// path.
pub fn cgroup_folder(given: &Path) -> PathBuf {
    let is_cgroup = |folder: &Path| folder.join("cgroup.procs").is_file();
    let in_tree = || {
        let mounts = fs::read("/proc/self/mountinfo").ok()?;
        let mounts = String::from_utf8_lossy(&mounts);
        let text = given.to_str()?;
        // Its path may be one in either version's tree, and people leave out its first slash.
        let path = text.trim_start_matches('/');
        let spellings = [
            text.into(),
            format!("0:perf_event:/{path}"),
            format!("0::/{path}"),
        ];
        let found = spellings
            .into_iter()
            .filter_map(|lines| OwnCgroup::parse(&lines, &mounts));
        found
            .map(|cgroup| cgroup.folder)
            .find(|folder| is_cgroup(folder))
    };
    if is_cgroup(given) {
        return given.into();
    }
    in_tree().unwrap_or(given.into())
}

/// `cgroup` and every cgroup below it, parents first.
pub(super) fn subtree(cgroup: &Path) -> Vec<PathBuf> {
    let mut all = vec![cgroup.to_owned()];
    let mut next = 0;
    while let Some(folder) = all.get(next) {
        all.extend(children(folder));
        next += 1;
    }
    all
}

fn children(cgroup: &Path) -> Vec<PathBuf> {
    // Most cgroups have many files but none below them, which their number of links shows without
    // a listing: a folder has one for each folder in it, and two more.
    if cgroup.metadata().is_ok_and(|folder| folder.nlink() != 2)
        && let Ok(entries) = fs::read_dir(cgroup)
    {
        return entries
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| entry.path())
            .collect();
    }
    Vec::new()
}

/// The processes in `cgroup` and below it that our pid namespace can see.
pub(super) fn members(cgroup: &Path) -> Vec<u32> {
    let mut pids = Vec::new();
    for folder in subtree(cgroup) {
        let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        pids.extend(list.lines().filter_map(|pid| pid.parse::<u32>().ok()));
    }
    // A process in another namespace is listed as 0.
    pids.retain(|&pid| pid != 0);
    pids
}

/// Whether any process is in `cgroup` or below it.
pub(super) fn is_populated(cgroup: &Path) -> bool {
    match fs::read_to_string(cgroup.join("cgroup.events")) {
        Ok(events) => events.contains("populated 1"),
        // Version 1 has no such file.
        Err(_) => !members(cgroup).is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "\
        20 1 0:20 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n\
        21 1 0:21 /other /mnt rw - cgroup2 cgroup2 rw\n\
        22 1 0:21 /pod /sys/fs/cgroup/unified rw shared:4 - cgroup2 cgroup2 rw\n\
        23 1 0:22 / /sys/fs/cgroup/perf rw - cgroup cgroup rw,perf_event\n";

    fn folder_with(memberships: &str) -> Option<PathBuf> {
        OwnCgroup::parse(memberships, MOUNTS).map(|own| own.folder)
    }

    #[test]
    fn our_cgroup_is_under_the_first_mount_that_shows_it_of_the_tree_that_perf_goes_by() {
        assert_eq!(
            folder_with("2:cpu:/a\n1:perf_event:/b\n0::/pod/c\n"),
            Some("/sys/fs/cgroup/perf/b".into())
        );
        assert_eq!(
            folder_with("2:cpu:/a\n0::/pod/c:d\n"),
            Some("/sys/fs/cgroup/unified/c:d".into())
        );
        assert_eq!(folder_with("0::/elsewhere\n"), None);
    }
}
