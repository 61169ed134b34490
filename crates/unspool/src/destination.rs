//! One output file, which is checked before any work is done, and appears whole or not at all.
//!
//! Its folder is held open from the check on, so a profiled program cannot steer the write
//! elsewhere.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::{AccessFlags, access, geteuid};
use tempfile::NamedTempFile;
use unspool_elf::path_of;

use crate::{invoker, terminal};

const TEMPORARY_PREFIX: &str = ".unspool-partial-";
const TEMPORARY_RANDOM_BYTES: usize = 6;

/// A path that could be written a moment ago.
pub(crate) struct Destination {
    pub(crate) path: PathBuf,
    place: Place,
}

enum Place {
    File {
        folder: File,
        name: OsString,
    },
    /// A pipe or a device, which is written to and not replaced.
    Stream(File),
    /// Our standard output or error, whatever that is.
    Standard(File),
}

impl Destination {
    pub(crate) fn check(path: &Path) -> Result<Self> {
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => {
                "no such folder; create its folder or choose another path".into()
            }
            _ => format!("{error}; choose another path"),
        };
        let place = Place::find(path)
            .map_err(|error| anyhow!("cannot write {}: {}", path.display(), explain(error)))?;
        Ok(Self {
            path: path.into(),
            place,
        })
    }

    pub(crate) fn is_stream(&self) -> bool {
        !matches!(self.place, Place::File { .. })
    }

    /// Whether writing one would replace the other.
    pub(crate) fn collides_with(&self, other: &Self) -> bool {
        let identity = |place: &Place| match place {
            Place::File { folder, name } => folder
                .metadata()
                .ok()
                .map(|found| (found.dev(), found.ino(), name.clone())),
            Place::Stream(_) | Place::Standard(_) => None,
        };
        identity(&self.place).is_some_and(|ours| Some(ours) == identity(&other.place))
    }

    pub(crate) fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let written = match &self.place {
            Place::File { folder, name } => replace(folder, &path_of(folder).join(name), write),
            // A reader such as `head` has had all that it wants.
            Place::Standard(stream) => write(&mut &*stream).or_else(|error| {
                if error.kind() == io::ErrorKind::BrokenPipe {
                    Ok(())
                } else {
                    Err(error)
                }
            }),
            Place::Stream(stream) => self.send(&path_of(stream), write),
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// A reader may never come, so signals end us as usual meanwhile.
    fn send(
        &self,
        stream: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        // This stays open, or a reader that is waiting would see the end at once.
        let probe = OpenOptions::new()
            .write(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(stream);
        if probe
            .as_ref()
            .is_err_and(|error| error.raw_os_error() == Some(libc::ENXIO))
        {
            terminal::note(format_args!(
                "waiting for a reader of {}",
                self.path.display()
            ));
        }
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_UNBLOCK)?;
        let opened = OpenOptions::new()
            .write(true)
            .custom_flags(libc::O_NOCTTY)
            .open(stream);
        opened
            .and_then(|mut stream| write(&mut stream))
            .and(Ok(mask.thread_set_mask()?))
    }
}

impl Place {
    fn find(path: &Path) -> io::Result<Self> {
        let pin = |path: &Path| {
            OpenOptions::new()
                .read(true)
                .custom_flags(libc::O_PATH)
                .open(path)
        };
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::Error::other("it is a folder"));
        }
        let path = match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => path.to_owned(),
            Ok(found) if !found.is_file() && !is_trusted(found.uid()) => {
                return Err(io::Error::other(
                    "it is a link, pipe or device of another user",
                ));
            }
            Ok(found) if found.is_symlink() && !path.exists() => {
                return Err(io::Error::other("it is a link that leads nowhere"));
            }
            found => {
                let is_link = found?.is_symlink();
                if let Some(stream) = standard_stream(path) {
                    return Ok(Self::Standard(stream));
                }
                access(path, AccessFlags::W_OK)?;
                if !path.is_file() {
                    return pin(path).map(Self::Stream);
                }
                if is_link {
                    fs::canonicalize(path)?
                } else {
                    path.to_owned()
                }
            }
        };
        let folder = pin(path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new(".")))?;
        temporary_file(&folder)?;
        Ok(Self::File {
            folder,
            name: path
                .file_name()
                .ok_or(io::ErrorKind::InvalidFilename)?
                .into(),
        })
    }
}

fn standard_stream(path: &Path) -> Option<File> {
    let identity =
        |found: io::Result<fs::Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
    let streams = [
        io::stdout().as_fd().try_clone_to_owned(),
        io::stderr().as_fd().try_clone_to_owned(),
    ];
    streams
        .into_iter()
        .flatten()
        .map(File::from)
        .find(|stream| identity(stream.metadata()) == identity(path.metadata()))
}

fn is_trusted(owner: u32) -> bool {
    owner == 0
        || owner == geteuid().as_raw()
        || invoker::find().is_some_and(|user| user.uid == owner)
}

fn replace(
    folder: &File,
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    remove_abandoned(folder);
    let mut file = temporary_file(folder)?;
    // Where locks do not work, `remove_abandoned` gets none either.
    let _ = file.as_file().try_lock();
    write(file.as_file_mut())?;
    if let Some(existing) = path.symlink_metadata().ok().filter(fs::Metadata::is_file) {
        file.as_file()
            .set_permissions(Permissions::from_mode(existing.mode() & 0o777))?;
    }
    give_to_invoker(file.as_file());
    file.as_file().sync_data()?;
    file.persist(path)
        .map(drop)
        .map_err(|failure| failure.error)
}

/// Removes the temporary files of runs that were killed while they wrote. A writer locks its file
/// while it is empty.
fn remove_abandoned(folder: &File) {
    for entry in fs::read_dir(path_of(folder))
        .into_iter()
        .flatten()
        .flatten()
    {
        let name = entry.file_name();
        let random_part = name
            .as_encoded_bytes()
            .strip_prefix(TEMPORARY_PREFIX.as_bytes())
            .unwrap_or_default();
        if random_part.len() != TEMPORARY_RANDOM_BYTES {
            continue;
        }
        if !entry
            .metadata()
            .is_ok_and(|found| found.is_file() && found.len() > 0 && is_trusted(found.uid()))
        {
            continue;
        }
        let file = OpenOptions::new()
            .write(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(entry.path());
        if file.is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Some file systems have no owners, which is no reason to lose a profile.
pub(crate) fn give_to_invoker(file: &File) {
    if let Some(user) = invoker::find() {
        let _ = fchown(file, Some(user.uid), Some(user.gid));
    }
}

fn temporary_file(folder: &File) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(TEMPORARY_PREFIX)
        .rand_bytes(TEMPORARY_RANDOM_BYTES);
    // tempfile's own errors name the temporary file, which means nothing to the user.
    let created = builder
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path_of(folder));
    created.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::from_raw_os_error(libc::ENOENT),
        kind => kind.into(),
    })
}
