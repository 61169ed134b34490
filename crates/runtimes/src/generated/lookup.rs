//! Looks generated code up in a process's perf map and jitdump.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rustc_hash::FxHashMap;
use unspool_profile::Line;

use super::entries::{Entries, Entry};
use super::{Dialect, Log};
use crate::names::{Language, NameId, Names};

/// How far a V8 object's bytecode may lie from its start.
const BYTECODE_HEADER: std::ops::RangeInclusive<u64> = 24..=96;
/// Entries that all cover every address would take for ever.
const MAX_MATCHES: usize = 1 << 24;
const MAX_ANCESTORS: usize = 8;

/// What is to be looked up for a frame.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeReference {
    /// Of an instruction, or of an object with bytecode.
    pub address: u64,
    /// For an object with bytecode, the length of that.
    pub length: Option<u32>,
}

/// The perf map and the jitdump of one process.
#[derive(Clone)]
pub struct CodeLog {
    log: Log,
    dialect: Option<&'static Dialect>,
}

/// The entries of one process's files that may name some frames.
pub struct Lookup<'a> {
    entries: &'a Entries,
    dialect: Option<&'static Dialect>,
    /// Later entries do not count, since a child was forked by then.
    until: u64,
    candidates: FxHashMap<CodeReference, [Vec<&'a Entry>; 2]>,
    known: FxHashMap<(CodeReference, *const Entry), NameId>,
    names: &'a mut Names,
}

impl CodeLog {
    pub(crate) fn new(log: Log, dialect: Option<&'static Dialect>) -> Self {
        Self { log, dialect }
    }

    /// Differs from that of any other log that exists now.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.log.0) as usize
    }

    /// Whether its process has ended, and all that it wrote has been read.
    pub fn is_closed(&self) -> bool {
        self.log.0.is_closed.load(Relaxed)
    }

    /// Calls `rename` with what the process's own files say of `wanted`, which is in order, and then
    /// with what those of each ancestor say. With a `deadline`, the files are first read to their
    /// ends, or until then.
    pub fn look_up(
        &self,
        wanted: &[CodeReference],
        deadline: Option<Instant>,
        names: &mut Names,
        mut rename: impl FnMut(&mut Lookup<'_>),
    ) {
        let ancestors = std::iter::successors(self.log.0.inherited.clone(), |(log, _)| {
            log.0.inherited.clone()
        });
        let logs = [(self.log.clone(), u64::MAX)]
            .into_iter()
            .chain(ancestors.take(MAX_ANCESTORS));
        'logs: for (log, until) in logs {
            while deadline.is_some_and(|deadline| log.read_some() && Instant::now() < deadline) {}
            let state = log.lock();
            let entries = &state.entries;
            if log.0.inherited.is_none()
                && let Some(advice) = self.dialect.and_then(|dialect| (dialect.advice)(entries))
            {
                names.note(advice);
            }
            if wanted.is_empty() {
                continue;
            }
            for problem in state.problems.iter().cloned().chain(state.bad_lines()) {
                names.note(&problem);
            }
            let mut candidates = FxHashMap::<CodeReference, [Vec<&Entry>; 2]>::default();
            for (source, all) in [&entries.dumped, &entries.mapped].into_iter().enumerate() {
                let Some(matches) = matches(all.as_deref().unwrap_or_default(), wanted) else {
                    names.note(
                        "generated code has no names where its map's entries overlap without end",
                    );
                    continue 'logs;
                };
                for (code, entry) in matches {
                    candidates.entry(code).or_default()[source].push(entry);
                }
            }
            if !candidates.is_empty() {
                let known = FxHashMap::default();
                rename(&mut Lookup {
                    entries,
                    dialect: self.dialect,
                    until,
                    candidates,
                    known,
                    names,
                });
            }
        }
    }
}

impl Lookup<'_> {
    /// The name that `code` had at `time`.
    pub fn name(&mut self, code: CodeReference, time: u64) -> Option<NameId> {
        let candidates = self.candidates.get(&code)?;
        let entry = candidates
            .iter()
            .find_map(|each| self.entries.holding(each, time.min(self.until)))?;
        let known = self.known.entry((code, std::ptr::from_ref(entry)));
        Some(*known.or_insert_with(|| name(self.entries, entry, code, self.dialect, self.names)))
    }

    /// Whether [`Lookup::name`] may differ from one time to another.
    pub fn depends_on_time(&self, code: CodeReference) -> bool {
        let has_rivals = |sources: &[Vec<&Entry>; 2]| sources.iter().any(|each| each.len() > 1);
        self.entries.given_up_at.is_some() || self.candidates.get(&code).is_some_and(has_rivals)
    }
}

/// Each entry with each frame that it may stand for, in the entries' order. `None` if those are too
/// many.
fn matches<'a>(
    entries: &'a [Entry],
    wanted: &[CodeReference],
) -> Option<Vec<(CodeReference, &'a Entry)>> {
    let (mut all, mut steps) = (Vec::new(), 0);
    for entry in entries {
        let first = wanted.partition_point(|wanted| {
            wanted.address < entry.start.saturating_sub(*BYTECODE_HEADER.end())
        });
        for wanted in wanted[first..]
            .iter()
            .take_while(|wanted| wanted.address < entry.start + u64::from(entry.size))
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
                    .then_some((*wanted, entry)),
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
    wanted: CodeReference,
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
