//! Finds the very file that a process has mapped, wherever and whatever it now is.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use unspool_elf::{Reach, Source, find_member};
use unspool_linux::perf::{self, Mapped};
use unspool_linux::procfs;

use super::members::offsets_of;

/// File times come from a clock that is a tick behind.
const CLOCK_SLACK: Duration = Duration::from_millis(2);
/// How many of a process's descriptors are looked through for a file that has no path.
const MAX_DESCRIPTORS: usize = 1024;

/// The kernel backs shared and huge anonymous memory with files of its own.
pub(crate) fn is_anonymous(mapped: &Mapped) -> bool {
    let kernels_own = ["/anon_hugepage", "/dev/zero", "/SYSV"];
    mapped.inode == 0
        || kernels_own
            .iter()
            .any(|name| path_starts_with(mapped, name))
}

pub(super) fn is_memfd(mapped: &Mapped) -> bool {
    path_starts_with(mapped, "/memfd:")
}

fn path_starts_with(mapped: &Mapped, start: &str) -> bool {
    mapped
        .path
        .as_os_str()
        .as_bytes()
        .starts_with(start.as_bytes())
}

/// Some JIT compilers write their code through one mapping of a nameless file, and run it through
/// another.
pub(super) fn is_jit_memory(mapped: &Mapped, file: &File) -> bool {
    let is_deleted = mapped.path.as_os_str().as_bytes().ends_with(b" (deleted)");
    let is_nameless = is_memfd(mapped) || is_deleted && path_starts_with(mapped, "/dev/shm/");
    let mut magic = [0; 4];
    if !is_nameless || file.read_at(&mut magic, 0).is_err() || magic == *b"\x7fELF" {
        return false;
    }
    // It may also be an archive that a program has downloaded or unpacked.
    let source = file
        .try_clone()
        .and_then(|file| Source::from_file(file.into()));
    source.is_ok_and(|source| find_member(&source, offsets_of(mapped), Reach::Near).is_none())
}

/// Opens the file that thread `tid` had mapped at `time`.
pub(crate) fn mapped_file(tid: u32, mapped: &Mapped, time: u64) -> io::Result<File> {
    let process = procfs::folder(tid);
    let addresses = &mapped.addresses;
    let link = process.join(format!(
        "map_files/{:x}-{:x}",
        addresses.start, addresses.end
    ));
    if let Ok(file) = Source::open_regular(&link) {
        // Something else may be mapped there by now. Devices are not compared, since overlay and
        // btrfs mounts show one of their own.
        let status = file.metadata()?;
        let is_same = status.ino() == mapped.inode || leads_to(&link, &mapped.path);
        if is_same && !was_written_after(&status, time) {
            return Ok(file);
        }
    }

    let relative = mapped.path.strip_prefix("/").unwrap_or(&mapped.path);
    let routes = [
        process.join("root").join(relative),
        process.join("exe"),
        mapped.path.clone(),
    ];
    let mut cause = io::Error::other("it is gone");
    for route in routes {
        match Source::open_regular(&route) {
            Ok(file)
                if has_inode_of(&file, mapped) && !was_written_after(&file.metadata()?, time) =>
            {
                return Ok(file);
            }
            Ok(_) => cause = io::Error::other("it was replaced before it could be opened"),
            Err(error) => cause = error,
        }
    }
    among_descriptors(&process, mapped).ok_or(cause)
}

/// A process can keep a descriptor to a file that has no path.
fn among_descriptors(process: &Path, mapped: &Mapped) -> Option<File> {
    let descriptors = fs::read_dir(process.join("fd")).ok()?;
    for descriptor in descriptors.flatten().take(MAX_DESCRIPTORS) {
        let link = descriptor.path();
        if leads_to(&link, &mapped.path)
            && let Ok(file) = Source::open_regular(&link)
            && has_inode_of(&file, mapped)
        {
            return Some(file);
        }
    }
    None
}

pub(crate) fn is_executable_of(tid: u32, mapped: &Mapped) -> bool {
    leads_to(&procfs::folder(tid).join("exe"), &mapped.path)
}

fn leads_to(link: &Path, target: &Path) -> bool {
    fs::read_link(link).is_ok_and(|path| path == target)
}

fn has_inode_of(file: &File, mapped: &Mapped) -> bool {
    let Ok(status) = file.metadata() else {
        return false;
    };
    if status.ino() != mapped.inode {
        return false;
    }
    status.dev() == mapped.device
        || procfs::identity_when_mapped(file)
            .is_some_and(|own| own.device == mapped.device && own.inode == mapped.inode)
}

/// An inode number is given out again once its file is deleted, so the same number proves nothing
/// of a file that is newer than the mapping. Writing moves both of a file's times, and nothing else
/// does.
fn was_written_after(file: &Metadata, time: u64) -> bool {
    let now = SystemTime::now();
    let mapped_at = now - Duration::from_nanos(perf::now().saturating_sub(time));
    let is_later = |seconds: i64, nanoseconds: i64| {
        let at = UNIX_EPOCH.checked_add(Duration::new(seconds.max(0) as u64, nanoseconds as u32));
        // A time in the future is another machine's clock.
        at.is_some_and(|at| at > mapped_at + CLOCK_SLACK && at < now + CLOCK_SLACK)
    };
    is_later(file.mtime(), file.mtime_nsec()) && is_later(file.ctime(), file.ctime_nsec())
}
