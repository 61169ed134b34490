//! The thread that offers files to Parca, so that a large one holds up no profile.
//!
//! An upload can be impossible: by default the server gives a request 5 seconds to arrive, whatever
//! its size. So we keep track of the files that it lacks, and the agent names their frames itself.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Shared, Topic};
use crate::parca::upload::{DebugFile, Outcome, Session};
use crate::verdict::{Failure, Verdict};

/// A file that finds no room is offered when it is next sampled.
const MAX_WAITING: usize = 1024;
const MAX_KNOWN: usize = 1 << 16;
/// For failures that may be the file's own.
const TRIES: u32 = 3;
/// A file that was given up is offered again after this long, and twice as long each time. The
/// server lets nobody begin again for 17 minutes, but someone else's upload may have finished by
/// then.
const FIRST_REST: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(24 * 3600);

/// A file that has been offered.
#[derive(Default)]
struct Known {
    stage: Stage,
    /// An attempt has failed, and the server has not got the file since.
    has_failed: bool,
    rests: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    /// In the queue, or being offered.
    #[default]
    Waiting,
    RestingUntil(Instant),
    /// The server has it, or does not want it.
    Done,
}

#[derive(Default)]
pub(super) struct Uploads {
    /// With the failed tries that each has had.
    waiting: VecDeque<(DebugFile, u32)>,
    /// By the ids of the files.
    known: FxHashMap<String, Known>,
    /// The last attempt has failed, so the files that wait behind it may wait long.
    is_failing: bool,
}

impl Uploads {
    pub(super) fn is_known(&self, id: &str) -> bool {
        self.known.contains_key(id)
    }

    pub(super) fn is_lacking(&self, id: &str) -> bool {
        self.known.get(id).is_some_and(|known| {
            known.has_failed || self.is_failing && known.stage == Stage::Waiting
        })
    }

    pub(super) fn unfinished(&self) -> u64 {
        self.known
            .values()
            .filter(|known| known.stage == Stage::Waiting)
            .count() as u64
    }

    /// Whether the file is to be offered now.
    pub(super) fn wants(&self, id: &str) -> bool {
        let is_due = |known: &Known| matches!(known.stage, Stage::RestingUntil(time) if time <= Instant::now());
        self.known.get(id).is_none_or(is_due) && self.waiting.len() < MAX_WAITING
    }

    pub(super) fn add(&mut self, file: DebugFile) {
        // The server remembers, so forgetting costs only questions.
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.of(&file).stage = Stage::Waiting;
        self.waiting.push_back((file, 0));
    }

    fn of(&mut self, file: &DebugFile) -> &mut Known {
        self.known.entry(file.id.clone()).or_default()
    }

    fn finish(&mut self, file: &DebugFile) {
        *self.of(file) = Known {
            stage: Stage::Done,
            ..Known::default()
        };
    }

    fn rest(&mut self, file: &DebugFile) {
        let known = self.of(file);
        known.has_failed = true;
        known.stage = Stage::RestingUntil(
            Instant::now() + (FIRST_REST * (1 << known.rests.min(16))).min(LONGEST_REST),
        );
        known.rests += 1;
    }
}

pub(super) fn run(shared: &Shared) {
    let mut session = Session::new(&shared.transport);
    let mut failures = 0;
    while let Some((mut file, tries)) = shared.next(|state| state.uploads.waiting.pop_front()) {
        match shared.transport.block_on(session.offer(&mut file)) {
            Ok(outcome) => {
                failures = 0;
                on_outcome(shared, &file, outcome);
            }
            Err(failure) => {
                failures += 1;
                on_failure(shared, file, tries, &failure);
                if failure.verdict != Verdict::Rejected && !shared.pause(failures, failure.delay) {
                    return;
                }
            }
        }
    }
}

fn on_outcome(shared: &Shared, file: &DebugFile, outcome: Outcome) {
    let mut state = shared.lock();
    state.uploads.is_failing = false;
    match outcome {
        Outcome::UnderWay => state.uploads.rest(file),
        Outcome::Gone => _ = state.uploads.known.remove(&file.id),
        Outcome::NotWanted => state.uploads.finish(file),
        Outcome::Uploaded(bytes) => {
            state.uploads.finish(file);
            state.counts.uploads[0] += 1;
            state.counts.uploads[1] += bytes;
        }
    }
}

fn on_failure(shared: &Shared, file: DebugFile, tries: u32, failure: &Failure) {
    let hint = if file.has_begun() {
        " (Parca ends an upload after its --http-read-timeout, 5s by default)"
    } else {
        ""
    };
    let note = format!(
        "cannot upload {}: {}{hint}; until it can, the agent names its frames",
        file.path, failure.cause
    );
    let mut state = shared.lock();
    // The profiles cannot get there either, which the other thread says.
    if failure.verdict == Verdict::Unreachable {
        return state.uploads.waiting.push_back((file, tries));
    }
    state.uploads.is_failing = true;
    state.uploads.of(&file).has_failed = true;
    match failure.verdict {
        Verdict::Refused | Verdict::Throttled => state.uploads.waiting.push_back((file, tries)),
        Verdict::Later | Verdict::Doubtful if tries + 1 < TRIES => {
            state.uploads.waiting.push_back((file, tries + 1))
        }
        _ => {
            state.counts.uploads[2] += 1;
            state.uploads.rest(&file);
        }
    }
    drop(state);
    shared.say_seldom(Topic::Upload, note);
}
