//! Why a store could not be used.

use std::io;

use rusqlite::ErrorCode;
use rusqlite::ffi::SQLITE_IOERR_SHMSIZE;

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
    #[error("its {} is not a store of unspool's", crate::schema::FILE)]
    Foreign,
    /// A later release wrote it.
    #[error("its schema is version {0}, and this release knows only up to {known}; upgrade unspool", known = crate::schema::VERSION)]
    Newer(i32),
    /// It contradicts itself.
    #[error("it is damaged ({0}); move it away, and the agent starts a new one")]
    Damaged(String),
    /// It may be read, and not written.
    #[error("it is read-only")]
    ReadOnly,
    /// Another connection has kept it from us for longer than we wait.
    #[error("another program has it locked")]
    Locked,
    /// There is no room to write.
    #[error("the disk is full")]
    Full,
    /// A query names a label that no profile has.
    #[error("it has no label called {0}; it has {1}")]
    UnknownLabel(String, String),
    /// The folder or its file cannot be used.
    #[error("{0}{remedy}", remedy = if .0.kind() == io::ErrorKind::PermissionDenied { "; a store is private to its owner, so try sudo" } else { "" })]
    Io(io::Error),
    /// Any other failure of SQLite.
    #[error("{0}")]
    Database(String),
}

/// The result of using a store.
pub type Result<T> = std::result::Result<T, Error>;

// Not a source, or its words would be shown twice.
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
        match (error.sqlite_error_code(), &error) {
            (Some(ErrorCode::DiskFull), _) => Self::Full,
            (Some(ErrorCode::DatabaseBusy), _) => Self::Locked,
            // Even a reader must make the log's index.
            (_, rusqlite::Error::SqliteFailure(failure, _))
                if failure.extended_code.get() == SQLITE_IOERR_SHMSIZE =>
            {
                Self::Full
            }
            (Some(ErrorCode::NotADatabase), _) => Self::Foreign,
            (Some(ErrorCode::DatabaseCorrupt), _) => Self::Damaged(error.to_string()),
            (_, rusqlite::Error::QueryReturnedNoRows) => {
                Self::Damaged("a row that another refers to is missing".into())
            }
            _ => Self::Database(error.to_string()),
        }
    }
}
