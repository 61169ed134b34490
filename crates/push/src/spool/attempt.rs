//! What the spool hands to the thread that sends, for one try of one batch.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use unspool_profile::Profile;

use super::batch::Batch;
use super::file_name::Key;

/// The tries of a batch that have failed in a way that may be its own fault.
#[derive(Clone, Copy, Default)]
pub(crate) struct FailedTries {
    pub(crate) all: u32,
    /// Those that the server answered with an error of its own, such as HTTP 500.
    pub(crate) server_errors: u32,
}

/// Where the bytes of a batch are.
#[derive(Clone)]
pub(super) enum Place {
    File(PathBuf),
    Memory(Arc<[u8]>),
}

/// One try to send a batch. It can be read without a lock on the spool.
pub(crate) struct Attempt {
    pub(crate) key: Key,
    /// As they were before this try.
    pub(crate) failed_tries: FailedTries,
    pub(super) place: Place,
    /// What belongs after the bytes in its place.
    pub(super) appendix: Vec<u8>,
    /// If it is still at hand, the bytes need not be read.
    pub(super) profile: Option<Profile>,
}

impl Attempt {
    /// `None` if the batch is damaged or has gone.
    pub(crate) fn read(self) -> Option<Batch> {
        if let Some(profile) = self.profile {
            return Some(Batch {
                profile,
                settled: Vec::new(),
            });
        }
        let mut bytes = match self.place {
            Place::File(path) => fs::read(path).ok()?,
            Place::Memory(bytes) => bytes.to_vec(),
        };
        bytes.extend(self.appendix);
        Batch::decode(self.key.version, &bytes)
    }
}
