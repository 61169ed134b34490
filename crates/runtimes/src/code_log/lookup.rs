//! Looks generated code up in a process's perf map and jitdump.

use std::time::Instant;

use rustc_hash::FxHashMap;
use unspool_profile::{Code, Language, Line};

use super::dialect::Dialect;
use super::entries::{Entries, Entry};
use super::log::{CodeLog, Contents};
use crate::names::{Name, NameId, Names};

/// A search ends after this many comparisons. Entries that all cover every address would otherwise
/// take for ever.
const MAX_COMPARISONS: usize = 1 << 24;
const MAX_ANCESTORS: usize = 8;

/// For each address, the entries of one file that may stand for it, in the order of writing.
type Candidates<'a> = FxHashMap<u64, Vec<&'a Entry>>;

/// The entries of one process's files that may name some frames.
pub struct Lookup<'a> {
    entries: &'a Entries,
    dialect: Option<&'static Dialect>,
    /// Later entries do not count, since a child was forked by then.
    until: u64,
    dumped: Candidates<'a>,
    mapped: Candidates<'a>,
    known: FxHashMap<(u64, *const Entry), NameId>,
    names: &'a mut Names,
}

impl CodeLog {
    /// Calls `rename` with what the process's own files say of `wanted`, which is in order, and then
    /// with what those of each ancestor say. With a `deadline`, this first waits for the files to be
    /// read to their ends, or until then.
    pub fn look_up(
        &self,
        wanted: &[u64],
        deadline: Option<Instant>,
        names: &mut Names,
        mut rename: impl FnMut(&mut Lookup<'_>),
    ) {
        let dialect = self.0.dialect.get().copied();
        let mut log = self;
        let mut until = u64::MAX;
        let mut has_file = false;
        for _ in 0..=MAX_ANCESTORS {
            if let Some(deadline) = deadline {
                log.catch_up(deadline);
            }
            let contents = log.lock();
            has_file |= contents.entries.mapped.is_some() || contents.entries.dumped.is_some();
            if let Some(mut lookup) = Lookup::new(&contents, wanted, dialect, until, names) {
                rename(&mut lookup);
            }
            let Some(parent) = &log.0.inherited else {
                break;
            };
            log = &parent.log;
            until = parent.forked_at;
        }
        // Otherwise a file may be there that has not been looked for yet.
        if let Some(setting) = dialect.and_then(|dialect| dialect.setting)
            && (deadline.is_some() || self.is_closed())
            && !has_file
            && !wanted.is_empty()
        {
            names.note(setting);
        }
    }
}

impl<'a> Lookup<'a> {
    /// `None` if no entry can name any of `wanted`.
    fn new(
        contents: &'a Contents,
        wanted: &[u64],
        dialect: Option<&'static Dialect>,
        until: u64,
        names: &'a mut Names,
    ) -> Option<Self> {
        if wanted.is_empty() {
            return None;
        }
        for problem in contents.problems.iter().chain(&contents.bad_lines) {
            names.note(problem);
        }
        let entries = &contents.entries;
        let search =
            |all: &'a Option<Vec<Entry>>| candidates(all.as_deref().unwrap_or_default(), wanted);
        let Some((dumped, mapped)) = search(&entries.dumped).zip(search(&entries.mapped)) else {
            names.note("generated code has no names where its map's entries overlap without end");
            return None;
        };
        if dumped.is_empty() && mapped.is_empty() {
            return None;
        }
        Some(Self {
            entries,
            dialect,
            until,
            dumped,
            mapped,
            known: FxHashMap::default(),
            names,
        })
    }

    /// The name that `address` had at `time`. The jitdump's is preferred, since it may have a line.
    pub fn name(&mut self, address: u64, time: u64) -> Option<NameId> {
        let time = time.min(self.until);
        let holding = |file: &Candidates<'a>| self.entries.holding(file.get(&address)?, time);
        let entry = holding(&self.dumped).or_else(|| holding(&self.mapped))?;
        let known = self.known.entry((address, std::ptr::from_ref(entry)));
        Some(*known.or_insert_with(|| {
            let name = name_of(self.entries, entry, address, self.dialect);
            self.names.intern(name.code, name.lines)
        }))
    }

    /// Whether [`Lookup::name`] may differ from one time to another.
    pub fn depends_on_time(&self, address: u64) -> bool {
        let has_rivals =
            |file: &Candidates<'_>| file.get(&address).is_some_and(|all| all.len() > 1);
        self.entries.given_up_at.is_some() || has_rivals(&self.dumped) || has_rivals(&self.mapped)
    }
}

/// `None` if there are too many.
fn candidates<'a>(entries: &'a [Entry], wanted: &[u64]) -> Option<Candidates<'a>> {
    let mut candidates = Candidates::default();
    let mut comparisons = 0;
    for entry in entries {
        let first = wanted.partition_point(|&address| address < entry.start);
        for &address in &wanted[first..] {
            if address >= entry.end() {
                break;
            }
            comparisons += 1;
            candidates.entry(address).or_default().push(entry);
        }
        if comparisons > MAX_COMPARISONS {
            return None;
        }
    }
    Some(candidates)
}

fn name_of(entries: &Entries, entry: &Entry, address: u64, dialect: Option<&Dialect>) -> Name {
    let text = String::from_utf8_lossy(entries.text(&entry.name));
    let line_shift = dialect.map_or(0, |dialect| dialect.line_shift);
    let source = entries.source(entry, address.saturating_sub(entry.start) + line_shift);
    if let Some(dialect) = dialect
        && let Some(name) = (dialect.name)(&text, source)
    {
        return name;
    }
    let line = Line {
        function: text.into_owned(),
        file: source.map(|source| source.file.into()),
        line: source.map(|source| source.line),
    };
    Name {
        code: Code::jit(Language::Unknown),
        lines: vec![line],
    }
}
