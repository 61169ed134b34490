//! The thread that makes a profile of each interval, and stores it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;
use unspool_profile::{MappingId, Profile};
use unspool_sampler::{FileId, Recording};
use unspool_store::{Retention, Writer};
use unspool_symbols::Options;

use super::labels::Labeller;
use super::metrics::Metrics;
use super::namer::{Named, Namer};
use crate::assemble::Assembly;
use crate::known_names::KnownNames;
use crate::tally::Tally;
use crate::{allocator, terminal};

/// With this many intervals waiting, the next is dropped.
const MAX_WAITING: usize = 32;
/// At the end, the store has this long, and names are looked up for the first part of it.
const PATIENCE: [Duration; 2] = [Duration::from_secs(20), Duration::from_secs(10)];
const MAX_NOTES: usize = 200;

pub(super) struct Interval {
    /// Its times and period.
    pub(super) heading: Profile,
    pub(super) recording: Recording,
    pub(super) tally: Tally,
}

pub(super) enum Message {
    /// With a token that counts it as waiting.
    Interval(Box<Interval>, Arc<()>),
    Named(Box<Named>),
    End,
}

pub(super) struct Keeper {
    messages: Sender<Message>,
    waiting: Arc<()>,
    thread: JoinHandle<Result<()>>,
    metrics: Arc<Metrics>,
    /// The recording's samples and losses as of the last interval, and the samples dropped since one was sent.
    before: (u64, u64),
    dropped: u64,
}

impl Keeper {
    pub(super) fn start(
        store: Writer,
        retention: Retention,
        labeller: Arc<Labeller>,
        naming: Options,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        let (messages, inbox) = channel();
        let namer = Namer::start(naming.clone(), store.unnamed().unwrap_or_default(), messages.clone())?;
        let (hashes, said, dropped, failure) = Default::default();
        let names = KnownNames::new(naming);
        let work =
            Work { store, retention, labeller, names, namer, metrics: metrics.clone(), hashes, said, dropped, failure };
        let thread = std::thread::Builder::new().name("unspool-store".into()).spawn(move || work.run(&inbox))?;
        Ok(Self { messages, waiting: Arc::new(()), thread, metrics, before: (0, 0), dropped: 0 })
    }

    pub(super) fn give(&mut self, mut interval: Interval) {
        let now = (interval.recording.stats.samples, interval.recording.stats.lost.max(self.before.1));
        let (samples, lost) = (now.0 - self.before.0, now.1 - self.before.1);
        self.before = now;
        interval.heading.lost = lost + std::mem::take(&mut self.dropped);
        let lost = interval.heading.lost;
        let has_room = Arc::strong_count(&self.waiting) <= MAX_WAITING;
        if !has_room || self.messages.send(Message::Interval(interval.into(), self.waiting.clone())).is_err() {
            self.dropped = lost + samples;
            self.metrics.dropped("backlog", samples);
        }
    }

    /// The error is why the last interval is not in the store.
    pub(super) fn finish(self) -> Result<()> {
        let (_, deadline) = (self.messages.send(Message::End), Instant::now() + PATIENCE[0]);
        while !self.thread.is_finished() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        match self.thread.is_finished() {
            true => self.thread.join().map_err(|_| anyhow!("storing profiles failed unexpectedly"))?,
            false if Arc::strong_count(&self.waiting) > 1 => {
                Err(anyhow!("the store did not take the last profiles in time"))
            }
            false => Ok(()),
        }
    }
}

struct Work {
    store: Writer,
    retention: Retention,
    labeller: Arc<Labeller>,
    names: KnownNames,
    namer: Namer,
    metrics: Arc<Metrics>,
    /// Of each file's code.
    hashes: FxHashMap<FileId, Option<u64>>,
    said: BTreeSet<String>,
    /// The samples that the store has refused since it last took some, and why.
    dropped: u64,
    failure: Option<String>,
}

impl Work {
    fn run(mut self, inbox: &Receiver<Message>) -> Result<()> {
        for message in inbox {
            match message {
                Message::Interval(interval, _waiting) => self.keep(*interval),
                Message::Named(named) => self.keep_names(*named),
                Message::End => break,
            }
        }
        let deadline = Instant::now() + PATIENCE[1];
        while let Some(named) = self.namer.name_one_now().filter(|_| Instant::now() < deadline) {
            self.keep_names(named);
        }
        self.failure.map_or(Ok(()), |cause| Err(anyhow!("the last profile was not stored: {cause}")))
    }

    fn keep(&mut self, Interval { heading, mut recording, tally }: Interval) {
        let labels = recording.descriptions.iter().map(|description| self.labeller.of(description)).collect();
        std::mem::take(&mut recording.notes).into_iter().for_each(|note| self.say(note));
        let lost = heading.lost + self.dropped;
        let mut assembly = Assembly::new(Profile { labels, lost, ..heading }, recording, tally);
        self.hashes.retain(|id, _| assembly.files().contains_key(id));
        for id in (0..assembly.profile.mappings.len() as u32).map(MappingId) {
            let hash = assembly
                .file_of(id)
                .and_then(|file| *self.hashes.entry(file).or_insert_with(|| assembly.code_hash(id)));
            assembly.profile.mappings[id.0 as usize].code_hash = hash;
        }
        self.names.name_kernel(&mut assembly.profile).err().into_iter().for_each(|note| self.say(note));

        // Pruning comes first, since it is what a full disk needs.
        let pruned = self.store.prune(self.retention, SystemTime::now());
        pruned.err().into_iter().for_each(|error| self.say(format!("cannot delete old profiles: {error}")));
        let added = self.store.add(&assembly.profile);
        let failure = added.as_ref().err().map(ToString::to_string);
        match &failure {
            Some(cause) if self.failure.is_none() => {
                terminal::note(format_args!("cannot store a profile: {cause}; sampling goes on"))
            }
            None if self.failure.is_some() => terminal::note("profiles are being stored again"),
            _ => {}
        }
        self.dropped = if failure.is_some() { lost + assembly.profile.total() } else { 0 };
        if failure.is_some() {
            self.metrics.dropped("store", assembly.profile.total());
        }
        self.namer.add(&assembly, &added.unwrap_or_default());
        self.metrics.stored(failure.clone(), self.store.bytes().ok(), self.namer.counts());
        self.failure = failure;
        drop(assembly);
        allocator::trim();
    }

    fn keep_names(&mut self, named: Named) {
        let is_kept = self.store.set_names(&named.profile).is_ok();
        named.notes.iter().for_each(|note| self.say(note.clone()));
        self.namer.settle(&named, is_kept);
    }

    /// Says each thing once.
    fn say(&mut self, note: String) {
        if self.said.len() < MAX_NOTES && self.said.insert(note.clone()) {
            terminal::note(note);
        }
    }
}
