//! Why a format could not be chosen or a profile could not be read.

use std::io;
use std::path::PathBuf;

/// Why a format could not be chosen or a profile could not be read.
///
/// Each message is complete, cause included. A reader does not know its file's name, so the caller
/// adds that.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file's name ends in no known extension.
    #[error("cannot tell the format of {} from its name; use {known}", .path.display())]
    UnknownExtension {
        /// The file.
        path: PathBuf,
        /// The known extensions, as a list.
        known: String,
    },
    /// The reader failed.
    #[error("{0}")]
    Io(io::Error),
    /// The input is something other than pprof, or too damaged to tell.
    #[error("not a pprof profile: {0}")]
    NotPprof(String),
    /// The input is in no format that can be read, or holds nothing.
    #[error("{0}")]
    Unreadable(String),
    /// A line of folded text is malformed.
    #[error("line {number}: {problem}")]
    BadLine {
        /// The first line is 1.
        number: usize,
        /// What is wrong with it.
        problem: String,
    },
    /// Two profiles cannot be compared.
    #[error("{0}")]
    Incomparable(String),
    /// The input is cut short, corrupt, or contradicts itself.
    #[error("the profile is damaged: {0}")]
    Damaged(String),
    /// The input is pprof, but holds something that a [`Profile`](crate::Profile) cannot represent.
    #[error("the profile is not supported: {0}; try `go tool pprof`")]
    Unsupported(String),
    /// The profile does not have the sample type that was asked for.
    #[error("it has no sample type called {wanted}, only {available}")]
    NoSampleType {
        /// What was asked for.
        wanted: String,
        /// The types that it has, as a list.
        available: String,
    },
    /// A stack has more frames than this, which is all that any reader accepts.
    #[error(
        "the profile is too deep: a stack exceeds the limit of {0} frames, \
         inlined ones included"
    )]
    TooDeep(usize),
    /// A small file stands for vast stacks: more than this many frames for each of its bytes.
    #[error(
        "the profile is too large: its inlined functions exceed the limit of {0} frames \
         for each byte of the file"
    )]
    TooMuchInlined(usize),
    /// The input is larger than [`Profile::read`](crate::Profile::read) accepts.
    #[error("the profile is too large: {what} exceeds the limit of {} MiB", .limit >> 20)]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// The limit, in bytes.
        limit: usize,
    },
}
