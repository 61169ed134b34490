//! A pusher, as the agent would use it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use unspool_profile::Profile;
use unspool_push::{Counts, Flags, Pusher, Settings};

use crate::server::Server;

pub(crate) const SCHEMES: [&str; 4] = ["otlp+http", "otlp+grpc", "pyroscope+http", "parca+grpc"];

/// Runs the cases side by side, since each waits for a retry.
pub(crate) fn each<T: Send>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    std::thread::scope(|threads| {
        for case in cases {
            threads.spawn(|| check(case));
        }
    });
}

pub(crate) fn flags(scheme: &str, server: &Server) -> Flags {
    Flags {
        url: format!("{scheme}://{}", server.address),
        ..Flags::default()
    }
}

pub(crate) struct Client {
    pub(crate) pusher: Pusher,
    /// All its notes for the user.
    pub(crate) said: Arc<Mutex<String>>,
    spool: Option<PathBuf>,
}

impl Client {
    /// Its spool is in memory.
    pub(crate) fn new(scheme: &str, server: &Server) -> Self {
        Self::with(flags(scheme, server), None, 1 << 30)
    }

    pub(crate) fn with_spool(scheme: &str, server: &Server, folder: impl AsRef<Path>) -> Self {
        Self::with(flags(scheme, server), Some(folder.as_ref()), 1 << 30)
    }

    pub(crate) fn with(flags: Flags, spool: Option<&Path>, limit: u64) -> Self {
        let settings = Settings::new(&flags, |_| None).unwrap();
        let said = Arc::<Mutex<String>>::default();
        let log = Arc::clone(&said);
        let on_note = move |note: String| log.lock().unwrap().push_str(&note);
        let pusher = Pusher::start(settings, spool, limit, on_note).unwrap();
        Self {
            pusher,
            said,
            spool: spool.map(Into::into),
        }
    }

    pub(crate) fn push(&self, profile: Profile) -> &Self {
        self.pusher.push(profile, |_| None);
        self
    }

    /// Waits for up to two minutes.
    #[track_caller]
    pub(crate) fn until(&self, holds: impl Fn(&Counts) -> bool) -> Counts {
        for _ in 0..12_000 {
            std::thread::sleep(Duration::from_millis(10));
            let counts = self.pusher.counts();
            if holds(&counts) {
                return counts;
            }
        }
        panic!("{:?} {}", self.pusher.counts(), self.said());
    }

    #[track_caller]
    pub(crate) fn drained(&self) -> Counts {
        self.until(|counts| counts.waiting == 0)
    }

    pub(crate) fn said(&self) -> String {
        self.said.lock().unwrap().clone()
    }

    /// As if its process had ended.
    pub(crate) fn end(self) -> Counts {
        let deadline = Instant::now() + Duration::from_secs(100);
        let counts = self.pusher.finish(deadline);
        drop(self.pusher);
        // The spool stays locked until the pusher's threads have gone.
        if let Some(folder) = self.spool.and_then(|spool| File::open(spool).ok()) {
            folder.lock().unwrap();
            folder.unlock().unwrap();
        }
        counts
    }
}
