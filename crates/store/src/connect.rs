//! Opens the store's file with SQLite, to read it or to write it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use crate::error::{Error, Result};
use crate::schema::{self, Version};

pub(crate) const FILE: &str = "profiles.db";
/// SQLite's write-ahead log, which holds the latest transactions. It exists while the store is
/// open, and after a crash.
const LOG: &str = "profiles.db-wal";

/// How long a lock is waited for. The writer's caller tries again, and wants to know soon.
pub(crate) const READER_TIMEOUT: Duration = Duration::from_secs(10);
const WRITER_TIMEOUT: Duration = Duration::from_millis(500);

/// The store's file. SQLite is told to follow no link, so those that lead to the folder are
/// resolved here.
fn path_in(folder: &Path) -> io::Result<PathBuf> {
    Ok(folder.canonicalize()?.join(FILE))
}

fn open(path: &Path, access: OpenFlags, timeout: Duration) -> Result<Connection> {
    let flags = access | OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(timeout)?;
    connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA temp_store = MEMORY")?;
    Ok(connection)
}

/// Opens the store in `folder`, which is made or migrated if need be.
pub(crate) fn to_write(folder: &Path) -> Result<Connection> {
    let path = path_in(folder)?;
    // The file is made here to give it its mode, which SQLite copies to its other files.
    match File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)
    {
        // It is closed before SQLite opens it: closing any descriptor of a file ends all of a
        // process's locks on it.
        Ok(file) => drop(file),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    let mut connection = open(&path, OpenFlags::SQLITE_OPEN_READ_WRITE, WRITER_TIMEOUT)?;
    // This comes before any change, so that a file which is not ours to use is left as it is.
    let version = Version::of(&connection)?;
    // SQLite opens a file that it may not write without an error, for reading only.
    if connection.is_readonly(rusqlite::MAIN_DB)? {
        return Err(Error::ReadOnly);
    }
    // SQLite does not wait for a lock on behalf of a transaction that began by reading.
    connection.set_transaction_behavior(TransactionBehavior::Immediate);
    if version.is_none() {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    // A commit survives the process at once, and a power cut from the next checkpoint. Neither
    // damages the file.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 0",
    )?;
    schema::make_current(&mut connection)?;
    Ok(connection)
}

/// A connection that never changes the store.
pub(crate) struct ReadOnly {
    pub(crate) connection: Connection,
    /// Set if the connection takes no locks, and so would not notice a writer.
    unlocked: Option<UnlockedFile>,
}

struct UnlockedFile {
    path: PathBuf,
    /// When it had last been written, at the time that it was opened.
    modified: SystemTime,
}

impl ReadOnly {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let path = path_in(folder).map_err(absent_if_not_found)?;
        // The file is not opened here, since closing it would end the locks that this process's
        // other connections hold.
        let modified = path.metadata().map_err(absent_if_not_found)?.modified()?;
        match open_to_read(&path, OpenFlags::empty()) {
            Ok(connection) => Ok(Self {
                connection,
                unlocked: None,
            }),
            // SQLite's locks need a log and its index, which cannot be made in a folder that we may
            // not write. But with no log there is no writer, and the file alone is the whole store.
            Err(Error::CannotOpen | Error::ReadOnly) if !path.with_file_name(LOG).exists() => {
                let escaped = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
                let uri = format!("file:{escaped}?immutable=1");
                Ok(Self {
                    connection: open_to_read(Path::new(&uri), OpenFlags::SQLITE_OPEN_URI)?,
                    unlocked: Some(UnlockedFile { path, modified }),
                })
            }
            Err(error) => Err(error),
        }
    }

    /// Fails if what has been read may be a mix of old and new pages, because a writer has come
    /// since the file was opened without locks.
    pub(crate) fn check_consistent(&self) -> Result<()> {
        if let Some(file) = &self.unlocked
            && file.path.metadata()?.modified()? != file.modified
        {
            return Err(Error::Changed);
        }
        Ok(())
    }
}

fn open_to_read(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let connection = open(
        path,
        flags | OpenFlags::SQLITE_OPEN_READ_ONLY,
        READER_TIMEOUT,
    )?;
    match Version::of(&connection)? {
        Some(_) => Ok(connection),
        None => Err(Error::Absent),
    }
}

fn absent_if_not_found(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Error::Absent,
        _ => error.into(),
    }
}
