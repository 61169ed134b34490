//! The files that wait to be offered to Parca, and what has come of those that were.
//!
//! An upload can be impossible: by default the server gives a request 5 seconds to arrive, whatever
//! its size. So we keep track of the files that it lacks, and the agent names their frames itself.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::parca::DebugFile;

/// A file that finds no room is offered when it is next sampled.
const MAX_WAITING: usize = 1024;
const MAX_KNOWN: usize = 1 << 16;
/// A file that was given up is offered again after this long, and twice as long each time. The
/// server lets nobody begin again for 17 minutes, but someone else's upload may have finished by
/// then.
const FIRST_DELAY: Duration = Duration::from_secs(60);
const LONGEST_DELAY: Duration = Duration::from_secs(24 * 3600);

/// A file in the queue.
pub(super) struct Offer {
    pub(super) file: DebugFile,
    /// Its tries that have failed in a way that may be its own fault.
    pub(super) failed_tries: u32,
}

/// A file that is or has been in the queue.
#[derive(Default)]
struct Known {
    stage: Stage,
    /// An attempt has failed, and the server has not got the file since.
    has_failed: bool,
    postponements: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    /// In the queue, or being offered.
    #[default]
    Waiting,
    PostponedUntil(Instant),
    /// The server has it, or does not want it.
    Done,
}

#[derive(Default)]
pub(super) struct UploadQueue {
    pub(super) waiting: VecDeque<Offer>,
    /// The last attempt has failed, so the files that wait behind it may wait long.
    pub(super) is_failing: bool,
    /// By the ids of the files.
    known: FxHashMap<String, Known>,
}

impl UploadQueue {
    pub(super) fn is_known(&self, id: &str) -> bool {
        self.known.contains_key(id)
    }

    /// Whether the server is without the file, and may not get it soon.
    pub(super) fn is_lacking(&self, id: &str) -> bool {
        let Some(known) = self.known.get(id) else {
            return false;
        };
        known.has_failed || (self.is_failing && known.stage == Stage::Waiting)
    }

    pub(super) fn unfinished(&self) -> u64 {
        self.known
            .values()
            .filter(|known| known.stage == Stage::Waiting)
            .count() as u64
    }

    /// Whether the file is to be added now.
    pub(super) fn is_due(&self, id: &str) -> bool {
        if self.waiting.len() >= MAX_WAITING {
            return false;
        }
        match self.known.get(id).map(|known| known.stage) {
            None => true,
            Some(Stage::PostponedUntil(time)) => time <= Instant::now(),
            Some(Stage::Waiting | Stage::Done) => false,
        }
    }

    pub(super) fn add(&mut self, file: DebugFile) {
        // The server remembers which files it has, so forgetting them costs only questions.
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.entry(&file).stage = Stage::Waiting;
        self.waiting.push_back(Offer {
            file,
            failed_tries: 0,
        });
    }

    pub(super) fn mark_done(&mut self, file: &DebugFile) {
        *self.entry(file) = Known {
            stage: Stage::Done,
            ..Known::default()
        };
    }

    pub(super) fn mark_failed(&mut self, file: &DebugFile) {
        self.is_failing = true;
        self.entry(file).has_failed = true;
    }

    /// Gives up on a file for now. It is added again if it is sampled after a delay.
    pub(super) fn postpone(&mut self, file: &DebugFile) {
        let known = self.entry(file);
        let delay = FIRST_DELAY * (1 << known.postponements.min(16));
        known.stage = Stage::PostponedUntil(Instant::now() + delay.min(LONGEST_DELAY));
        known.has_failed = true;
        known.postponements += 1;
    }

    pub(super) fn forget(&mut self, file: &DebugFile) {
        self.known.remove(&file.id);
    }

    fn entry(&mut self, file: &DebugFile) -> &mut Known {
        self.known.entry(file.id.clone()).or_default()
    }
}
