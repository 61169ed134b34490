//! What `statx(2)` says of a file. This module has `unsafe` code, since `nix` lacks that call.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::makedev;
use nix::{NixPath, libc};

/// The status of a file as the kernel last knew it. A network file system's server is not asked
/// for a newer one (`AT_STATX_DONT_SYNC`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStatus {
    /// The device that holds it, as in `stat`'s `st_dev`.
    pub device: u64,
    /// Its number on that device.
    pub inode: u64,
    /// Its length in bytes.
    pub size: u64,
    /// How many names it has: 0 once it is deleted.
    pub links: u64,
    /// When it was last written, as seconds since the Unix epoch and nanoseconds.
    pub modified: (i64, i64),
    /// The id of the mount through which it was reached. It is 0 before Linux 5.8.
    pub mount: u64,
}

impl FileStatus {
    /// The status of an open file.
    pub fn of(file: &File) -> io::Result<Self> {
        Self::read(file.as_fd(), c"", libc::AT_EMPTY_PATH)
    }

    /// The status of the file at `path`. Symbolic links are followed.
    pub fn at(path: &Path) -> io::Result<Self> {
        path.with_nix_path(|path| Self::read(AT_FDCWD, path, 0))?
    }

    fn read(from: BorrowedFd<'_>, path: &CStr, flags: libc::c_int) -> io::Result<Self> {
        let wanted = libc::STATX_INO
            | libc::STATX_SIZE
            | libc::STATX_NLINK
            | libc::STATX_MTIME
            | libc::STATX_MNT_ID;
        let flags = flags | libc::AT_STATX_DONT_SYNC;
        // SAFETY: the structure holds only numbers.
        let mut status: libc::statx = unsafe { std::mem::zeroed() };
        // SAFETY: `path` ends with a null byte, and the call writes only the structure.
        let result =
            unsafe { libc::statx(from.as_raw_fd(), path.as_ptr(), flags, wanted, &mut status) };
        Errno::result(result)?;
        Ok(Self {
            device: makedev(status.stx_dev_major.into(), status.stx_dev_minor.into()),
            inode: status.stx_ino,
            size: status.stx_size,
            links: status.stx_nlink.into(),
            modified: (status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec.into()),
            mount: status.stx_mnt_id,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_status_agrees_with_stat_and_with_proc() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "12345").unwrap();
        fs::hard_link(&path, folder.path().join("second name")).unwrap();
        let file = File::open(&path).unwrap();

        let stat = file.metadata().unwrap();
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).unwrap();
        let mount = info.lines().find_map(|line| line.strip_prefix("mnt_id:"));
        let expected = FileStatus {
            device: stat.dev(),
            inode: stat.ino(),
            size: 5,
            links: 2,
            modified: (stat.mtime(), stat.mtime_nsec()),
            mount: mount.unwrap().trim().parse().unwrap(),
        };
        assert_eq!(FileStatus::of(&file).unwrap(), expected);
        assert_eq!(FileStatus::at(&path).unwrap(), expected);

        let missing = FileStatus::at(&folder.path().join("missing"));
        assert_eq!(missing.unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
