//! The agent's use of its store: adding, naming and pruning, and going on when the store fails.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Instant, SystemTime};

use anyhow::{Result, anyhow};
use unspool_store::{Retention, Writer};
use unspool_symbols::Options;

use super::keeper::{Message, Notes};
use super::metrics::Metrics;
use super::namer::{Named, Namer};
use crate::assemble::Assembly;
use crate::terminal;

pub(super) struct Storing {
    store: Writer,
    retention: Retention,
    namer: Namer,
    metrics: Arc<Metrics>,
    /// The samples that the store has refused since it last took some, and why.
    dropped: u64,
    failure: Option<String>,
}

impl Storing {
    /// Names come back through `messages`, for [`Storing::keep_names`].
    pub(super) fn start(
        store: Writer,
        retention: Retention,
        naming: Options,
        messages: Sender<Message>,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        let namer = Namer::start(naming, store.unnamed().unwrap_or_default(), messages)?;
        Ok(Self { store, retention, namer, metrics, dropped: 0, failure: None })
    }

    pub(super) fn keep(&mut self, assembly: &mut Assembly, notes: &mut Notes) {
        assembly.profile.lost += std::mem::take(&mut self.dropped);
        let added = self.store.reopen_if_gone().and_then(|was_gone| {
            if was_gone {
                terminal::note("the store was deleted or moved; profiles go to the one at its path");
            }
            // Pruning comes first, since it is what a full disk needs.
            let pruned = self.store.prune(self.retention, SystemTime::now());
            notes.say(pruned.err().map(|error| format!("cannot delete old profiles: {error}")));
            self.store.add(&assembly.profile)
        });
        let failure = added.as_ref().err().map(ToString::to_string);
        match &failure {
            Some(cause) if self.failure.is_none() => {
                terminal::note(format_args!("cannot store a profile: {cause}; sampling goes on"))
            }
            None if self.failure.is_some() => terminal::note("profiles are being stored again"),
            _ => {}
        }
        if failure.is_some() {
            self.dropped = assembly.profile.lost + assembly.profile.total();
            self.metrics.dropped("store", assembly.profile.total());
        }
        self.namer.add(assembly, &added.unwrap_or_default());
        self.metrics.stored(failure.clone(), self.store.bytes().ok(), self.namer.counts());
        self.failure = failure;
    }

    pub(super) fn keep_names(&mut self, named: &Named, notes: &mut Notes) {
        let is_kept = self.store.set_names(&named.profile).is_ok();
        // Most files have no debug file, and a line for each would fill the log.
        notes.say(named.notes.iter().filter(|note| !note.starts_with("no debug files for")).cloned());
        self.namer.settle(named, is_kept);
    }

    /// Names what it can by `deadline`. The error is why the last interval is not in the store.
    pub(super) fn finish(mut self, deadline: Instant, notes: &mut Notes) -> Result<()> {
        while let Some(named) = (Instant::now() < deadline).then(|| self.namer.name_one_now()).flatten() {
            self.keep_names(&named, notes);
        }
        self.failure.map_or(Ok(()), |cause| Err(anyhow!("the last profile was not stored: {cause}")))
    }
}
