//! Why a store could not be used.

use std::io;

use rusqlite::ErrorCode;
use rusqlite::ffi::SQLITE_IOERR_SHMSIZE;
use rusqlite::types::FromSqlError;

/// Why a store could not be used. The caller adds which store it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another [`crate::Writer`] has it.
    #[error("another agent is writing to it; stop that one, or give another folder")]
    InUse,
    /// The folder has no store.
    #[error("it has no profiles; give the folder that `unspool agent --data` writes to")]
    Absent,
    /// The file is something else.
    #[error("its profiles.db is not a store of unspool's")]
    Foreign,
    /// A later release wrote it.
    #[error(
        "its schema is version {version}, and this release knows only up to {known}; \
         upgrade unspool"
    )]
    Newer {
        /// The store's version.
        version: i32,
        /// The latest that this release reads.
        known: i32,
    },
    /// It contradicts itself.
    #[error("it is damaged ({0}); move it away, and the agent starts a new one")]
    Damaged(String),
    /// It may be read, and not written.
    #[error("it is read-only")]
    ReadOnly,
    /// SQLite cannot open the file, or those that it keeps beside it.
    #[error("unable to open database file")]
    CannotOpen,
    /// It was read without locks, from a folder that may not be written, and a writer came.
    #[error("it was changed while it was being read; try again")]
    Changed,
    /// Another connection has kept it from us for longer than we wait.
    #[error("another program has it locked")]
    Locked,
    /// There is no room to write.
    #[error("the disk is full")]
    Full,
    /// A query names a label that no profile has.
    #[error("it has no label called {name}; it has {}", known.join(", "))]
    UnknownLabel {
        /// What the query names.
        name: String,
        /// What it could name.
        known: Vec<String>,
    },
    /// A query asks for a measure that no profile has.
    #[error("it has no measure called {name}; it has {}", known.join(", "))]
    UnknownMeasure {
        /// What the query asks for.
        name: String,
        /// What it could ask for.
        known: Vec<String>,
    },
    /// The folder or its file cannot be used.
    #[error("{}{}", .0, remedy(.0))]
    Io(io::Error),
    /// Any other failure of SQLite.
    #[error("{0}")]
    Database(String),
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "; a store is private to its owner, so try sudo",
        _ => "",
    }
}

/// The result of using a store.
pub type Result<T> = std::result::Result<T, Error>;

// `Error::Io` has the text of the error that it holds. Were that also its source, as `#[from]`
// would make it, a user would be shown the text twice.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Io(error),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let failure = match &error {
            rusqlite::Error::SqliteFailure(failure, _) => failure,
            rusqlite::Error::QueryReturnedNoRows => {
                return Self::Damaged("a row that another refers to is missing".into());
            }
            _ => return Self::Database(error.to_string()),
        };
        // Even a reader needs room, for the index of SQLite's log.
        if failure.extended_code.get() == SQLITE_IOERR_SHMSIZE {
            return Self::Full;
        }
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::DatabaseBusy) => Self::Locked,
            Some(ErrorCode::ReadOnly) => Self::ReadOnly,
            Some(ErrorCode::CannotOpen) => Self::CannotOpen,
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            Some(ErrorCode::DatabaseCorrupt) => Self::Damaged(error.to_string()),
            _ => Self::Database(error.to_string()),
        }
    }
}

/// A column holds a value of another type than its table says.
impl From<FromSqlError> for Error {
    fn from(error: FromSqlError) -> Self {
        Self::Damaged(error.to_string())
    }
}
