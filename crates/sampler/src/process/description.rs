//! What a process is, for labels and filters.

use std::fmt;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use unspool_linux::procfs;

/// What a process was when it was sampled. What could not be found out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// As the process sees it.
    pub executable: PathBuf,
    /// Its path in the cgroup v2 tree; if that is the root, in the first v1 tree where it is not.
    pub cgroup: String,
}

/// Says, by a pid and its description, whether a process is to be sampled.
#[derive(Clone)]
pub struct Filter(pub Arc<Test>);

type Test = dyn Fn(u32, &Description) -> bool + Send + Sync;

impl fmt::Debug for Filter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Filter")
    }
}

/// A process's description, and whether it is to be read again before its next use.
#[derive(Clone, Default)]
pub(super) struct Described {
    pub(super) description: Arc<Description>,
    pub(super) is_fresh: bool,
    /// It has just begun an exec, and its next mapping is its executable.
    pub(super) awaits_executable: bool,
    pub(super) is_excluded: bool,
}

impl Described {
    /// A process that is gone keeps what was known of it.
    pub(super) fn refresh(&mut self, pid: u32) {
        let (folder, before) = (procfs::folder(pid), &*self.description);
        let known = Some(before.executable.clone()).filter(|path| !path.as_os_str().is_empty());
        let read = || {
            let path = fs::read_link(folder.join("exe")).ok()?;
            Some(
                path.to_str()
                    .and_then(|path| path.strip_suffix(" (deleted)"))
                    .map_or(path.clone(), Into::into),
            )
        };
        let cgroup = fs::read(folder.join("cgroup"))
            .ok()
            .and_then(|list| cgroup_in(&String::from_utf8_lossy(&list)));
        let now = Description {
            executable: known.or_else(read).unwrap_or_default(),
            cgroup: cgroup.unwrap_or_else(|| before.cgroup.clone()),
        };
        if now != *before {
            self.description = now.into();
        }
        self.is_fresh = true;
    }

    pub(super) fn set_executable(&mut self, executable: PathBuf) {
        self.description = Description {
            executable,
            cgroup: self.description.cgroup.clone(),
        }
        .into();
    }
}

fn cgroup_in(list: &str) -> Option<String> {
    let lines = list
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let best = lines.min_by_key(|&(controllers, path)| {
        (
            path == "/",
            !controllers.is_empty(),
            controllers != "name=systemd",
        )
    });
    best.map(|(_, path)| path.trim_end_matches(" (deleted)").into())
}
