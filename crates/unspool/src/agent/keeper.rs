//! The thread that makes a profile of each interval, for the store and for a backend. It waits for
//! neither: each has a queue and a thread of its own.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use unspool_profile::{MappingId, Profile};
use unspool_sampler::{FileId, Recording};
use unspool_symbols::Options;

use super::labels::Labeller;
use super::metrics::Metrics;
use super::namer::Named;
use super::push::Inlet;
use super::storing::Storing;
use super::writer::{Store, Tried};
use crate::assemble::Assembly;
use crate::known_names::KnownNames;
use crate::tally::Tally;
use crate::terminal::counted;
use crate::{allocator, terminal};

/// With this many intervals waiting, the next is dropped.
const MAX_WAITING: usize = 32;
/// At the end, names are looked up for this long.
const NAMING_PATIENCE: Duration = Duration::from_secs(10);
/// By this long after the end, the thread is taken to be stuck, as on a disk that hangs.
const PATIENCE: Duration = Duration::from_secs(20);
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
    Last(Box<Interval>, Arc<()>),
    Tried(Tried),
    /// The frames that an earlier agent left without names.
    Leftovers(Box<Profile>),
    Named(Box<Named>),
}

pub(super) struct Keeper {
    messages: Sender<Message>,
    waiting: Arc<()>,
    thread: JoinHandle<()>,
    metrics: Arc<Metrics>,
    /// The recording's samples and losses as of the last interval, and the samples dropped since
    /// one was sent.
    before: (u64, u64),
    dropped: u64,
}

impl Keeper {
    /// The store comes with the most bytes that may wait for it.
    pub(super) fn start(
        store: Option<(Store, u64)>,
        push: Option<Inlet>,
        labeller: Arc<Labeller>,
        naming: Options,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        let (messages, inbox) = channel();
        let start = |(store, backlog_size)| {
            Storing::start(
                store,
                backlog_size,
                naming.clone(),
                messages.clone(),
                metrics.clone(),
            )
        };
        let storing = store.map(start).transpose()?;
        let work = Work {
            storing,
            push,
            labeller,
            names: KnownNames::new(naming),
            hashes: FxHashMap::default(),
            notes: Notes::default(),
        };
        let thread = std::thread::Builder::new()
            .name("unspool-keeper".into())
            .spawn(move || work.run(&inbox))?;
        Ok(Self {
            messages,
            waiting: Arc::new(()),
            thread,
            metrics,
            before: (0, 0),
            dropped: 0,
        })
    }

    pub(super) fn give(&mut self, mut interval: Interval) {
        let was_dropping = self.dropped > 0;
        let samples = self.count(&mut interval);
        let lost = interval.heading.lost;
        let has_room = Arc::strong_count(&self.waiting) <= MAX_WAITING;
        if !has_room
            || self
                .messages
                .send(Message::Interval(interval.into(), self.waiting.clone()))
                .is_err()
        {
            if !was_dropping {
                terminal::note(
                    "intervals end faster than profiles can be made of them, so some are dropped",
                );
            }
            self.dropped = lost + samples;
            self.metrics.dropped("backlog", samples);
        }
    }

    /// Sets the interval's own losses, with what was dropped before it, and gives its samples.
    fn count(&mut self, interval: &mut Interval) -> u64 {
        let now = (
            interval.recording.stats.samples,
            interval.recording.stats.lost.max(self.before.1),
        );
        let samples = now.0 - self.before.0;
        interval.heading.lost = now.1 - self.before.1 + std::mem::take(&mut self.dropped);
        self.before = now;
        samples
    }

    /// Returns when the store's queue and the backend's have every interval. The store's last tries
    /// go on meanwhile.
    pub(super) fn give_last(mut self, mut interval: Interval) -> Finishing {
        self.count(&mut interval);
        let _ = self
            .messages
            .send(Message::Last(interval.into(), self.waiting.clone()));
        let deadline = Instant::now() + PATIENCE;
        wait_until(deadline, || Arc::strong_count(&self.waiting) == 1);
        Finishing {
            keeper: self,
            deadline,
        }
    }
}

/// A keeper that has been given its last interval.
pub(super) struct Finishing {
    keeper: Keeper,
    deadline: Instant,
}

impl Finishing {
    /// The error is why some profiles are not in the store.
    pub(super) fn finish(self) -> Result<()> {
        let Keeper {
            waiting,
            thread,
            metrics,
            ..
        } = self.keeper;
        wait_until(self.deadline, || thread.is_finished());
        let unwritten = metrics.held.samples();
        if unwritten > 0 {
            metrics.dropped("store", unwritten);
            let cause = metrics
                .store_failure()
                .unwrap_or_else(|| "it is too slow".into());
            bail!(
                "the store did not take the last {}: {cause}",
                counted(unwritten, "sample")
            );
        }
        if thread.is_finished() && thread.join().is_err() {
            bail!("making profiles failed unexpectedly");
        }
        if Arc::strong_count(&waiting) > 1 {
            bail!("the last profiles were not made in time");
        }
        Ok(())
    }
}

fn wait_until(deadline: Instant, is_done: impl Fn() -> bool) {
    while !is_done() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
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
    fn run(mut self, inbox: &Receiver<Message>) {
        for message in inbox {
            match message {
                Message::Interval(interval, _waiting) => self.keep(*interval, Storing::keep),
                Message::Last(interval, _waiting) => {
                    // It needs no room, since nothing follows, and it holds the count of what was
                    // dropped before it.
                    self.keep(*interval, Storing::queue);
                    self.push = None;
                    break;
                }
                other => {
                    if let Some(storing) = &mut self.storing {
                        storing.receive(other, &mut self.notes);
                    }
                }
            }
        }
        if let Some(storing) = self.storing {
            storing.finish(inbox, Instant::now() + NAMING_PATIENCE, &mut self.notes);
        }
    }

    fn keep(&mut self, interval: Interval, store: fn(&mut Storing, &Assembly)) {
        let assembly = self.assemble(interval);
        if let Some(storing) = &mut self.storing {
            store(storing, &assembly);
        }
        match &self.push {
            Some(push) => push.give(assembly),
            None => drop(assembly),
        }
        allocator::trim();
    }

    fn assemble(
        &mut self,
        Interval {
            heading,
            mut recording,
            tally,
        }: Interval,
    ) -> Assembly {
        let labels = recording
            .descriptions
            .iter()
            .map(|description| self.labeller.of(description))
            .collect();
        self.notes.say(std::mem::take(&mut recording.notes));
        let mut assembly = Assembly::new(
            Profile {
                thread_labels: labels,
                ..heading
            },
            recording,
            tally,
        );
        self.hashes
            .retain(|id, _| assembly.files().contains_key(id));
        for id in (0..assembly.profile.mappings.len() as u32).map(MappingId) {
            let hash = assembly.file_of(id).and_then(|file| {
                *self
                    .hashes
                    .entry(file)
                    .or_insert_with(|| assembly.code_hash(id))
            });
            assembly.profile.mappings[id.0 as usize].code_hash = hash;
        }
        self.notes
            .say(self.names.name_kernel(&mut assembly.profile).err());
        assembly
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
