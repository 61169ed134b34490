//! What `/proc` says of a process. It is read on attaching and after lost records; otherwise perf's
//! records suffice.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::perf::Mapped;

pub fn folder(id: u32) -> PathBuf {
    format!("/proc/{id}").into()
}

pub fn pids() -> Vec<u32> {
    numbered_entries(Path::new("/proc"))
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&folder(pid).join("task"))
}

fn numbered_entries(folder: &Path) -> Vec<u32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

pub fn thread_name(tid: u32) -> Option<String> {
    let name = fs::read(folder(tid).join("comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

/// The words of a line in a task's `status`.
pub fn status_words(id: u32, key: &str) -> Vec<String> {
    let status = fs::read(folder(id).join("status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
    line.unwrap_or_default()
        .split_whitespace()
        .map(Into::into)
        .collect()
}

/// The first of them.
pub fn status(id: u32, key: &str) -> Option<String> {
    status_words(id, key).into_iter().next()
}

pub fn has_capability(number: u32) -> bool {
    let effective =
        status(std::process::id(), "CapEff").and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    effective.is_some_and(|bits| bits >> number & 1 != 0)
}

/// When a task started, which tells it from a later one with its id; `None` once it has exited.
pub fn start_time(tid: u32) -> Option<u64> {
    stat_field(tid, 22)
}

/// `None` once the process has exited, or if its parent is outside our pid namespace.
pub fn parent(pid: u32) -> Option<u32> {
    stat_field(pid, 4)
        .map(|parent| parent as u32)
        .filter(|&parent| parent != 0)
}

/// A field of the `stat` of a task that has not exited, by its number in proc(5).
fn stat_field(tid: u32, number: usize) -> Option<u64> {
    const STATE: usize = 3;
    const THREAD_COUNT: usize = 20;
    let stat = fs::read(folder(tid).join("stat")).ok()?;
    // The name before the last parenthesis can hold anything.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let field = |number: usize| after_name.split_whitespace().nth(number - STATE);
    // A main thread that has exited before the others stays as a zombie.
    if matches!(field(STATE)?, "Z" | "X") && field(THREAD_COUNT)?.parse::<u32>().ok()? <= 1 {
        return None;
    }
    field(number)?.parse().ok()
}

/// How long a task has lived. Its start time is in hundredths of a second since boot.
pub fn age(tid: u32) -> Option<Duration> {
    let now = Duration::from(nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?);
    now.checked_sub(Duration::from_millis(10 * start_time(tid)?))
}

/// The root directory of a thread, if it sees other files than we do.
pub fn foreign_root(tid: u32) -> Option<PathBuf> {
    let identity = |task: &Path, link| {
        task.join(link)
            .metadata()
            .ok()
            .map(|found| (found.dev(), found.ino()))
    };
    let task = folder(tid);
    let differs = |link| {
        identity(&task, link)
            .is_some_and(|theirs| Some(theirs) != identity(Path::new("/proc/self"), link))
    };
    (differs("ns/mnt") || differs("root")).then(|| task.join("root"))
}

/// Every mapping of a task, and whether it is executable.
pub fn mappings(task: &Path) -> io::Result<Vec<(Mapped, bool)>> {
    Ok(fs::read(task.join("maps"))?
        .split(|&byte| byte == b'\n')
        .filter_map(parse_mapping)
        .collect())
}

fn parse_mapping(line: &[u8]) -> Option<(Mapped, bool)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let [addresses, permissions, offset, device, inode] =
        [(); 5].map(|()| str::from_utf8(fields.next()?).ok());
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = (addresses?.split_once('-')?, device?.split_once(':')?);
    let mapped = Mapped {
        addresses: hex(start)?..hex(end)?,
        offset: hex(offset?)?,
        device: libc::makedev(hex(major)? as u32, hex(minor)? as u32),
        inode: inode?.parse().ok()?,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    };
    Some((mapped, permissions?.contains('x')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let (mapped, executable) =
            parse_mapping(b"7f00-7f80 r-xp 00002000 fe:01 42      /a b/\xff.so (deleted)").unwrap();
        let path = OsStr::from_bytes(b"/a b/\xff.so (deleted)").into();
        assert_eq!(
            mapped,
            Mapped {
                addresses: 0x7f00..0x7f80,
                offset: 0x2000,
                device: 0xfe01,
                inode: 42,
                path
            }
        );
        assert!(executable);
    }

    #[test]
    fn an_anonymous_mapping_has_no_path() {
        let (mapped, executable) = parse_mapping(b"1000-2000 rw-p 00000000 00:00 0 ").unwrap();
        assert_eq!(
            (mapped.inode, mapped.path, executable),
            (0, PathBuf::new(), false)
        );
    }
}
