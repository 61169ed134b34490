//! The pusher as its caller sees it. No method waits for the network, but for `finish`.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use unspool_profile::Profile;

use super::counts::{Counts, DropReason};
use super::shared::{Shared, State};
use super::{sender, uploader};
use crate::backend::Backend;
use crate::parca::{self, DebugFile, Opener};
use crate::settings::Settings;
use crate::spool::{self, NewBatch, Spool};
use crate::transport::Transport;

/// No request is begun this soon before the end. One that the end cuts off may have been stored,
/// and would be sent again after a restart.
const QUIET_BEFORE_END: Duration = Duration::from_secs(2);

/// Sends profiles to one backend.
pub struct Pusher(Arc<Shared>);

impl Pusher {
    /// Starts with what an earlier one left in the folder `spool`, which may grow to `spool_bytes`.
    /// `on_note` gets notes for the user.
    pub fn start(
        settings: Settings,
        spool: Option<&Path>,
        spool_bytes: u64,
        on_note: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<Self, String> {
        for warning in &settings.warnings {
            on_note(warning.clone());
        }
        let transport = Transport::new(settings)?;
        let folder = spool.unwrap_or(Path::new("")).display();
        let spool = Spool::open(spool, spool_bytes)
            .map_err(|error| format!("cannot use the spool in {folder}: {error}"))?;
        if let Some(version) = spool.newer_version() {
            on_note(format!(
                "the spool in {folder} has batches of version {version}, and this release knows \
                 only up to {}; they stay there until you upgrade unspool",
                spool::VERSION
            ));
        }
        let mut state = State::new(spool);
        if let Some(note) = state.trim_spool() {
            on_note(note);
        }

        let pusher = Self(Arc::new(Shared::new(transport, state, Box::new(on_note))));
        pusher.spawn(sender::run)?;
        if pusher.is_for_parca() {
            pusher.spawn(uploader::run)?;
        }
        Ok(pusher)
    }

    fn spawn(&self, work: fn(&Shared)) -> Result<(), String> {
        self.0.lock().threads += 1;
        let shared = Arc::clone(&self.0);
        let run = move || {
            work(&shared);
            shared.lock().threads -= 1;
            shared.notify();
        };
        let thread = std::thread::Builder::new().name("unspool-push".into());
        thread.spawn(run).map_err(|error| error.to_string())?;
        Ok(())
    }

    fn is_for_parca(&self) -> bool {
        self.0.transport.settings.backend == Backend::Parca
    }

    /// Whether the profile's frames in files must be named before [`Pusher::push`]. Parca names
    /// them itself, unless it lacks one of the files.
    pub fn needs_names(&self, profile: &Profile) -> bool {
        if !self.is_for_parca() {
            return true;
        }
        let state = self.0.lock();
        let mut files = profile.mappings.iter().filter_map(DebugFile::id_of);
        files.any(|id| state.uploads.is_lacking(&id))
    }

    /// Spools a profile, with all its measures. For Parca, `debug_file` is given the index of a
    /// mapping, and says how to open the file that names its frames, or `None` if that has gone.
    pub fn push(&self, profile: Profile, debug_file: impl Fn(usize) -> Option<Opener>) {
        if self.is_for_parca() {
            let server_lacks = self.offer_files(&profile, debug_file);
            let parts = parca::separate(&profile, &server_lacks);
            self.spool(parts.named_by_server);
            self.spool(parts.named_by_agent);
        } else {
            self.spool(profile);
        }
    }

    /// Queues the files that Parca may want. Says for each mapping whether it is a file's that the
    /// server does not have and is not about to get.
    fn offer_files(
        &self,
        profile: &Profile,
        debug_file: impl Fn(usize) -> Option<Opener>,
    ) -> Vec<bool> {
        let mut server_lacks = vec![false; profile.mappings.len()];
        for (index, mapping) in profile.mappings.iter().enumerate() {
            let Some(id) = DebugFile::id_of(mapping) else {
                continue;
            };
            // The lock is not held while the caller's function runs.
            let is_due = self.0.lock().uploads.is_due(&id);
            if is_due && let Some(open) = debug_file(index) {
                let file = DebugFile::new(id.clone(), mapping, open);
                self.0.lock().uploads.add(file);
            }
            let uploads = &self.0.lock().uploads;
            server_lacks[index] = uploads.is_lacking(&id) || !uploads.is_known(&id);
        }
        server_lacks
    }

    fn spool(&self, profile: Profile) {
        let Some(batch) = NewBatch::new(profile) else {
            return;
        };
        let mut state = self.0.lock();
        state.spool.add(batch);
        let note = state.trim_spool();
        drop(state);
        self.0.notify();
        if let Some(note) = note {
            self.0.say(note);
        }
    }

    /// Counts samples that were meant for the backend, but never reached [`Pusher::push`].
    pub fn count_backlog(&self, samples: u64) {
        self.0
            .lock()
            .counts
            .add_dropped(DropReason::Backlog, samples);
    }

    /// What has become of everything so far.
    pub fn counts(&self) -> Counts {
        self.0.lock().current_counts()
    }

    /// Sends what it can by `deadline`. What then waits in memory counts as dropped, and the rest
    /// stays in the spool.
    pub fn finish(&self, deadline: Instant) -> Counts {
        let mut state = self.0.lock();
        let time_left = deadline.saturating_duration_since(Instant::now());
        state.last_start = Some(deadline - QUIET_BEFORE_END.min(time_left / 2));
        self.0.notify();
        let state = self
            .0
            .wait_while(state, time_left, |state| state.threads > 0);

        let lost = state.spool.samples_in_memory();
        let mut counts = state.current_counts();
        counts.waiting -= lost;
        counts.add_dropped(DropReason::Shutdown, lost);
        counts
    }
}
