//! Puts the library, and the file that it shares with us, where a command can open them.
//!
//! A daemon that the command leaves behind keeps `LD_PRELOAD`. So the library is never removed, and
//! lies in a folder in which nobody else could put another in its place.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

use super::layout::Shared;
use crate::error::{Error, Result};
use crate::procfs;

const LIBRARY_PREFIX: &str = "libunspool-heap-";
const CHANNEL_PREFIX: &str = "channel-";

/// The installed library, and the channel of one recording, which is removed with this.
#[derive(Debug)]
pub struct Preload {
    library: PathBuf,
    channel: NamedTempFile,
}

impl Preload {
    /// Installs `library` in the first of our folders from which code can run.
    pub fn install(library: &[u8]) -> Result<Self> {
        let mut causes = Vec::new();
        for folder in folders() {
            match Self::install_in(&folder, library) {
                Ok(preload) => return Ok(preload),
                Err(error) => causes.push(format!("{}: {error}", folder.display())),
            }
        }
        Err(Error(format!(
            "cannot install the library that --heap preloads ({}); set TMPDIR to another folder",
            causes.join("; ")
        )))
    }

    fn install_in(folder: &Path, bytes: &[u8]) -> io::Result<Self> {
        prepare_folder(folder)?;
        remove_abandoned_channels(folder);
        let library = folder.join(format!("{LIBRARY_PREFIX}{:016x}.so", xxh3_64(bytes)));
        if !fs::read(&library).is_ok_and(|installed| installed == bytes) {
            let mut new = NamedTempFile::new_in(folder)?;
            new.write_all(bytes)?;
            new.as_file()
                .set_permissions(Permissions::from_mode(0o644))?;
            // Another recording may have put the same there meanwhile, and be probing that file.
            if let Err(error) = new.persist_noclobber(&library)
                && fs::read(&library)? != bytes
            {
                error.file.persist(&library)?;
            }
        }

        // The command's processes may run as any user. Only they are told the name, and the folder
        // cannot be listed.
        let mut channel = tempfile::Builder::new()
            .prefix(&format!("{CHANNEL_PREFIX}{}-", std::process::id()))
            .rand_bytes(24)
            .tempfile_in(folder)?;
        // A hole would raise SIGBUS in the command if the disk filled up.
        channel.write_all(&vec![0; size_of::<Shared>()])?;
        channel
            .as_file()
            .set_permissions(Permissions::from_mode(0o666))?;
        Ok(Self { library, channel })
    }

    /// The library's file.
    pub fn library(&self) -> &Path {
        &self.library
    }

    pub(super) fn channel(&self) -> &File {
        self.channel.as_file()
    }

    /// The variables to give a command that would otherwise have `preloaded` as its `LD_PRELOAD`.
    pub fn environment(&self, preloaded: &OsStr) -> Vec<(OsString, OsString)> {
        // Ours comes first, so that it wraps an allocator that is preloaded too.
        let mut list = self.library.clone().into_os_string();
        for other in preloaded.as_bytes().split(is_separator) {
            let other = Path::new(OsStr::from_bytes(other));
            let name = other.file_name().unwrap_or_default().as_bytes();
            if !name.is_empty() && !name.starts_with(LIBRARY_PREFIX.as_bytes()) {
                list.push(":");
                list.push(other);
            }
        }
        vec![
            ("LD_PRELOAD".into(), list),
            ("UNSPOOL_HEAP_CHANNEL".into(), self.channel.path().into()),
        ]
    }
}

/// Whether it ends a path in `LD_PRELOAD`.
fn is_separator(byte: &u8) -> bool {
    matches!(byte, b':' | b' ')
}

/// Best first. Root's must be within reach of the user whose command it starts under sudo.
fn folders() -> Vec<PathBuf> {
    let user = geteuid();
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = if user.is_root() {
        Some("/var/cache".into())
    } else {
        variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))
    };
    let mut folders = Vec::from_iter(cache.map(|cache| cache.join("unspool-heap")));
    for shared in [std::env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()] {
        folders.push(shared.join(format!("unspool-heap-{user}")));
    }
    folders
}

fn prepare_folder(folder: &Path) -> io::Result<()> {
    if folder.is_relative() || folder.as_os_str().as_bytes().iter().any(is_separator) {
        return Err(io::Error::other("LD_PRELOAD cannot hold that path"));
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let status = folder.symlink_metadata()?;
    if !status.is_dir() || status.uid() != geteuid().as_raw() || status.mode() & 0o022 != 0 {
        return Err(io::Error::other("others can write there"));
    }
    if statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    fs::set_permissions(folder, Permissions::from_mode(0o711))
}

/// Those of recordings that were killed. The folder may be shared with other machines and pid
/// namespaces, whose recordings we cannot see, so a day must have passed too.
fn remove_abandoned_channels(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let rest = name
            .to_str()
            .and_then(|name| name.strip_prefix(CHANNEL_PREFIX));
        let pid = rest.and_then(|rest| rest.split('-').next()?.parse().ok());
        let written = entry.metadata().and_then(|status| status.modified());
        let age = written.ok().and_then(|time| time.elapsed().ok());
        if pid.is_some_and(|pid| !procfs::folder(pid).exists())
            && age.is_some_and(|age| age.as_secs() > 24 * 3600)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
