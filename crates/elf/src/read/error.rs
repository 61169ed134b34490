//! What can go wrong in reading a file.

/// Why a file, or a part of it, could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The file does not start with the ELF magic number.
    #[error("not an ELF file")]
    NotElf,
    /// The file contradicts itself or ends early.
    #[error("damaged ELF file: {0}")]
    Damaged(String),
    /// The file is valid, but of a kind or size that we do not read.
    #[error("unsupported ELF file: {0}")]
    Unsupported(String),
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// The result of reading a file.
pub type Result<T> = std::result::Result<T, Error>;
