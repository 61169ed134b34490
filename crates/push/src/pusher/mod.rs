//! What the agent holds: the spool, and the threads that empty it.

mod pace;
mod sender;
mod unsent;
mod uploader;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use unspool_profile::Profile;

use crate::parca::upload::{DebugFile, Opener};
use crate::spool::{Key, Spool};
use crate::transport::Transport;
use crate::{Backend, Settings, batch, parca};
use uploader::Uploads;

/// Our own pauses after a failure grow from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(3600);
/// A request that is cut off by the end may be stored, and then sent again after a restart. So none
/// is begun this late.
const LAST_MOMENTS: Duration = Duration::from_secs(2);
/// A trouble that may come with every profile is told this often.
const BETWEEN_NOTES: Duration = Duration::from_secs(600);

/// A request's body.
pub(crate) struct Encoded {
    pub(crate) bytes: Vec<u8>,
    /// The size that its backend's limit is on.
    pub(crate) weight: usize,
}

/// What has become of the samples and files so far.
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
    /// Files uploaded, their bytes, and the files given up on.
    pub uploads: [u64; 3],
    /// Files that are still to be offered or uploaded.
    pub waiting_uploads: u64,
}

/// What a note is about.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Dropped(&'static str),
    Warning,
    Upload,
}

struct State {
    spool: Spool,
    /// The batch that is being sent.
    under_way: Option<Key>,
    uploads: Uploads,
    counts: Counts,
    /// Since the backend last took a batch.
    has_overflowed: bool,
    /// When each was last told.
    told: BTreeMap<Topic, Instant>,
    /// Once the end has been announced, the last moment to begin a request.
    last_start: Option<Instant>,
    /// The threads that have not finished.
    threads: usize,
}

impl State {
    fn is_ending(&self) -> bool {
        self.last_start.is_some()
    }

    fn is_too_late(&self) -> bool {
        self.last_start.is_some_and(|time| Instant::now() > time)
    }

    fn drop_samples(&mut self, reason: &'static str, samples: u64) {
        *self.counts.dropped.entry(reason).or_default() += samples;
    }

    /// Gives a note if the spool has only now begun to overflow.
    fn trim(&mut self) -> Option<String> {
        let dropped = self.spool.trim(self.under_way);
        self.drop_samples("spool full", dropped);
        let is_new = dropped > 0 && !std::mem::replace(&mut self.has_overflowed, true);
        is_new.then(|| "the spool is full, so its oldest profiles are dropped".into())
    }
}

struct Shared {
    transport: Transport,
    state: Mutex<State>,
    changed: Condvar,
    say: Box<dyn Fn(String) + Send + Sync>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives a note, unless there has lately been one on its topic.
    fn say_seldom(&self, topic: Topic, note: String) {
        let mut state = self.lock();
        if state
            .told
            .get(&topic)
            .is_none_or(|time| time.elapsed() > BETWEEN_NOTES)
        {
            state.told.insert(topic, Instant::now());
            drop(state);
            (self.say)(note);
        }
    }

    /// Waits for something to do. `None` if the end comes with nothing, or with no time left.
    fn next<T>(&self, mut take: impl FnMut(&mut State) -> Option<T>) -> Option<T> {
        let mut state = self.lock();
        while !state.is_too_late() {
            match take(&mut state) {
                None if !state.is_ending() => {
                    state = self
                        .changed
                        .wait(state)
                        .unwrap_or_else(PoisonError::into_inner)
                }
                taken => return taken,
            }
        }
        None
    }

    /// Pauses after this many failures in a row, or as the backend has asked. The end cuts short
    /// only our own pause, for one last try; the result is whether there is to be another.
    fn pause(&self, failures: u32, asked: Option<Duration>) -> bool {
        let own = FIRST_PAUSE
            .saturating_mul(1 << failures.saturating_sub(1).min(16))
            .min(LONGEST_PAUSE);
        // A fleet must not come back all at once.
        let chance = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .subsec_micros()
            % 1000;
        let own = own.mul_f64(0.5 + f64::from(chance) / 2000.0);
        let length = asked.map_or(own, |asked| asked.min(LONGEST_ASKED_PAUSE).max(own));
        let state = self.lock();
        let was_ending = state.is_ending();
        let (state, _) = self
            .changed
            .wait_timeout_while(state, length, |state| !state.is_ending())
            .unwrap_or_else(PoisonError::into_inner);
        !state.is_ending() || !was_ending && asked.is_none()
    }
}

/// Sends profiles to one backend.
pub struct Pusher(Arc<Shared>);

impl Pusher {
    /// Starts with what an earlier one left in `spool`, which may grow to `spool_bytes`. `say` gets
    /// notes for the user.
    pub fn start(
        settings: Settings,
        spool: Option<&Path>,
        spool_bytes: u64,
        say: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let works: &[fn(&Shared)] = if settings.backend == Backend::Parca {
            &[sender::run, uploader::run]
        } else {
            &[sender::run]
        };
        for warning in &settings.warnings {
            say(warning.clone());
        }
        let transport = Transport::new(settings)?;
        let opened = Spool::open(spool, spool_bytes);
        let spool = opened.map_err(|error| {
            format!(
                "cannot use the spool in {}: {error}",
                spool.unwrap_or(Path::new("")).display()
            )
        })?;
        let mut state = State {
            spool,
            under_way: None,
            uploads: Uploads::default(),
            counts: Counts::default(),
            has_overflowed: false,
            told: BTreeMap::new(),
            last_start: None,
            threads: works.len(),
        };
        for reason in ["backlog", "damaged", "rejected", "too large", "too old"] {
            state.drop_samples(reason, 0);
        }
        if let Some(note) = state.trim() {
            say(note);
        }
        let shared = Arc::new(Shared {
            transport,
            state: state.into(),
            changed: Condvar::new(),
            say: Box::new(say),
        });
        for &work in works {
            let shared = shared.clone();
            let run = move || {
                work(&shared);
                shared.lock().threads -= 1;
                shared.changed.notify_all();
            };
            std::thread::Builder::new()
                .name("unspool-push".into())
                .spawn(run)
                .map_err(|error| error.to_string())?;
        }
        Ok(Self(shared))
    }

    /// Whether the profile's frames in files must be named before [`Pusher::push`]. Parca names
    /// them itself, unless it lacks one of the files.
    pub fn needs_names(&self, profile: &Profile) -> bool {
        let state = self.0.lock();
        self.0.transport.settings.backend != Backend::Parca
            || profile
                .mappings
                .iter()
                .filter_map(DebugFile::id_of)
                .any(|id| state.uploads.is_lacking(&id))
    }

    /// Spools a profile of CPU samples. For Parca, `debug_file` gives the way to the file that
    /// names the frames of the mapping with an index, unless it has gone.
    pub fn push(&self, profile: Profile, debug_file: impl Fn(usize) -> Option<Opener>) {
        if self.0.transport.settings.backend != Backend::Parca {
            return self.spool(profile);
        }
        let mut cannot_name = vec![false; profile.mappings.len()];
        for (index, mapping) in profile.mappings.iter().enumerate() {
            let Some(id) = DebugFile::id_of(mapping) else {
                continue;
            };
            let is_wanted = self.0.lock().uploads.wants(&id);
            if is_wanted && let Some(open) = debug_file(index) {
                self.0
                    .lock()
                    .uploads
                    .add(DebugFile::new(id.clone(), mapping, open));
            }
            let uploads = &self.0.lock().uploads;
            cannot_name[index] = uploads.is_lacking(&id) || !uploads.is_known(&id);
        }
        for part in parca::separate(&profile, &cannot_name) {
            self.spool(part);
        }
    }

    fn spool(&self, profile: Profile) {
        if profile.samples.is_empty() {
            return;
        }
        let time = profile
            .start
            .and_then(|start| start.duration_since(UNIX_EPOCH).ok())
            .unwrap_or_default()
            .as_micros() as u64;
        let (samples, bytes) = (profile.total(), batch::pack(profile));
        let mut state = self.0.lock();
        state.spool.add(time, samples, bytes);
        let note = state.trim();
        drop(state);
        self.0.changed.notify_all();
        if let Some(note) = note {
            (self.0.say)(note);
        }
    }

    /// Counts samples that were meant for the backend, but never reached [`Pusher::push`].
    pub fn count_backlog(&self, samples: u64) {
        self.0.lock().drop_samples("backlog", samples);
    }

    /// What has become of everything so far.
    pub fn counts(&self) -> Counts {
        let state = self.0.lock();
        Counts {
            waiting: state.spool.samples().iter().sum(),
            waiting_bytes: state.spool.bytes(),
            waiting_uploads: state.uploads.unfinished(),
            ..state.counts.clone()
        }
    }

    /// Sends what it can by `deadline`. What then waits in memory counts as dropped, and the rest
    /// stays in the spool.
    pub fn finish(&self, deadline: Instant) -> Counts {
        let mut state = self.0.lock();
        let patience = deadline.saturating_duration_since(Instant::now());
        state.last_start = Some(deadline - LAST_MOMENTS.min(patience / 2));
        self.0.changed.notify_all();
        let (state, _) = self
            .0
            .changed
            .wait_timeout_while(state, patience, |state| state.threads > 0)
            .unwrap_or_else(PoisonError::into_inner);
        let ([waiting, in_memory], mut counts) = (state.spool.samples(), state.counts.clone());
        counts.dropped.insert("shutdown", in_memory);
        Counts {
            waiting,
            waiting_bytes: state.spool.bytes(),
            waiting_uploads: state.uploads.unfinished(),
            ..counts
        }
    }
}
