//! Opens the very file that a process has mapped, wherever and whatever it now is.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use unspool_elf::{Reach, Source, find_member};

use super::members::offsets_of;
use unspool_linux::perf::{self, Mapped};
use unspool_linux::procfs;
use unspool_linux::shared_memory::SharedMemory;

/// File times come from a clock that is a tick behind.
const CLOCK_SLACK: Duration = Duration::from_millis(2);

/// The kernel backs shared and huge anonymous memory with files of its own.
pub(crate) fn is_anonymous(mapped: &Mapped) -> bool {
    let path = mapped.path.as_os_str().as_bytes();
    mapped.inode == 0
        || [&b"/anon_hugepage"[..], b"/dev/zero", b"/SYSV"]
            .iter()
            .any(|name| path.starts_with(name))
}

pub(super) fn is_memfd(mapped: &Mapped) -> bool {
    mapped.path.as_os_str().as_bytes().starts_with(b"/memfd:")
}

/// Some JIT compilers write their code through one mapping of a nameless file, and run it through
/// another.
pub(super) fn is_shared_code(mapped: &Mapped, file: &File) -> bool {
    let (path, mut magic) = (mapped.path.as_os_str().as_bytes(), [0; 4]);
    let is_nameless =
        is_memfd(mapped) || path.starts_with(b"/dev/shm/") && path.ends_with(b" (deleted)");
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
pub(super) fn mapped_file(tid: u32, mapped: &Mapped, time: u64) -> io::Result<File> {
    let process = PathBuf::from(format!("/proc/{tid}"));
    let direct = process.join(format!(
        "map_files/{:x}-{:x}",
        mapped.addresses.start, mapped.addresses.end
    ));
    // Something else may be mapped there by now. Overlay and btrfs mounts show a device of their
    // own.
    if let Ok(file) = Source::open_regular(&direct)
        && (file.metadata()?.ino() == mapped.inode
            || fs::read_link(&direct).is_ok_and(|path| path == mapped.path))
        && !was_written_after(&file.metadata()?, time)
    {
        return Ok(file);
    }

    let relative = mapped.path.strip_prefix("/").unwrap_or(&mapped.path);
    let mut cause = io::Error::other("it is gone");
    for route in [
        process.join("root").join(relative),
        process.join("exe"),
        mapped.path.clone(),
    ] {
        cause = match Source::open_regular(&route) {
            Ok(file) if is_same(&file, mapped) && !was_written_after(&file.metadata()?, time) => {
                return Ok(file);
            }
            Ok(_) => io::Error::other("it was replaced before it could be opened"),
            Err(error) => error,
        };
    }
    // A process can keep a descriptor to a file that has no path.
    let descriptors = fs::read_dir(process.join("fd"))
        .into_iter()
        .flatten()
        .flatten()
        .take(1024)
        .map(|entry| entry.path());
    (descriptors.filter(|path| fs::read_link(path).is_ok_and(|target| target == mapped.path)))
        .find_map(|path| {
            Source::open_regular(&path)
                .ok()
                .filter(|file| is_same(file, mapped))
        })
        .ok_or(cause)
}

fn is_same(file: &File, mapped: &Mapped) -> bool {
    let wanted = (mapped.device, mapped.inode);
    file.metadata().is_ok_and(|found| {
        (found.dev(), found.ino()) == wanted
            || found.ino() == mapped.inode && as_mapped(file) == Some(wanted)
    })
}

/// The device and inode that the kernel reports for a mapping of `file`, which can differ from what
/// `stat` says.
fn as_mapped(file: &File) -> Option<(u64, u64)> {
    let memory = SharedMemory::read_only(file, 0, 1).ok()?;
    let ours = procfs::mappings(Path::new("/proc/self")).ok()?;
    let (mapped, _) = ours
        .into_iter()
        .find(|(mapped, _)| mapped.addresses.start == memory.address())?;
    Some((mapped.device, mapped.inode))
}

/// An inode number is given out again once its file is deleted. Writing moves both times, and
/// nothing else does.
fn was_written_after(file: &Metadata, time: u64) -> bool {
    let mapped_at =
        SystemTime::now() - Duration::from_nanos(perf::now().saturating_sub(time)) + CLOCK_SLACK;
    let is_later = |seconds: i64, nanoseconds: i64| {
        let at = UNIX_EPOCH.checked_add(Duration::new(seconds.max(0) as u64, nanoseconds as u32));
        // A time in the future is another machine's clock.
        at.is_some_and(|at| at > mapped_at && at < SystemTime::now() + CLOCK_SLACK)
    };
    is_later(file.mtime(), file.mtime_nsec()) && is_later(file.ctime(), file.ctime_nsec())
}
