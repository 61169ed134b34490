//! What holds the code of a mapping.

use std::cell::OnceCell;
use std::rc::Rc;

use unspool_linux::perf::Mapped;

use super::copied_text::Probes;
use super::file::{FileId, MappedFile};
use super::locate::is_anonymous;

#[derive(Clone)]
pub(crate) enum Backing {
    File {
        file: Rc<MappedFile>,
        /// What to take from an address to get its offset in the file.
        bias: u64,
    },
    Anonymous,
    /// Anonymous memory where a file's code was, which may yet become a copy of it.
    PossibleCopy(Rc<PossibleCopy>),
    /// A worker has yet to find out which of the others it is.
    Opening(Rc<Opening>),
}

/// Some programs move their code onto anonymous huge pages. It counts as its file's once the bytes
/// match.
pub(crate) struct PossibleCopy {
    pub(super) file: Rc<MappedFile>,
    pub(super) bias: u64,
    pub(super) probes: Probes,
}

/// A mapping whose file a worker is looking at. Every address space that has the mapping shares
/// this, and so learns the outcome.
pub(crate) struct Opening {
    pub(super) number: u64,
    /// A thread that had the mapping.
    pub(super) tid: u32,
    pub(super) mapped: Mapped,
    /// Never [`Backing::Opening`].
    pub(super) outcome: OnceCell<Backing>,
}

/// What a sample needs before it can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Awaited {
    /// The outcome of the [`Opening`] with this number.
    Opening(u64),
    /// A file's table.
    Table(FileId),
    /// Some of a file's instructions.
    Code(FileId),
    /// Something that a language runtime is reading.
    Runtime,
}

impl Backing {
    /// What it is by now.
    pub(crate) fn current(&self) -> &Self {
        match self {
            Self::Opening(opening) => opening.outcome.get().unwrap_or(self),
            _ => self,
        }
    }

    /// What to wait for, if it is not yet known what this is.
    pub(crate) fn awaited(&self) -> Option<Awaited> {
        match self.current() {
            Self::Opening(opening) => Some(Awaited::Opening(opening.number)),
            _ => None,
        }
    }

    /// Whether the two have the same bytes at any address that both cover. `self` is the older.
    pub(crate) fn agrees_with(&self, newer: &Self) -> bool {
        match (self.current(), newer.current()) {
            (Self::Anonymous, Self::Anonymous) => true,
            (
                Self::File { file, bias },
                Self::File {
                    file: other,
                    bias: other_bias,
                },
            ) => Rc::ptr_eq(file, other) && bias == other_bias,
            // A file that has been opened may since have been rewritten, so then its inode proves
            // nothing. Memory that a JIT compiler shares with itself stays what it is.
            (Self::Opening(_) | Self::Anonymous, Self::Opening(other)) => {
                matches!(self, Self::Opening(own) if own.has_place_of(other))
            }
            _ => false,
        }
    }

    /// Whether it is anonymous memory that may be, or become, a copy of a file's code.
    pub(crate) fn may_be_copy(&self) -> bool {
        match self.current() {
            Self::PossibleCopy(_) => true,
            Self::Opening(opening) => is_anonymous(&opening.mapped),
            Self::File { .. } | Self::Anonymous => false,
        }
    }
}

impl Opening {
    /// Whether the two map the same inode, with the same offset at any one address.
    fn has_place_of(&self, other: &Self) -> bool {
        let place = |mapped: &Mapped| {
            (
                mapped.device,
                mapped.inode,
                mapped.addresses.start.wrapping_sub(mapped.offset),
            )
        };
        place(&self.mapped) == place(&other.mapped)
    }
}

impl PossibleCopy {
    /// The file's code, if thread `tid` has a copy of it by now.
    pub(crate) fn confirm(&self, tid: u32) -> Option<Backing> {
        if !self.probes.are_in_memory_of(tid) {
            return None;
        }
        Some(Backing::File {
            file: self.file.clone(),
            bias: self.bias,
        })
    }
}
