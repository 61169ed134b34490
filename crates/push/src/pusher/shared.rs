//! What the pusher's threads and its caller share, and how the threads wait.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::counts::{Counts, DropReason};
use super::upload_queue::UploadQueue;
use crate::spool::{Key, Spool};
use crate::transport::Transport;

/// Our own pauses after a failure grow from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(3600);
/// A trouble that may come with every profile is told this often.
const BETWEEN_NOTES: Duration = Duration::from_secs(600);

/// What a note is about.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Dropped(DropReason),
    Warning,
    Upload,
}

/// What a thread does after a pause.
#[derive(PartialEq, Eq)]
pub(super) enum AfterPause {
    TryAgain,
    Stop,
}

pub(super) struct State {
    pub(super) spool: Spool,
    /// The batch that is being sent, which a full spool must not drop.
    pub(super) under_way: Option<Key>,
    pub(super) uploads: UploadQueue,
    pub(super) counts: Counts,
    /// The spool has dropped a batch since the backend last took one.
    pub(super) has_overflowed: bool,
    /// Once the agent is ending, the last moment to begin a request.
    pub(super) last_start: Option<Instant>,
    /// The threads that have not finished.
    pub(super) threads: usize,
    /// When there was last a note on each topic.
    told: BTreeMap<Topic, Instant>,
}

impl State {
    pub(super) fn new(spool: Spool) -> Self {
        Self {
            spool,
            under_way: None,
            uploads: UploadQueue::default(),
            counts: Counts::new(),
            has_overflowed: false,
            last_start: None,
            threads: 0,
            told: BTreeMap::new(),
        }
    }

    fn is_ending(&self) -> bool {
        self.last_start.is_some()
    }

    pub(super) fn is_too_late(&self) -> bool {
        self.last_start.is_some_and(|time| Instant::now() > time)
    }

    /// The counts, with what waits now.
    pub(super) fn current_counts(&self) -> Counts {
        Counts {
            waiting: self.spool.samples(),
            waiting_bytes: self.spool.bytes(),
            waiting_uploads: self.uploads.unfinished(),
            ..self.counts.clone()
        }
    }

    /// Brings the spool within its limit. Gives a note if it has only now begun to overflow.
    pub(super) fn trim_spool(&mut self) -> Option<String> {
        let dropped = self.spool.trim(self.under_way);
        self.counts.add_dropped(DropReason::SpoolFull, dropped);
        if dropped == 0 || self.has_overflowed {
            return None;
        }
        self.has_overflowed = true;
        Some("the spool is full, so its oldest profiles are dropped".into())
    }
}

pub(super) struct Shared {
    pub(super) transport: Transport,
    state: Mutex<State>,
    changed: Condvar,
    on_note: Box<dyn Fn(String) + Send + Sync>,
}

impl Shared {
    pub(super) fn new(
        transport: Transport,
        state: State,
        on_note: Box<dyn Fn(String) + Send + Sync>,
    ) -> Self {
        Self {
            transport,
            state: Mutex::new(state),
            changed: Condvar::new(),
            on_note,
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Wakes the threads that wait for a change of the state.
    pub(super) fn notify(&self) {
        self.changed.notify_all();
    }

    /// Waits for as long as `condition` holds, but for no longer than `timeout`.
    pub(super) fn wait_while<'a>(
        &self,
        state: MutexGuard<'a, State>,
        timeout: Duration,
        condition: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        let result = self.changed.wait_timeout_while(state, timeout, condition);
        let (state, _) = result.unwrap_or_else(PoisonError::into_inner);
        state
    }

    /// Gives the user a note.
    pub(super) fn say(&self, note: String) {
        (self.on_note)(note);
    }

    /// The same, unless there has lately been one on its topic.
    pub(super) fn say_seldom(&self, topic: Topic, note: String) {
        let mut state = self.lock();
        if state
            .told
            .get(&topic)
            .is_some_and(|time| time.elapsed() <= BETWEEN_NOTES)
        {
            return;
        }
        state.told.insert(topic, Instant::now());
        drop(state);
        self.say(note);
    }

    /// Waits until `take` gives something to do. `None` if the agent is ending, and there is
    /// nothing left to do or no time left for it.
    pub(super) fn next_work<T>(&self, mut take: impl FnMut(&mut State) -> Option<T>) -> Option<T> {
        let mut state = self.lock();
        while !state.is_too_late() {
            let work = take(&mut state);
            if work.is_some() || state.is_ending() {
                return work;
            }
            state = self
                .changed
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    /// Pauses after this many failures in a row, and for at least as long as the backend has asked.
    pub(super) fn pause(&self, failures: u32, asked: Option<Duration>) -> AfterPause {
        let at_least = asked.unwrap_or_default().min(LONGEST_ASKED_PAUSE);
        let length = own_pause(failures).max(at_least);
        let state = self.lock();
        if state.is_ending() {
            return AfterPause::Stop;
        }
        let state = self.wait_while(state, length, |state| !state.is_ending());
        // The agent's end cuts a pause short for one last try, unless the backend asked for it.
        if state.is_ending() && asked.is_some() {
            return AfterPause::Stop;
        }
        AfterPause::TryAgain
    }
}

/// It doubles with each failure. Up to half of it is taken off at random, so that the agents of a
/// fleet do not all come back at once.
fn own_pause(failures: u32) -> Duration {
    let doublings = failures.saturating_sub(1).min(16);
    let longest = FIRST_PAUSE
        .saturating_mul(1 << doublings)
        .min(LONGEST_PAUSE);
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    let random = f64::from(now.subsec_micros() % 1000) / 1000.0;
    longest.mul_f64(0.5 + random / 2.0)
}
