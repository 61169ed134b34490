//! The samples whose generated code is yet to be named.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_profile::{FrameId, Line};

use super::entries::{Entries, Entry};
use super::{Dialect, Log};
use crate::Sample;
use crate::runtime::{Language, NameId, Names};
use crate::stacks::Stacks;

/// Past this many, the samples are named from what has been written so far.
const MAX_SAMPLES: usize = 1 << 20;
/// How far a V8 object's bytecode may lie from its start.
const BYTECODE_HEADER: std::ops::RangeInclusive<u64> = 24..=96;
/// Entries that all cover every address would take for ever.
const MAX_MATCHES: usize = 1 << 24;
const MAX_ANCESTORS: usize = 8;

/// What is to be looked up for a frame.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Wanted {
    pub(crate) address: u64,
    /// For the address of an object with bytecode, the length of that.
    pub(crate) length: Option<u32>,
}

struct Batch {
    log: Log,
    dialect: Option<&'static Dialect>,
    samples: Vec<Sample>,
}

#[derive(Default)]
pub(crate) struct Held {
    /// By the address of the log.
    batches: FxHashMap<usize, Batch>,
    samples: usize,
}

impl Held {
    /// Notes that the process of `log` was sampled, and holds `sample` if there is one.
    pub(crate) fn add(
        &mut self,
        log: &Log,
        dialect: Option<&'static Dialect>,
        sample: Option<Sample>,
    ) {
        let new = || Batch {
            log: log.clone(),
            dialect,
            samples: Vec::new(),
        };
        let batch = self
            .batches
            .entry(Arc::as_ptr(&log.0) as usize)
            .or_insert_with(new);
        batch.dialect = dialect;
        batch.samples.extend(sample);
        self.samples += usize::from(sample.is_some());
    }

    /// Names the samples of the processes that have ended, and moves them to `named`. With a
    /// `patience`, that is done for all, after reading their logs for at most so long.
    pub(crate) fn release(
        &mut self,
        patience: Option<Duration>,
        stacks: &mut Stacks,
        named: &mut Vec<Sample>,
    ) {
        let (all, is_full) = (patience.is_some(), self.samples > MAX_SAMPLES);
        let deadline = Instant::now() + patience.unwrap_or_default();
        let is_due =
            |_: &usize, batch: &mut Batch| all || is_full || batch.log.0.is_closed.load(Relaxed);
        for (_, mut batch) in self.batches.extract_if(is_due) {
            let ancestors = std::iter::successors(batch.log.0.inherited.clone(), |(log, _)| {
                log.0.inherited.clone()
            });
            let logs = [(batch.log.clone(), u64::MAX)]
                .into_iter()
                .chain(ancestors.take(MAX_ANCESTORS));
            for (log, until) in logs {
                while all && log.read_some() && Instant::now() < deadline {}
                batch.name_from(&log, until, stacks);
            }
            self.samples -= batch.samples.len();
            named.extend(batch.samples.into_iter().map(|sample| Sample {
                stack: stacks.settle(sample.stack),
                ..sample
            }));
        }
    }
}

impl Batch {
    /// Names what `log` knows of the frames, as of each sample's time but no later than `until`.
    fn name_from(&mut self, log: &Log, until: u64, stacks: &mut Stacks) {
        let state = log.lock();
        let (entries, dialect) = (&state.entries, self.dialect);
        let advice = dialect
            .filter(|_| log.0.inherited.is_none())
            .and_then(|dialect| (dialect.advice)(entries));
        let problems = state
            .problems
            .iter()
            .cloned()
            .chain(state.bad_lines())
            .filter(|_| !self.samples.is_empty());
        advice
            .map(String::from)
            .into_iter()
            .chain(problems)
            .for_each(|note| stacks.names.note(&note));

        let distinct: FxHashSet<_> = self.samples.iter().map(|sample| sample.stack).collect();
        let frames: FxHashSet<_> = distinct
            .iter()
            .flat_map(|&stack| stacks.get(stack).frames.iter().copied())
            .collect();
        let mut wanted: Vec<_> = frames
            .into_iter()
            .filter_map(|frame| Some((stacks.wanted(frame)?, frame)))
            .collect();
        wanted.sort_unstable();
        let mut found = FxHashMap::<FrameId, [Vec<&Entry>; 2]>::default();
        for (source, all) in [&entries.dumped, &entries.mapped].into_iter().enumerate() {
            let Some(matches) = matches(all.as_deref().unwrap_or_default(), &wanted) else {
                return stacks.names.note(
                    "generated code has no names where its map's entries overlap without end",
                );
            };
            matches
                .into_iter()
                .for_each(|(frame, entry)| found.entry(frame).or_default()[source].push(entry));
        }

        let (mut names, mut timeless) = (FxHashMap::default(), FxHashMap::default());
        for sample in self.samples.iter_mut().filter(|_| !found.is_empty()) {
            if let Some(&known) = timeless.get(&sample.stack) {
                sample.stack = known;
                continue;
            }
            let mut is_timeless = entries.given_up_at.is_none();
            let renamed = stacks.rename(sample.stack, |frame, wanted, all_names| {
                let candidates = found.get(&frame)?;
                is_timeless &= candidates.iter().all(|each| each.len() <= 1);
                let entry = candidates
                    .iter()
                    .find_map(|each| entries.holding(each, sample.time.min(until)))?;
                let key = (frame, std::ptr::from_ref(entry));
                Some(
                    *names
                        .entry(key)
                        .or_insert_with(|| name(entries, entry, wanted, dialect, all_names)),
                )
            });
            timeless.extend(is_timeless.then_some((sample.stack, renamed)));
            sample.stack = renamed;
        }
    }
}

/// Each entry with each frame that it may stand for, in the entries' order. `None` if those are too
/// many.
fn matches<'a>(
    entries: &'a [Entry],
    wanted: &[(Wanted, FrameId)],
) -> Option<Vec<(FrameId, &'a Entry)>> {
    let (mut all, mut steps) = (Vec::new(), 0);
    for entry in entries {
        let first = wanted.partition_point(|(wanted, _)| {
            wanted.address < entry.start.saturating_sub(*BYTECODE_HEADER.end())
        });
        for (wanted, frame) in wanted[first..]
            .iter()
            .take_while(|(wanted, _)| wanted.address < entry.start + u64::from(entry.size))
        {
            // The garbage collector moves bytecode unannounced, so another function's may be there
            // by now.
            let fits = |length| {
                length == entry.size
                    && BYTECODE_HEADER.contains(&entry.start.wrapping_sub(wanted.address))
            };
            all.extend(
                wanted
                    .length
                    .map_or(wanted.address >= entry.start, fits)
                    .then_some((*frame, entry)),
            );
            steps += 1;
        }
        if steps > MAX_MATCHES {
            return None;
        }
    }
    Some(all)
}

fn name(
    entries: &Entries,
    entry: &Entry,
    wanted: Wanted,
    dialect: Option<&Dialect>,
    names: &mut Names,
) -> NameId {
    let text = String::from_utf8_lossy(entries.text(&entry.name));
    let offset = wanted.address.saturating_sub(entry.start)
        + dialect.map_or(0, |dialect| dialect.line_shift);
    let source = entries.source(entry, offset);
    let (language, line) = dialect
        .and_then(|dialect| (dialect.name)(&text, source))
        .unwrap_or_else(|| {
            let (file, line) = source.map(|(file, line)| (file.into(), line)).unzip();
            (
                Language::Generated,
                Line {
                    function: text.to_string(),
                    file,
                    line,
                },
            )
        });
    names.intern(language, vec![line])
}
