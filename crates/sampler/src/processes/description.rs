//! What a process is, for labels and filters.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unspool_linux::procfs;

/// What the kernel adds to the path of something that no longer exists.
const DELETED: &str = " (deleted)";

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

/// A process's description, and how far it can be trusted.
#[derive(Clone, Default)]
pub(super) struct Described {
    pub(super) description: Arc<Description>,
    /// It need not be read again before its next use.
    pub(super) is_fresh: bool,
    /// The process has just begun an exec, and its next mapping is its executable.
    pub(super) awaits_executable: bool,
    /// Records have been lost, among which there may have been an exec.
    doubts_executable: bool,
    /// The filter has rejected it.
    pub(super) is_excluded: bool,
}

impl Described {
    /// That of a child or a new program, which is known to be this until it has been read.
    pub(super) fn inherited(&self) -> Self {
        Self {
            description: self.description.clone(),
            doubts_executable: self.doubts_executable,
            ..Self::default()
        }
    }

    /// A process that is gone keeps what was known of it.
    pub(super) fn refresh(&mut self, pid: u32) {
        let folder = procfs::folder(pid);
        let mut now = Description::clone(&self.description);
        if (self.doubts_executable || now.executable.as_os_str().is_empty())
            && let Some(executable) = executable_of(&folder)
        {
            now.executable = executable;
            self.doubts_executable = false;
        }
        if let Ok(list) = fs::read(folder.join("cgroup"))
            && let Some(cgroup) = cgroup_in(&String::from_utf8_lossy(&list))
        {
            now.cgroup = cgroup;
        }
        if now != *self.description {
            self.description = now.into();
        }
        self.is_fresh = true;
    }

    pub(super) fn set_executable(&mut self, executable: PathBuf) {
        Arc::make_mut(&mut self.description).executable = executable;
        self.awaits_executable = false;
        self.doubts_executable = false;
    }

    /// After records have been lost. The mapping that was awaited may be one of them.
    pub(super) fn distrust(&mut self) {
        self.is_fresh = false;
        self.awaits_executable = false;
        self.doubts_executable = true;
    }
}

fn executable_of(process: &Path) -> Option<PathBuf> {
    let path = fs::read_link(process.join("exe")).ok()?;
    match path.to_str().and_then(|path| path.strip_suffix(DELETED)) {
        Some(former) => Some(former.into()),
        None => Some(path),
    }
}

/// Each line of `list` is `NUMBER:CONTROLLERS:PATH`, and the v2 tree's has no controllers.
fn cgroup_in(list: &str) -> Option<String> {
    let trees = list
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, path) = trees.min_by_key(|&(controllers, path)| {
        let preference = match controllers {
            "" => 0,
            "name=systemd" => 1,
            _ => 2,
        };
        (path == "/", preference)
    })?;
    Some(path.trim_end_matches(DELETED).into())
}
