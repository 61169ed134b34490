//! The tables, their versions, and the way from one version to the next.
//!
//! A change to the tables needs a new version, a migration here, and a fixture that the last
//! release has written. A new measure, label or language is no such change: they are all data.

use rusqlite::Connection;

use crate::error::{Error, Result};

/// The `application_id` in the file's header, which spells `unsp`.
const APPLICATION: i32 = 0x756e_7370;

/// The id of the measure `samples`, which every store has.
pub(crate) const SAMPLES: i64 = 1;

/// The `user_version` in the file's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    /// Its only measure is CPU samples, and only threads have labels.
    One = 1,
    Two = 2,
}

const CURRENT: Version = Version::Two;

/// Times are microseconds since 1970, and a blob is a list of numbers in LEB128.
///
/// An interval has a row in `intervals` for each of its measures, so a query reads only the measure
/// that it asks for. In a row, the samples that have the same thread labels, pid and labels of
/// their own are a *group*. `totals`, `counts` and `labels` list the groups in the same order.
const TABLES: &str = "
CREATE TABLE intervals (
    id INTEGER PRIMARY KEY,
    start INTEGER NOT NULL,
    end INTEGER NOT NULL,
    period INTEGER NOT NULL,  -- nanoseconds of CPU time in a sample; 0 for any other measure
    lost INTEGER NOT NULL,
    totals BLOB NOT NULL,     -- for each group: its label set, its pid and the sum of its values
    measure INTEGER NOT NULL DEFAULT 1
);
CREATE INDEX intervals_by_end ON intervals (end, start);
CREATE TABLE counts (
    id INTEGER PRIMARY KEY,   -- the same as in intervals
    counts BLOB NOT NULL      -- for each group: its length in bytes, and for each of its stacks
                              -- the rise from the last stack's id, and the value
);
CREATE TABLE label_sets (
    id INTEGER PRIMARY KEY,
    labels TEXT NOT NULL UNIQUE  -- a JSON object, with a thread's labels and its name
);
CREATE TABLE stacks (
    id INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    frames BLOB NOT NULL,     -- leaf first
    cut TEXT                  -- why it does not reach its root
);
CREATE TABLE frames (
    id INTEGER PRIMARY KEY,
    mapping INTEGER NOT NULL,
    address INTEGER NOT NULL, -- or, for a named frame that is in no file, a hash of its names
    lines BLOB,               -- pairs of function and line, innermost first; null until looked up
    language TEXT,            -- null if it is not known
    execution INTEGER,        -- 0 native, 1 kernel, 2 JIT, 3 interpreted; null in a row that
                              -- version 1 wrote, for which the mapping's path tells both
    UNIQUE (mapping, address)
);
CREATE INDEX frames_to_name ON frames (mapping) WHERE lines IS NULL;
CREATE TABLE mappings (
    id INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    path TEXT NOT NULL,
    build_id TEXT,
    code_hash INTEGER,
    start INTEGER NOT NULL,
    end INTEGER NOT NULL,
    file_offset INTEGER NOT NULL
);
CREATE TABLE functions (
    id INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    name TEXT NOT NULL,
    file TEXT
);
";

/// The rest of the tables, which version 1 lacks.
const TABLES_SINCE_VERSION_2: &str = "
CREATE TABLE measures (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    unit TEXT NOT NULL,
    UNIQUE (name, unit)
);
INSERT INTO measures VALUES (1, 'samples', 'count');
CREATE TABLE sample_labels (
    id INTEGER PRIMARY KEY,   -- the same as in intervals; there is no row if no sample has labels
    names TEXT NOT NULL,      -- a JSON array
    labels BLOB NOT NULL      -- for each group: its length in bytes, and for each of its labels an
                              -- index into names, the length of the value, and the value
);
";

/// SQLite adds a column without rewriting any row, and gives the old rows its default. So a store
/// of any size is migrated at once, in a few pages of disk.
const COLUMNS_SINCE_VERSION_2: &str = "
ALTER TABLE intervals ADD COLUMN measure INTEGER NOT NULL DEFAULT 1;
ALTER TABLE frames ADD COLUMN language TEXT;
ALTER TABLE frames ADD COLUMN execution INTEGER;
";

impl Version {
    /// That of an open file, or `None` if the file is empty. A file that is no store, or is a later
    /// release's, is an error.
    pub(crate) fn of(connection: &Connection) -> Result<Option<Self>> {
        let select = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                      FROM pragma_application_id, pragma_user_version";
        let (application, version, tables): (i32, i32, i64) =
            connection.query_row(select, [], |row| row.try_into())?;
        match (application, version) {
            (0, 0) if tables == 0 => Ok(None),
            (APPLICATION, 1) => Ok(Some(Self::One)),
            (APPLICATION, 2) => Ok(Some(Self::Two)),
            (APPLICATION, 3..) => Err(Error::Newer {
                version,
                known: CURRENT as i32,
            }),
            _ => Err(Error::Foreign),
        }
    }
}

/// Gives an empty file its tables, or migrates an older store. It is one transaction, so after a
/// kill or on a full disk the store is wholly of one version or wholly of the other.
pub(crate) fn make_current(connection: &mut Connection) -> Result<()> {
    let first_step = match Version::of(connection)? {
        None => TABLES,
        Some(Version::One) => COLUMNS_SINCE_VERSION_2,
        Some(Version::Two) => return Ok(()),
    };
    let transaction = connection.transaction()?;
    transaction.execute_batch(first_step)?;
    transaction.execute_batch(TABLES_SINCE_VERSION_2)?;
    transaction.pragma_update(None, "application_id", APPLICATION)?;
    transaction.pragma_update(None, "user_version", CURRENT as i32)?;
    transaction.commit()?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_that_runs_out_of_room_changes_nothing_and_can_be_tried_again() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let old = include_bytes!("../tests/fixtures/e0e9920/profiles.db");
        std::fs::write(&file, old).unwrap();

        // SQLite fails at this limit as it does on a full disk. Each try has one page more.
        let mut pages = old.len() as i64 / 4096;
        let mut failures = 0;
        loop {
            let mut connection = Connection::open(&file).unwrap();
            connection
                .pragma_update(None, "max_page_count", pages)
                .unwrap();
            let Err(error) = make_current(&mut connection) else {
                assert_eq!(Version::of(&connection).unwrap(), Some(Version::Two));
                break;
            };
            assert!(matches!(error, Error::Full), "{error}");
            drop(connection);
            assert!(std::fs::read(&file).unwrap() == old);
            failures += 1;
            pages += 1;
        }
        // Two tables and one index are new.
        assert_eq!(failures, 3);
    }
}
