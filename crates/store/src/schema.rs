//! The tables, and opening them. A change to them needs a new version, a migration here, and a
//! fixture of its own.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use crate::{Error, Result};

pub(crate) const FILE: &str = "profiles.db";
pub(crate) const VERSION: i32 = 1;
/// `unsp`
const APPLICATION: i32 = 0x756e_7370;

/// How long a lock is waited for. The writer's caller tries again, and wants to know soon.
pub(crate) const READER_PATIENCE: Duration = Duration::from_secs(10);
const WRITER_PATIENCE: Duration = Duration::from_millis(500);

/// Times are microseconds since 1970. A list is a blob of numbers in LEB128.
const TABLES: &str = "
CREATE TABLE intervals (
    id INTEGER PRIMARY KEY, start INTEGER NOT NULL, end INTEGER NOT NULL,
    period INTEGER NOT NULL, -- nanoseconds of CPU time in a sample
    lost INTEGER NOT NULL,
    totals BLOB NOT NULL     -- for each group: label set, pid, samples
);
CREATE INDEX intervals_by_end ON intervals (end, start);
CREATE TABLE counts (
    id INTEGER PRIMARY KEY,  -- the interval's
    counts BLOB NOT NULL     -- for each group: its length in bytes, then pairs of a rise in stack id and samples
);
CREATE TABLE label_sets (id INTEGER PRIMARY KEY, labels TEXT NOT NULL UNIQUE); -- a JSON object
CREATE TABLE stacks (
    id INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE,
    frames BLOB NOT NULL,    -- leaf first
    cut TEXT                 -- why it does not reach its root
);
CREATE TABLE frames (
    id INTEGER PRIMARY KEY, mapping INTEGER NOT NULL,
    address INTEGER NOT NULL, -- or, if it came with its names, a hash of those
    lines BLOB,               -- pairs of function and line, innermost first; null until they are looked up
    UNIQUE (mapping, address)
);
CREATE INDEX frames_to_name ON frames (mapping) WHERE lines IS NULL;
CREATE TABLE mappings (
    id INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, path TEXT NOT NULL, build_id TEXT, code_hash INTEGER,
    start INTEGER NOT NULL, end INTEGER NOT NULL, file_offset INTEGER NOT NULL
);
CREATE TABLE functions (id INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, name TEXT NOT NULL, file TEXT);
";

/// The store's file, with no link on the way to it.
pub(crate) fn path_in(folder: &Path) -> std::io::Result<PathBuf> {
    Ok(folder.canonicalize()?.join(FILE))
}

fn connect(path: &Path, access: OpenFlags, patience: Duration) -> Result<(Connection, bool)> {
    let flags = access | OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(patience)?;
    connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA temp_store = MEMORY")?;
    let facts = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    match connection.query_row(facts, [], |row| <(i32, i32, i64)>::try_from(row))? {
        (0, 0, 0) => Ok((connection, false)),
        (APPLICATION, VERSION, _) => Ok((connection, true)),
        (APPLICATION, version @ VERSION.., _) => Err(Error::Newer(version)),
        _ => Err(Error::Foreign),
    }
}

pub(crate) fn open_to_read(path: &Path) -> Result<Connection> {
    let (connection, has_tables) =
        connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY, READER_PATIENCE)?;
    has_tables.then_some(connection).ok_or(Error::Absent)
}

pub(crate) fn open_to_write(path: &Path) -> Result<Connection> {
    let (mut connection, has_tables) =
        connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE, WRITER_PATIENCE)?;
    // SQLite does not wait for a lock on behalf of a transaction that began by reading.
    connection.set_transaction_behavior(TransactionBehavior::Immediate);
    // SQLite settles for reading a file that it cannot write.
    if connection.is_readonly(rusqlite::MAIN_DB)? {
        return Err(Error::ReadOnly);
    }
    if !has_tables {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    // A commit survives the process at once, and a power cut from the next checkpoint. Neither
    // damages the file.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 0",
    )?;
    if !has_tables {
        connection.execute_batch(&format!(
            "BEGIN; {TABLES} PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {VERSION}; COMMIT"
        ))?;
    }
    Ok(connection)
}

pub(crate) fn to_microseconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_micros().try_into().unwrap_or(i64::MAX))
}

pub(crate) fn from_microseconds(time: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(time.max(0) as u64)
}
