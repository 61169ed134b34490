//! The kernel's list of its tracepoints.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

const MOUNT_POINTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

/// The folder `events` of tracefs.
pub struct Tracepoints {
    folder: PathBuf,
    _mount: Option<OwnedFd>,
}

impl Tracepoints {
    /// Containers and small systems do not have tracefs mounted. It then gets a mount that is attached
    /// nowhere, and that ends with this.
    pub fn open() -> io::Result<Self> {
        for mount_point in MOUNT_POINTS {
            let folder = PathBuf::from(mount_point).join("events");
            if folder.is_dir() {
                return Ok(Self {
                    folder,
                    _mount: None,
                });
            }
        }
        let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        let read_only = MountAttrFlags::MOUNT_ATTR_RDONLY;
        let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, read_only)?;
        Ok(Self {
            folder: format!("/proc/self/fd/{}/events", mount.as_raw_fd()).into(),
            _mount: Some(mount),
        })
    }

    /// The number of a tracepoint.
    pub fn id(&self, group: &str, name: &str) -> io::Result<u64> {
        let text = fs::read_to_string(self.folder.join(group).join(name).join("id"))?;
        text.trim().parse().map_err(io::Error::other)
    }

    /// Every tracepoint, as `GROUP:NAME`.
    pub fn all(&self) -> Vec<String> {
        let folders = |folder: PathBuf| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        };
        let mut names = Vec::new();
        for group in folders(self.folder.clone()) {
            for tracepoint in folders(group.path()) {
                let (group, name) = (group.file_name(), tracepoint.file_name());
                names.push(format!("{}:{}", group.display(), name.display()));
            }
        }
        names
    }
}
