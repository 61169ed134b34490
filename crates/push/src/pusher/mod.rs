//! What the agent holds: the spool, and the threads that empty it.

mod sender;
mod uploader;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use unspool_elf::Source;
use unspool_profile::{Mapping, Profile};

use crate::parca::upload::DebugFile;
use crate::spool::{Key, Spool};
use crate::transport::Transport;
use crate::{Backend, Settings, batch};
use uploader::Uploads;

/// The first pause after a failure, and the longest. A backend may ask for up to an hour.
const PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(60), Duration::from_secs(3600)];

/// A request's body.
pub(crate) struct Encoded {
    pub(crate) bytes: Vec<u8>,
    /// The size that its backend's limit is on.
    pub(crate) weight: usize,
    /// How many an OTLP backend could reject of it.
    pub(crate) profiles: u64,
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
}

struct State {
    spool: Spool,
    /// The batch that is being sent.
    under_way: Option<Key>,
    uploads: Uploads,
    counts: Counts,
    /// Since the backend last took a batch.
    has_overflowed: bool,
    is_ending: bool,
    /// The threads that have not finished.
    threads: usize,
}

impl State {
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

    /// Waits for something to do. `None` if the end comes with nothing.
    fn next<T>(&self, mut take: impl FnMut(&mut State) -> Option<T>) -> Option<T> {
        let mut state = self.lock();
        loop {
            match take(&mut state) {
                None if !state.is_ending => state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
                taken => return taken,
            }
        }
    }

    /// Pauses after this many failures in a row, or as the backend has asked. The end cuts short only our own pause,
    /// for one last try; the result is whether there is to be another.
    fn pause(&self, failures: u32, asked: Option<Duration>) -> bool {
        let own = PAUSES[0].saturating_mul(1 << failures.saturating_sub(1).min(16)).min(PAUSES[1]);
        // A fleet must not come back all at once.
        let chance = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().subsec_micros() % 1000;
        let own = own.mul_f64(0.5 + f64::from(chance) / 2000.0);
        let (length, state) = (asked.map_or(own, |asked| asked.min(PAUSES[2]).max(own)), self.lock());
        let was_ending = state.is_ending;
        let (state, _) = self
            .changed
            .wait_timeout_while(state, length, |state| !state.is_ending)
            .unwrap_or_else(PoisonError::into_inner);
        !state.is_ending || !was_ending && asked.is_none()
    }
}

/// Sends profiles to one backend.
pub struct Pusher(Arc<Shared>);

impl Pusher {
    /// Starts with what an earlier one left in `spool`, which may grow to `spool_bytes`. `say` gets notes for the user.
    pub fn start(
        settings: Settings,
        spool: Option<&Path>,
        spool_bytes: u64,
        say: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let works: &[fn(&Shared)] =
            if settings.backend == Backend::Parca { &[sender::run, uploader::run] } else { &[sender::run] };
        let transport = Transport::new(settings)?;
        let opened = Spool::open(spool, spool_bytes);
        let spool = opened.map_err(|error| {
            format!("cannot use the spool in {}: {error}", spool.unwrap_or(Path::new("")).display())
        })?;
        let mut state = State {
            spool,
            under_way: None,
            uploads: Uploads::default(),
            counts: Counts::default(),
            has_overflowed: false,
            is_ending: false,
            threads: works.len(),
        };
        ["backlog", "damaged", "rejected", "too large"].into_iter().for_each(|reason| state.drop_samples(reason, 0));
        state.trim().into_iter().for_each(&say);
        let shared = Arc::new(Shared { transport, state: state.into(), changed: Condvar::new(), say: Box::new(say) });
        for &work in works {
            let shared = shared.clone();
            let run = move || {
                work(&shared);
                shared.lock().threads -= 1;
                shared.changed.notify_all();
            };
            std::thread::Builder::new().name("unspool-push".into()).spawn(run).map_err(|error| error.to_string())?;
        }
        Ok(Self(shared))
    }

    /// Whether frames in files must be named before [`Pusher::push`].
    pub fn needs_names(&self) -> bool {
        self.0.transport.settings.backend != Backend::Parca
    }

    /// Spools a profile of CPU samples. For a backend that names frames itself, `debug_file` opens the file that names
    /// those of the mapping with an index.
    pub fn push(&self, profile: Profile, debug_file: impl Fn(usize) -> Option<Source>) {
        if profile.samples.is_empty() {
            return;
        }
        let mappings: &[Mapping] = if self.needs_names() { &[] } else { &profile.mappings };
        for (index, mapping) in mappings.iter().enumerate() {
            let id = self.0.lock().uploads.wanted(mapping);
            if let Some((id, source)) = id.and_then(|id| Some((id, debug_file(index)?))) {
                self.0.lock().uploads.add(DebugFile::new(id, mapping, source));
            }
        }
        let time = profile.start.and_then(|start| start.duration_since(UNIX_EPOCH).ok()).unwrap_or_default().as_micros()
            as u64;
        let (samples, bytes) = (profile.total(), batch::pack(profile));
        let mut state = self.0.lock();
        state.spool.add(time, samples, bytes);
        let note = state.trim();
        drop(state);
        self.0.changed.notify_all();
        note.into_iter().for_each(&self.0.say);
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
            ..state.counts.clone()
        }
    }

    /// Sends what it can by `deadline`. What then waits in memory counts as dropped, and the rest stays in the spool.
    pub fn finish(&self, deadline: Instant) -> Counts {
        let mut state = self.0.lock();
        state.is_ending = true;
        self.0.changed.notify_all();
        let patience = deadline.saturating_duration_since(Instant::now());
        let (state, _) = self
            .0
            .changed
            .wait_timeout_while(state, patience, |state| state.threads > 0)
            .unwrap_or_else(PoisonError::into_inner);
        let ([waiting, in_memory], mut counts) = (state.spool.samples(), state.counts.clone());
        counts.dropped.insert("shutdown", in_memory);
        Counts { waiting, waiting_bytes: state.spool.bytes(), ..counts }
    }
}
