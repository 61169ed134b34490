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
        Some((root, rest)) => Ok(walk(root, rest)?.1),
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
        Some((root, rest)) => Ok(walk(root, rest)?.0),
        None => pin(path, OFlag::empty()),
    }
}

fn pin(path: &Path, flags: OFlag) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags((OFlag::O_PATH | flags).bits())
        .open(path)
}

fn split_root(path: &Path) -> Option<(PathBuf, &Path)> {
    let inner = path.strip_prefix("/proc").ok()?;
    let length = match inner.iter().nth(1)?.to_str()? {
        "root" => 2,
        "fd" => 3,
        _ => return None,
    };
    let root: PathBuf = path.iter().take(2 + length).collect();
    let rest = path
        .strip_prefix(&root)
        .ok()
        .filter(|rest| !rest.as_os_str().is_empty())?;
    Some((root, rest))
}

/// Each step is from a descriptor, so nothing can be swapped behind it.
fn walk(root: PathBuf, path: &Path) -> io::Result<(File, PathBuf)> {
    let steps = |path: &Path| {
        let parts = path.components().filter(|part| *part != Component::CurDir);
        parts
            .rev()
            .map(|part| part.as_os_str().to_owned())
            .collect::<Vec<_>>()
    };
    let top = pin(&root, OFlag::empty())?;
    let (mut pending, mut below, mut links) = (steps(path), Vec::<(File, OsString)>::new(), 0);
    while let Some(name) = pending.pop() {
        if name == "/" {
            below.clear();
        } else if name == ".." {
            below.pop();
        } else {
            let next = path_of(below.last().map_or(&top, |(folder, _)| folder)).join(&name);
            let found = pin(&next, OFlag::O_NOFOLLOW)?;
            if !found.metadata()?.is_symlink() {
                below.push((found, name));
            } else if links < MAX_LINKS {
                links += 1;
                pending.extend(steps(&fs::read_link(next)?));
            } else {
                return Err(Errno::ELOOP.into());
            }
        }
    }
    let resolved = below.iter().fold(root, |path, (_, name)| path.join(name));
    Ok((below.pop().map_or(top, |(found, _)| found), resolved))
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
