//! Errors that say what failed, on what, and what to do about it.

use std::fmt::Display;

/// Why a recording could not start or go on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// The result of setting up or running a recording.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Adds to a failure what was being done.
pub trait Context<T> {
    /// Turns a failure into `cannot ACTION: CAUSE`.
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error(format!("cannot {action}: {cause}")))
    }
}
