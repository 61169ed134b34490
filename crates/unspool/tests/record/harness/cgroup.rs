//! A cgroup of a test's own, below that of the tests.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::job::Job;
use super::scratch::Scratch;
use super::scripts::OWN_CGROUP;

/// Scripts know it by the link `group`. It is removed when it is dropped.
pub(crate) struct Cgroup<'a> {
    scratch: &'a Scratch,
    folder: PathBuf,
}

impl<'a> Cgroup<'a> {
    pub(crate) fn new(scratch: &'a Scratch) -> Self {
        scratch.run(&format!(
            "ln -s $(mktemp -d $({OWN_CGROUP})/test-XXXXXX) group"
        ));
        let folder = fs::read_link(scratch.path("group")).unwrap();
        Self { scratch, folder }
    }

    /// Moves a job into the cgroup at `path` below this one, which is made if need be.
    pub(crate) fn add(&self, path: &str, job: &Job) {
        let folder = self.folder.join(path);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("cgroup.procs"), job.pid().to_string()).unwrap();
    }

    /// Runs `script` in the cgroup at `path` below this one.
    #[track_caller]
    pub(crate) fn run(&self, path: &str, script: &str) {
        let enter = format!("mkdir -p group/{path}; echo $$ >group/{path}/cgroup.procs");
        self.scratch.run(&format!("{enter}; {script}"));
    }
}

impl Drop for Cgroup<'_> {
    fn drop(&mut self) {
        let _ = remove(&self.folder);
    }
}

/// A cgroup's files cannot be deleted, but go with their folder.
fn remove(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            remove(&path)?;
        }
    }
    fs::remove_dir(folder)
}
