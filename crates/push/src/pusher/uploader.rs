//! The thread that offers files to Parca, so that a large one holds up no profile.

use super::shared::{AfterPause, Shared, Topic};
use super::upload_queue::Offer;
use crate::parca::{DebugFile, Outcome, Uploader};
use crate::verdict::{Failure, Verdict};

/// A file is given up after this many failures that may be its own fault.
const MAX_TRIES: u32 = 3;

pub(super) fn run(shared: &Shared) {
    let mut uploader = Uploader::new(&shared.transport);
    let mut failures = 0;
    while let Some(mut offer) = shared.next_work(|state| state.uploads.waiting.pop_front()) {
        match shared.transport.block_on(uploader.offer(&mut offer.file)) {
            Ok(outcome) => {
                failures = 0;
                on_outcome(shared, &offer.file, outcome);
            }
            Err(failure) => {
                failures += 1;
                on_failure(shared, offer, &failure);
                // A rejection is of that one file, so the next need not wait.
                if failure.verdict != Verdict::Rejected
                    && shared.pause(failures, failure.delay) == AfterPause::Stop
                {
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
        Outcome::UnderWay => state.uploads.postpone(file),
        Outcome::Gone => state.uploads.forget(file),
        Outcome::NotWanted => state.uploads.mark_done(file),
        Outcome::Uploaded(bytes) => {
            state.uploads.mark_done(file);
            state.counts.uploads.files += 1;
            state.counts.uploads.bytes += bytes;
        }
    }
}

fn on_failure(shared: &Shared, mut offer: Offer, failure: &Failure) {
    let mut state = shared.lock();
    // This gets no note: profiles cannot get there either, and their thread says so.
    if failure.verdict == Verdict::Unreachable {
        state.uploads.waiting.push_back(offer);
        return;
    }
    let note = describe(&offer.file, failure);
    state.uploads.mark_failed(&offer.file);
    match failure.verdict {
        Verdict::Refused | Verdict::Throttled => state.uploads.waiting.push_back(offer),
        Verdict::Unavailable | Verdict::ServerError if offer.failed_tries + 1 < MAX_TRIES => {
            offer.failed_tries += 1;
            state.uploads.waiting.push_back(offer);
        }
        _ => {
            state.counts.uploads.failures += 1;
            state.uploads.postpone(&offer.file);
        }
    }
    drop(state);
    shared.say_seldom(Topic::Upload, note);
}

fn describe(file: &DebugFile, failure: &Failure) -> String {
    let hint = if file.goes_to_server() {
        " (Parca ends an upload after its --http-read-timeout, 5s by default)"
    } else {
        ""
    };
    format!(
        "cannot upload {}: {}{hint}; until it can, the agent names its frames",
        file.path, failure.cause
    )
}
