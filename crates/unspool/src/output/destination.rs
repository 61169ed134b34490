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

use anyhow::{Context, Result, bail};
use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::{AccessFlags, access, geteuid};
use tempfile::NamedTempFile;
use unspool_elf::path_of;

use super::terminal;
use crate::launch::invoker;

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
        let cause = match Place::find(path) {
            Ok(place) => {
                return Ok(Self {
                    path: path.into(),
                    place,
                });
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                "no such folder; create its folder or choose another path".into()
            }
            Err(error) => format!("{error}; choose another path"),
        };
        bail!("cannot write {}: {cause}", path.display())
    }

    /// Our standard output, which is called `name` in messages. It need not be at that path.
    pub(crate) fn standard_output(name: &str) -> Result<Self> {
        let stream = io::stdout()
            .as_fd()
            .try_clone_to_owned()
            .with_context(|| format!("cannot write {name}"))?;
        Ok(Self {
            path: name.into(),
            place: Place::Standard(stream.into()),
        })
    }

    pub(crate) fn is_stream(&self) -> bool {
        !matches!(self.place, Place::File { .. })
    }

    /// Whether writing one would replace the other.
    pub(crate) fn collides_with(&self, other: &Self) -> bool {
        let Place::File { folder, name } = &self.place else {
            return false;
        };
        let Place::File {
            folder: other_folder,
            name: other_name,
        } = &other.place
        else {
            return false;
        };
        name == other_name && is_same_file(folder.metadata(), other_folder.metadata())
    }

    pub(crate) fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let written = match &self.place {
            Place::File { folder, name } => {
                let path = path_of(folder).join(name);
                replace(folder, &path, |mut file| {
                    write(&mut file)?;
                    if let Some(existing) =
                        path.symlink_metadata().ok().filter(fs::Metadata::is_file)
                    {
                        file.set_permissions(Permissions::from_mode(existing.mode() & 0o777))?;
                    }
                    give_to_invoker(file);
                    Ok(())
                })
            }
            Place::Standard(stream) => match write(&mut &*stream) {
                // A reader such as `head` has had all that it wants.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                written => written,
            },
            Place::Stream(stream) => self.send(&path_of(stream), write),
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// For a writer that needs a regular file, and sets its owner and its mode itself.
    pub(crate) fn write_file(&self, write: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        let Place::File { folder, name } = &self.place else {
            bail!(
                "cannot write {}: it is not a regular file",
                self.path.display()
            );
        };
        let written = replace(folder, &path_of(folder).join(name), write);
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Writes to a pipe or a device. A pipe's reader may never come, so signals are unblocked
    /// meanwhile, and can end us as usual.
    fn send(
        &self,
        stream: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        // Opening without blocking tells whether a pipe has a reader. The probe then stays open, or
        // that reader would see the end of the stream at once.
        let probe = OpenOptions::new()
            .write(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(stream);
        if let Err(error) = &probe
            && error.raw_os_error() == Some(libc::ENXIO)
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
        let written = opened.and_then(|mut stream| write(&mut stream));
        mask.thread_set_mask()?;
        written
    }
}

impl Place {
    fn find(path: &Path) -> io::Result<Self> {
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::Error::other("it is a folder"));
        }
        let existing = match path.symlink_metadata() {
            Ok(existing) => existing,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Self::file(path),
            Err(error) => return Err(error),
        };
        if !existing.is_file() && !is_trusted(existing.uid()) {
            return Err(io::Error::other(
                "it is a link, pipe or device of another user",
            ));
        }
        if existing.is_symlink() && !path.exists() {
            return Err(io::Error::other("it is a link that leads nowhere"));
        }
        if let Some(stream) = standard_stream(path) {
            return Ok(Self::Standard(stream));
        }
        access(path, AccessFlags::W_OK)?;
        if !path.is_file() {
            Ok(Self::Stream(hold(path)?))
        } else if existing.is_symlink() {
            Self::file(&fs::canonicalize(path)?)
        } else {
            Self::file(path)
        }
    }

    fn file(path: &Path) -> io::Result<Self> {
        let folder = match path.parent() {
            Some(folder) if !folder.as_os_str().is_empty() => hold(folder)?,
            _ => hold(Path::new("."))?,
        };
        // Making a file is the only sure test that one can be made.
        temporary_file(&folder)?;
        let name = path.file_name().ok_or(io::ErrorKind::InvalidFilename)?;
        Ok(Self::File {
            folder,
            name: name.into(),
        })
    }
}

/// A descriptor that only refers to the file. Getting it neither blocks nor touches a device.
fn hold(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)
}

/// Our standard output or error, if `path` leads to the same file.
fn standard_stream(path: &Path) -> Option<File> {
    let streams = [
        io::stdout().as_fd().try_clone_to_owned(),
        io::stderr().as_fd().try_clone_to_owned(),
    ];
    streams
        .into_iter()
        .flatten()
        .map(File::from)
        .find(|stream| is_same_file(stream.metadata(), path.metadata()))
}

fn is_same_file(one: io::Result<fs::Metadata>, other: io::Result<fs::Metadata>) -> bool {
    match (one, other) {
        (Ok(one), Ok(other)) => one.dev() == other.dev() && one.ino() == other.ino(),
        _ => false,
    }
}

/// Whether it is root, our own user, or the one who ran sudo.
fn is_trusted(owner: u32) -> bool {
    owner == 0
        || owner == geteuid().as_raw()
        || invoker::find().is_some_and(|user| user.uid == owner)
}

fn replace(
    folder: &File,
    path: &Path,
    write: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    remove_abandoned(folder);
    let file = temporary_file(folder)?;
    // The lock keeps another run's `remove_abandoned` off the file. On a file system without locks,
    // that run cannot get one either, and so removes nothing.
    let _ = file.as_file().try_lock();
    write(file.as_file())?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}

/// Removes the temporary files of runs that were killed while they wrote. A live writer locks its
/// file before it writes to it, so one that has contents and is not locked has been abandoned.
fn remove_abandoned(folder: &File) {
    let Ok(entries) = fs::read_dir(path_of(folder)) else {
        return;
    };
    for entry in entries.flatten() {
        let name = entry.file_name();
        let random_part = name
            .as_encoded_bytes()
            .strip_prefix(TEMPORARY_PREFIX.as_bytes())
            .unwrap_or_default();
        if random_part.len() != TEMPORARY_RANDOM_BYTES {
            continue;
        }
        let Ok(metadata) = entry.metadata() else {
            continue;
        };
        if !metadata.is_file() || metadata.len() == 0 || !is_trusted(metadata.uid()) {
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

/// Gives a file to the user who ran sudo. A failure is ignored: some file systems have no owners,
/// which is no reason to lose a profile.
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
