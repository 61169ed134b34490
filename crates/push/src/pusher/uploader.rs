//! The thread that offers files to Parca, so that a large one holds up no profile.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use unspool_profile::Mapping;

use super::Shared;
use crate::parca::upload::{DebugFile, Outcome, offer};
use crate::verdict::Verdict;

/// Each holds a descriptor. One that finds no room is offered when it is next sampled.
const MAX_WAITING: usize = 128;
const MAX_KNOWN: usize = 1 << 16;
const TRIES: u32 = 3;
/// An upload that was begun and not finished is stale to the server after 17 minutes.
const UNTIL_STALE: Duration = Duration::from_secs(18 * 60);

#[derive(Default)]
pub(super) struct Uploads {
    /// With the tries that each has had.
    waiting: VecDeque<(DebugFile, u32)>,
    /// The ids not to offer: never again, or not before a time.
    known: FxHashMap<String, Option<Instant>>,
}

impl Uploads {
    /// The id of the mapping's file, if that is to be offered now.
    pub(super) fn wanted(&self, mapping: &Mapping) -> Option<String> {
        let is_due =
            |id: &String| self.known.get(id).is_none_or(|until| until.is_some_and(|until| until <= Instant::now()));
        DebugFile::id_of(mapping).filter(|id| is_due(id) && self.waiting.len() < MAX_WAITING)
    }

    pub(super) fn add(&mut self, file: DebugFile) {
        // The server remembers, so forgetting costs only questions.
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(file.id.clone(), None);
        self.waiting.push_back((file, 0));
    }
}

pub(super) fn run(shared: &Shared) {
    let (mut failures, mut has_spoken) = (0, false);
    while let Some((file, tries)) = shared.next(|state| state.uploads.waiting.pop_front()) {
        let outcome = offer(&shared.transport, &file);
        let (mut state, mut pause, mut note) = (shared.lock(), None, None);
        match outcome {
            Ok(Outcome::Uploaded(bytes)) => {
                (state.counts.uploads[0], state.counts.uploads[1]) =
                    (state.counts.uploads[0] + 1, state.counts.uploads[1] + bytes)
            }
            Ok(Outcome::NotWanted) => {}
            Ok(Outcome::UnderWay) => _ = state.uploads.known.insert(file.id, Some(Instant::now() + UNTIL_STALE)),
            Err(failure) => match failure.verdict {
                Verdict::Later(asked) => {
                    state.uploads.waiting.push_back((file, tries));
                    pause = Some(asked);
                }
                Verdict::Doubtful(_) if tries + 1 < TRIES => {
                    state.uploads.waiting.push_back((file, tries + 1));
                    pause = Some(None);
                }
                _ => {
                    state.counts.uploads[2] += 1;
                    state.uploads.known.insert(file.id, Some(Instant::now() + UNTIL_STALE));
                    note = Some(format!("cannot upload {}, so its frames have no names: {}", file.path, failure.cause));
                }
            },
        }
        drop(state);
        note.filter(|_| !std::mem::replace(&mut has_spoken, true)).into_iter().for_each(&shared.say);
        failures = if pause.is_some() { failures + 1 } else { 0 };
        if pause.is_some_and(|asked| !shared.pause(failures, asked)) {
            return;
        }
    }
}
