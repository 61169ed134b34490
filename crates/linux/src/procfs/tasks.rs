//! Which processes and threads there are, and their folders in `/proc`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The folder of a process or a thread.
pub fn folder(id: u32) -> PathBuf {
    format!("/proc/{id}").into()
}

/// The ids of all processes.
pub fn pids() -> Vec<u32> {
    numbered_entries(Path::new("/proc"))
}

/// The ids of a process's threads.
pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&folder(pid).join("task"))
}

fn numbered_entries(folder: &Path) -> Vec<u32> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    entries
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// A thread's name, of which the kernel keeps 15 bytes.
pub fn thread_name(tid: u32) -> Option<String> {
    let name = fs::read(folder(tid).join("comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

/// The root directory of a thread, if it sees other files than we do: it has another mount
/// namespace, or another root in ours.
pub fn foreign_root(tid: u32) -> Option<PathBuf> {
    static OURS: LazyLock<View> = LazyLock::new(|| View::of(Path::new("/proc/self")));
    let theirs = View::of(&folder(tid));
    let is_foreign = (theirs.namespace.is_some() && theirs.namespace != OURS.namespace)
        || (theirs.root.is_some() && theirs.root != OURS.root);
    is_foreign.then(|| folder(tid).join("root"))
}

/// What decides which files a thread sees. Each part is `None` if it cannot be read.
struct View {
    /// The name of its mount namespace.
    namespace: Option<PathBuf>,
    /// The device and inode of its root directory.
    root: Option<(u64, u64)>,
}

impl View {
    fn of(folder: &Path) -> Self {
        let root = folder.join("root").metadata().ok();
        Self {
            namespace: fs::read_link(folder.join("ns/mnt")).ok(),
            root: root.map(|root| (root.dev(), root.ino())),
        }
    }
}
