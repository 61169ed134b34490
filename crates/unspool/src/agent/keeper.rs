//! The thread that makes a profile of each interval, for the store and for a backend.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;
use unspool_profile::{MappingId, Profile};
use unspool_sampler::{FileId, Recording};
use unspool_store::{Retention, Writer};
use unspool_symbols::Options;

use super::labels::Labeller;
use super::metrics::Metrics;
use super::namer::Named;
use super::push::Inlet;
use super::storing::Storing;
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
        store: Option<(Writer, Retention)>,
        push: Option<Inlet>,
        labeller: Arc<Labeller>,
        naming: Options,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        let (messages, inbox) = channel();
        let start =
            |(store, retention)| Storing::start(store, retention, naming.clone(), messages.clone(), metrics.clone());
        let storing = store.map(start).transpose()?;
        let work = Work {
            storing,
            push,
            labeller,
            names: KnownNames::new(naming),
            hashes: FxHashMap::default(),
            notes: Notes::default(),
        };
        let thread = std::thread::Builder::new().name("unspool-store".into()).spawn(move || work.run(&inbox))?;
        Ok(Self { messages, waiting: Arc::new(()), thread, metrics, before: (0, 0), dropped: 0 })
    }

    pub(super) fn give(&mut self, mut interval: Interval) {
        let now = (interval.recording.stats.samples, interval.recording.stats.lost.max(self.before.1));
        let (samples, lost) = (now.0 - self.before.0, now.1 - self.before.1);
        self.before = now;
        let was_dropping = self.dropped > 0;
        interval.heading.lost = lost + std::mem::take(&mut self.dropped);
        let lost = interval.heading.lost;
        let has_room = Arc::strong_count(&self.waiting) <= MAX_WAITING;
        if !has_room || self.messages.send(Message::Interval(interval.into(), self.waiting.clone())).is_err() {
            if !was_dropping {
                terminal::note("the store is too slow or is locked, so profiles are dropped; sampling goes on");
            }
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
    storing: Option<Storing>,
    push: Option<Inlet>,
    labeller: Arc<Labeller>,
    names: KnownNames,
    /// Of each file's code.
    hashes: FxHashMap<FileId, Option<u64>>,
    notes: Notes,
}

impl Work {
    fn run(mut self, inbox: &Receiver<Message>) -> Result<()> {
        for message in inbox {
            match (message, &mut self.storing) {
                (Message::Interval(interval, _waiting), _) => self.keep(*interval),
                (Message::Named(named), Some(storing)) => storing.keep_names(&named, &mut self.notes),
                _ => break,
            }
        }
        drop(self.push);
        self.storing.map_or(Ok(()), |storing| storing.finish(Instant::now() + PATIENCE[1], &mut self.notes))
    }

    fn keep(&mut self, Interval { heading, mut recording, tally }: Interval) {
        let labels = recording.descriptions.iter().map(|description| self.labeller.of(description)).collect();
        self.notes.say(std::mem::take(&mut recording.notes));
        let mut assembly = Assembly::new(Profile { labels, ..heading }, recording, tally);
        self.hashes.retain(|id, _| assembly.files().contains_key(id));
        for id in (0..assembly.profile.mappings.len() as u32).map(MappingId) {
            let hash = assembly
                .file_of(id)
                .and_then(|file| *self.hashes.entry(file).or_insert_with(|| assembly.code_hash(id)));
            assembly.profile.mappings[id.0 as usize].code_hash = hash;
        }
        self.notes.say(self.names.name_kernel(&mut assembly.profile).err());
        self.storing.iter_mut().for_each(|storing| storing.keep(&mut assembly, &mut self.notes));
        match &self.push {
            Some(push) => push.give(assembly),
            None => drop(assembly),
        }
        allocator::trim();
    }
}

/// What has been said, so that each thing is said once.
#[derive(Default)]
pub(super) struct Notes(BTreeSet<String>);

impl Notes {
    pub(super) fn say(&mut self, notes: impl IntoIterator<Item = String>) {
        notes
            .into_iter()
            .filter(|note| self.0.len() < MAX_NOTES && self.0.insert(note.clone()))
            .for_each(terminal::note);
    }
}
