//! The perf map and the jitdump of one process, as far as they have been read.

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use unspool_unwind::Rule;

use super::entries::{self, Entries};
use super::tail::{Growth, Tail};
use super::{jitdump, perf_map};

#[derive(Clone)]
pub(crate) struct Log(pub(super) Arc<Shared>);

pub(super) struct Shared {
    state: Mutex<State>,
    /// A jitdump on its way in, so that announcing one never waits for the reader.
    arriving: Mutex<Option<File>>,
    /// The log of the process that it was forked from, and when that was.
    pub(super) inherited: Option<(Log, u64)>,
    /// Its process has ended; and then, all that it wrote has been read.
    pub(super) has_ended: AtomicBool,
    pub(super) is_closed: AtomicBool,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) entries: Entries,
    /// For the user.
    pub(super) problems: Vec<String>,
    map_name: String,
    place: Option<perf_map::Place>,
    map: Option<(Tail, perf_map::Parser)>,
    dump: Option<(Tail, jitdump::Parser)>,
}

impl Log {
    /// The error is why the map cannot be looked for.
    pub(super) fn new(
        place: Result<perf_map::Place, String>,
        inherited: Option<(Self, u64)>,
    ) -> Self {
        let state = match place {
            Ok(place) => State {
                map_name: place.path.display().to_string(),
                place: Some(place),
                ..State::default()
            },
            Err(cause) => State {
                problems: vec![format!("cannot look for a perf map: {cause}")],
                ..State::default()
            },
        };
        let (arriving, has_ended, is_closed) = Default::default();
        Self(Arc::new(Shared {
            state: state.into(),
            arriving,
            inherited,
            has_ended,
            is_closed,
        }))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn add_jitdump(&self, file: File) {
        *self
            .0
            .arriving
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(file);
    }

    fn lock_with_jitdump(&self) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        if let Some(file) = self
            .0
            .arriving
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
        {
            state.dump = Some((
                Tail::new(file, 0, jitdump::MAX_BYTES),
                jitdump::Parser::default(),
            ));
            state.entries.dumped.get_or_insert_default();
        }
        state
    }

    /// Reads a piece of each file, and says whether there may be more. An ended process's files are
    /// then closed.
    pub(super) fn read_some(&self) -> bool {
        let has_ended = self.0.has_ended.load(Relaxed);
        let mut state = self.lock_with_jitdump();
        let has_more = state.read_dump() | state.read_map();
        if has_ended && !has_more {
            state.close();
            self.0.is_closed.store(true, Relaxed);
        }
        has_more
    }

    /// The rule that an unwind record gave for `address` at `time`.
    pub(crate) fn rule_at(&self, address: u64, time: u64) -> Option<Rule> {
        let mut state = self.lock_with_jitdump();
        // The code may have been made a moment ago.
        state.read_dump();
        let own = state.entries.rule_at(address, time);
        drop(state);
        own.or_else(|| {
            self.0
                .inherited
                .as_ref()
                .and_then(|(log, forked)| log.rule_at(address, *forked))
        })
    }

    /// The addresses of the perf map's entry with this name, among those from `*searched` on that
    /// are at hand.
    pub(crate) fn search(&self, name: &str, searched: &mut usize) -> Option<Range<u64>> {
        let entries = &self.0.state.try_lock().ok()?.entries;
        let all = entries.mapped.as_ref()?;
        let found = all[*searched..]
            .iter()
            .find(|entry| entries.text(&entry.name) == name.as_bytes());
        *searched = all.len();
        found.map(|entry| entry.start..entry.start + u64::from(entry.size))
    }
}

impl State {
    fn read_map(&mut self) -> bool {
        match self
            .place
            .as_mut()
            .map(|place| (place.open(), place.looked_at))
        {
            None | Some((Ok(None), _)) => {}
            Some((Ok(Some(file)), since)) => {
                (self.place, self.entries.mapped) = (None, Some(Vec::new()));
                self.map = Some((
                    Tail::new(file, since, perf_map::MAX_BYTES),
                    perf_map::Parser::default(),
                ));
            }
            Some((Err(cause), _)) => {
                self.place = None;
                self.problems
                    .push(format!("cannot read {}: {cause}", self.map_name));
            }
        }
        let Some((tail, parser)) = &mut self.map else {
            return false;
        };
        let growth = within_limit(&self.entries).and_then(|()| tail.read());
        match &growth {
            Ok(Growth::None) => {}
            Ok(Growth::More) => parser.take(&mut tail.pending, tail.written, &mut self.entries),
            Ok(Growth::Restarted) => *parser = perf_map::Parser::default(),
            Err(cause) => {
                self.problems
                    .push(format!("cannot read all of {}: {cause}", self.map_name));
                (self.entries.given_up_at, self.map) = (Some(tail.written.0), None);
            }
        }
        matches!(growth, Ok(Growth::More | Growth::Restarted))
    }

    fn read_dump(&mut self) -> bool {
        let Some((tail, parser)) = &mut self.dump else {
            return false;
        };
        let has_more = within_limit(&self.entries).and_then(|()| match tail.read()? {
            Growth::None => Ok(false),
            Growth::More => parser
                .take(&mut tail.pending, tail.written, &mut self.entries)
                .map(|()| true),
            Growth::Restarted => Err("it has shrunk".into()),
        });
        let last = self.entries.dumped.iter().flatten().next_back();
        let known_until = last.map_or(0, |last| last.written.1).max(tail.written.0);
        has_more.unwrap_or_else(|cause| {
            self.problems
                .push(format!("cannot read all of a jitdump: {cause}"));
            (self.entries.given_up_at, self.dump) = (Some(known_until), None);
            false
        })
    }

    fn close(&mut self) {
        if let Some((tail, parser)) = &mut self.map {
            tail.pending.push(b'\n');
            parser.take(&mut tail.pending, tail.written, &mut self.entries);
        }
        self.problems.extend(self.bad_lines());
        (self.place, self.map, self.dump) = (None, None, None);
    }

    /// What to say of the lines that were skipped so far.
    pub(super) fn bad_lines(&self) -> Option<String> {
        let (first, count) = self.map.as_ref()?.1.bad?;
        let more = if count > 1 {
            format!(", nor are {} more", count - 1)
        } else {
            String::new()
        };
        Some(format!(
            "line {first} of {} is not START SIZE NAME{more}",
            self.map_name
        ))
    }
}

fn within_limit(entries: &Entries) -> Result<(), String> {
    if entries.bytes() > entries::MAX_BYTES {
        return Err(format!(
            "its entries take more than the limit of {} MiB",
            entries::MAX_BYTES >> 20
        ));
    }
    Ok(())
}
