//! Follows paths that lead into another process's root directory without leaving it. The kernel
//! would take an absolute link in there, or one `..` too many, back to our own files.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Like [`fs::canonicalize`], except that a path under `/proc/PID/root` or `/proc/self/fd/N` stays
/// under it.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    match split_root(path) {
        Some((root, rest)) => Ok(walk(root, rest)?.path),
        None => fs::canonicalize(path),
    }
}

/// A path to what `file` has open, whatever becomes of its name.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Finds what `path` names without opening it, which for a FIFO or a device could block or do
/// something.
pub(crate) fn locate(path: &Path) -> io::Result<File> {
    match split_root(path) {
        Some((root, rest)) => Ok(walk(root, rest)?.file),
        None => open_path(path, OFlag::empty()),
    }
}

/// A descriptor that only stands for the file, and cannot be read.
fn open_path(path: &Path, flags: OFlag) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags((OFlag::O_PATH | flags).bits())
        .open(path)
}

/// Splits `/proc/PID/root/REST` or `/proc/PID/fd/N/REST` before `REST`, if there is one.
fn split_root(path: &Path) -> Option<(PathBuf, &Path)> {
    let under_proc = path.strip_prefix("/proc").ok()?;
    // `/` and `proc` count as components too.
    let components = match under_proc.iter().nth(1)?.to_str()? {
        "root" => 4,
        "fd" => 5,
        _ => return None,
    };
    let root: PathBuf = path.iter().take(components).collect();
    let rest = path.strip_prefix(&root).ok()?;
    if rest.as_os_str().is_empty() {
        return None;
    }
    Some((root, rest))
}

/// A file or folder that a walk has reached, and a path to it that has no links below the root.
struct Reached {
    file: File,
    path: PathBuf,
}

/// Follows `path` as if `root` were `/`. Each step is from a descriptor, so nothing can be swapped
/// behind it.
fn walk(root: PathBuf, path: &Path) -> io::Result<Reached> {
    let root = Reached {
        file: open_path(&root, OFlag::empty())?,
        path: root,
    };
    let mut below_root: Vec<Reached> = Vec::new();
    let mut pending = components_reversed(path);
    let mut links = 0;
    while let Some(name) = pending.pop() {
        if name == "/" {
            below_root.clear();
            continue;
        }
        if name == ".." {
            below_root.pop();
            continue;
        }
        let folder = below_root.last().unwrap_or(&root);
        let next = path_of(&folder.file).join(&name);
        let file = open_path(&next, OFlag::O_NOFOLLOW)?;
        if !file.metadata()?.is_symlink() {
            let path = folder.path.join(name);
            below_root.push(Reached { file, path });
        } else if links < MAX_LINKS {
            links += 1;
            pending.extend(components_reversed(&fs::read_link(next)?));
        } else {
            return Err(Errno::ELOOP.into());
        }
    }
    Ok(below_root.pop().unwrap_or(root))
}

fn components_reversed(path: &Path) -> Vec<OsString> {
    path.components()
        .rev()
        .filter(|component| *component != Component::CurDir)
        .map(|component| component.as_os_str().to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::{FileOffset, Source};

    #[test]
    fn links_and_parents_stay_inside_a_root() {
        let outside = tempfile::tempdir().unwrap();
        let inside = outside.path().join("root");
        let twin = inside.join(outside.path().strip_prefix("/").unwrap());
        fs::create_dir_all(&twin).unwrap();
        for (folder, text) in [(outside.path(), "out"), (&inside, "top"), (&twin, "low")] {
            fs::write(folder.join("file"), text).unwrap();
        }
        symlink(outside.path().join("file"), inside.join("absolute")).unwrap();
        symlink("../file", inside.join("relative")).unwrap();
        symlink("loop", inside.join("loop")).unwrap();

        let held = File::open(&inside).unwrap();
        let root = path_of(&held);
        let read =
            |name| Source::open(&root.join(name)).map(|file| file.read(FileOffset(0), 3).unwrap());
        assert_eq!(read("absolute").unwrap(), b"low");
        assert_eq!(read("relative").unwrap(), b"top");
        assert_eq!(read("../../file").unwrap(), b"top");
        assert_eq!(
            read("loop").unwrap_err().raw_os_error(),
            Some(Errno::ELOOP as i32)
        );
        assert_eq!(resolve(&root.join("relative")).unwrap(), root.join("file"));
    }
}
