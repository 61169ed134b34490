//! Which processes and threads there are, and their folders in `/proc`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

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
    if differs_from_ours(tid, "ns/mnt") || differs_from_ours(tid, "root") {
        return Some(folder(tid).join("root"));
    }
    None
}

/// Whether a link in a thread's folder is known to lead elsewhere than the same link in ours.
fn differs_from_ours(tid: u32, link: &str) -> bool {
    let Ok(theirs) = folder(tid).join(link).metadata() else {
        return false;
    };
    match Path::new("/proc/self").join(link).metadata() {
        Ok(ours) => ours.dev() != theirs.dev() || ours.ino() != theirs.ino(),
        Err(_) => true,
    }
}
