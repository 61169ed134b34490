//! A process's mappings, from `/proc/PID/maps`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::makedev;

use crate::shared_memory::ReadOnlyMemory;

/// A mapping, from a perf record or from `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapped {
    /// Where it lies in its process.
    pub addresses: Range<u64>,
    /// The offset in the file of its first byte.
    pub offset: u64,
    /// The device that holds the file.
    pub device: u64,
    /// The file's number on that device; 0 if there is no file.
    pub inode: u64,
    /// The file's path as the process sees it, or a name such as `[vdso]`.
    pub path: PathBuf,
}

/// Which file a mapping is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileIdentity {
    /// As in [`Mapped::device`].
    pub device: u64,
    /// As in [`Mapped::inode`].
    pub inode: u64,
}

/// Every mapping of the task whose folder in `/proc` is `task`, and whether it is executable.
pub fn mappings(task: &Path) -> io::Result<Vec<(Mapped, bool)>> {
    let maps = fs::read(task.join("maps"))?;
    let lines = maps.split(|&byte| byte == b'\n');
    Ok(lines.filter_map(parse_mapping).collect())
}

/// What the kernel reports for a mapping of `file`, found by mapping it. On overlay and btrfs
/// mounts that can differ from what `stat` says.
pub fn identity_when_mapped(file: &File) -> Option<FileIdentity> {
    let memory = ReadOnlyMemory::map(file, 0, 1).ok()?;
    for (mapped, _) in mappings(Path::new("/proc/self")).ok()? {
        if mapped.addresses.start == memory.address() {
            return Some(FileIdentity {
                device: mapped.device,
                inode: mapped.inode,
            });
        }
    }
    None
}

/// Reads `START-END PERMISSIONS OFFSET MAJOR:MINOR INODE   PATH`. The path can hold any bytes.
fn parse_mapping(line: &[u8]) -> Option<(Mapped, bool)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next_text = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();

    let (start, end) = next_text()?.split_once('-')?;
    let is_executable = next_text()?.contains('x');
    let offset = next_text()?;
    let (major, minor) = next_text()?.split_once(':')?;
    let inode = next_text()?;
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    let mapped = Mapped {
        addresses: hex(start)?..hex(end)?,
        offset: hex(offset)?,
        device: makedev(hex(major)?, hex(minor)?),
        inode: inode.parse().ok()?,
        path: OsStr::from_bytes(path).into(),
    };
    Some((mapped, is_executable))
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
        assert_eq!(mapped.inode, 0);
        assert_eq!(mapped.path, PathBuf::new());
        assert!(!executable);
    }
}
