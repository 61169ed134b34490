//! What has become of the samples and files that a pusher was given.

use std::collections::BTreeMap;

/// What has become of the samples and files so far.
///
/// Samples are CPU samples. In any other measure, each value that is not zero counts as one.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Counts {
    /// Samples that the backend has taken.
    pub sent: u64,
    /// The bytes of the requests that it took them in.
    pub sent_bytes: u64,
    /// Samples that it will never get, by why.
    pub dropped: BTreeMap<&'static str, u64>,
    /// Samples in the spool.
    pub waiting: u64,
    /// The spool's size.
    pub waiting_bytes: u64,
    /// Requests that have failed.
    pub failures: u64,
    /// The files for Parca.
    pub uploads: UploadCounts,
    /// Files that are still to be offered or uploaded.
    pub waiting_uploads: u64,
}

/// What has become of the files that were offered to Parca.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UploadCounts {
    /// Files that were uploaded.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// How often a file was given up on.
    pub failures: u64,
}

/// Why the backend will never get some samples.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DropReason {
    /// The agent fell behind, and never spooled them.
    Backlog,
    Damaged,
    Rejected,
    /// They were waiting in memory when the agent ended.
    Shutdown,
    SpoolFull,
    TooLarge,
    TooOld,
}

impl DropReason {
    /// These are listed from the start, with a count of zero, so that their metrics exist.
    const WHILE_RUNNING: [Self; 6] = [
        Self::Backlog,
        Self::Damaged,
        Self::Rejected,
        Self::SpoolFull,
        Self::TooLarge,
        Self::TooOld,
    ];

    /// As it is in the metrics and in notes.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Backlog => "backlog",
            Self::Damaged => "damaged",
            Self::Rejected => "rejected",
            Self::Shutdown => "shutdown",
            Self::SpoolFull => "spool full",
            Self::TooLarge => "too large",
            Self::TooOld => "too old",
        }
    }
}

impl Counts {
    pub(super) fn new() -> Self {
        let mut counts = Self::default();
        for reason in DropReason::WHILE_RUNNING {
            counts.add_dropped(reason, 0);
        }
        counts
    }

    pub(super) fn add_dropped(&mut self, reason: DropReason, samples: u64) {
        *self.dropped.entry(reason.name()).or_default() += samples;
    }
}
