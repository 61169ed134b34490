//! What a process has published of its code, and when.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use unspool_elf::FileOffset;
use unspool_unwind::Rule;
use unspool_unwind_build::{Table, compile_generated};

/// The memory for one process's entries.
pub(super) const MAX_BYTES: usize = 256 << 20;
/// A name is cut here.
const MAX_NAME_BYTES: usize = 4096;
/// How many unwind records are kept after their code has been replaced.
const MAX_REPLACED: usize = 256;

/// The times between which an entry was written.
#[derive(Clone, Copy, Default)]
pub(super) struct Written {
    pub(super) after: u64,
    pub(super) by: u64,
}

/// A line of source code.
#[derive(Clone, Copy)]
pub(crate) struct SourceLine<'a> {
    pub(crate) file: &'a str,
    pub(crate) line: u32,
}

/// A function in a perf map or a jitdump.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) start: u64,
    pub(super) size: u32,
    pub(super) written: Written,
    /// For [`Entries::text`].
    pub(super) name: Range<u32>,
    /// Indices into [`Entries::lines`].
    pub(super) lines: Range<u32>,
}

impl Entry {
    pub(super) fn end(&self) -> u64 {
        self.start + u64::from(self.size)
    }
}

/// The source line that holds from `offset` in a function's code on.
pub(super) struct LineStart {
    pub(super) offset: u32,
    pub(super) line: u32,
    pub(super) file: Range<u32>,
}

/// A function with an unwind record.
struct Described {
    code: Range<u64>,
    /// When it was written, and when other code took its place.
    since: u64,
    replaced_at: Option<u64>,
    eh_frame: Vec<u8>,
    table: OnceCell<Box<Table>>,
}

impl Described {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.eh_frame.len()
    }

    fn holds(&self, address: u64, time: u64) -> bool {
        let is_current = self.since <= time && self.replaced_at.is_none_or(|end| time < end);
        is_current && self.code.contains(&address)
    }
}

#[derive(Default)]
pub(crate) struct Entries {
    /// Those of the jitdump and of the perf map, if there is one, in the order of writing.
    pub(super) dumped: Option<Vec<Entry>>,
    pub(super) mapped: Option<Vec<Entry>>,
    pub(super) lines: Vec<LineStart>,
    /// When a file could be followed no further, after which any entry may have been replaced.
    pub(super) given_up_at: Option<u64>,
    text: Vec<u8>,
    /// By the start of their code.
    described: BTreeMap<u64, Described>,
    /// The last few to be replaced, for the samples that are still to be walked.
    replaced: VecDeque<Described>,
    described_bytes: usize,
}

impl Entries {
    pub(super) fn bytes(&self) -> usize {
        let mut bytes = self.text.len() + size_of_val(&self.lines[..]) + self.described_bytes;
        for entries in self.dumped.iter().chain(&self.mapped) {
            bytes += size_of_val(&entries[..]);
        }
        bytes
    }

    /// Stores a name, for [`Entries::text`] to give back.
    pub(super) fn keep(&mut self, text: &[u8]) -> Range<u32> {
        let start = self.text.len() as u32;
        self.text.extend(&text[..text.len().min(MAX_NAME_BYTES)]);
        start..self.text.len() as u32
    }

    pub(super) fn text(&self, span: &Range<u32>) -> &[u8] {
        &self.text[span.start as usize..span.end as usize]
    }

    /// The source of the code at `offset` in `entry`.
    pub(super) fn source(&self, entry: &Entry, offset: u64) -> Option<SourceLine<'_>> {
        let lines = &self.lines[entry.lines.start as usize..entry.lines.end as usize];
        let reached = lines.partition_point(|line| u64::from(line.offset) <= offset);
        let found = lines[..reached].last()?;
        Some(SourceLine {
            file: str::from_utf8(self.text(&found.file)).ok()?,
            line: found.line,
        })
    }

    /// Drops the unwind records of what `entry` replaces, and keeps its own.
    pub(super) fn describe(&mut self, entry: &Entry, eh_frame: Option<Vec<u8>>) {
        while let Some((&start, last)) = self.described.range(..entry.end()).next_back()
            && last.code.end > entry.start
            && let Some(mut old) = self.described.remove(&start)
        {
            old.replaced_at = Some(entry.written.after);
            self.replaced.push_back(old);
            if self.replaced.len() > MAX_REPLACED
                && let Some(oldest) = self.replaced.pop_front()
            {
                self.described_bytes -= oldest.bytes();
            }
        }
        if let Some(eh_frame) = eh_frame {
            let new = Described {
                code: entry.start..entry.end(),
                since: entry.written.after,
                replaced_at: None,
                eh_frame,
                table: OnceCell::new(),
            };
            self.described_bytes += new.bytes();
            self.described.insert(entry.start, new);
        }
    }

    pub(super) fn eh_frame_at(&self, start: u64) -> Option<Vec<u8>> {
        Some(self.described.get(&start)?.eh_frame.clone())
    }

    /// The rule that an unwind record gave for `address` at `time`.
    pub(super) fn rule_at(&self, address: u64, time: u64) -> Option<Rule> {
        if self.given_up_at.is_some() {
            return None;
        }
        let current = self.described.range(..=address).next_back();
        let current = current.map(|(_, described)| described);
        let mut all = current.into_iter().chain(&self.replaced);
        let found = all.find(|described| described.holds(address, time))?;
        let size = (found.code.end - found.code.start) as u32;
        let compile = || Box::new(compile_generated(&found.eh_frame, size));
        let table = found.table.get_or_init(compile);
        Some(*table.rule_at(FileOffset(address - found.code.start)))
    }

    /// The one of `candidates`, which are in the order of writing, that held at `time`, if that can
    /// be told.
    pub(super) fn holding<'a>(&self, candidates: &[&'a Entry], time: u64) -> Option<&'a Entry> {
        if self.given_up_at.is_some_and(|end| time >= end) {
            return None;
        }
        let surely_written = candidates.partition_point(|entry| entry.written.by <= time);
        let (earlier, rest) = candidates.split_at(surely_written);
        // These may have been written before `time`, or after it.
        let mut rivals = &rest[..rest.partition_point(|entry| entry.written.after < time)];
        if earlier.is_empty() && rivals.is_empty() {
            // The code was listed late, and any later entry may be the one for it.
            rivals = rest;
        }
        let chosen = *earlier.last().or(rivals.first())?;
        for rival in rivals {
            if rival.start != chosen.start || self.text(&rival.name) != self.text(&chosen.name) {
                return None;
            }
        }
        Some(chosen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_name_of_its_time_and_none_while_that_is_in_doubt() {
        let mut entries = Entries::default();
        let mut entry = |name: &str, after, by| Entry {
            start: 0,
            size: 1,
            written: Written { after, by },
            name: entries.keep(name.as_bytes()),
            lines: 0..0,
        };
        let old = entry("old", 10, 20);
        let new = entry("new", 50, 60);
        let name_at = |candidates: &[&Entry], time| {
            let entry = entries.holding(candidates, time)?;
            str::from_utf8(entries.text(&entry.name)).ok()
        };
        assert_eq!(name_at(&[&old, &new], 5), None);
        assert_eq!(name_at(&[&old, &new], 15), Some("old"));
        assert_eq!(name_at(&[&old, &new], 30), Some("old"));
        assert_eq!(name_at(&[&old, &new], 55), None);
        assert_eq!(name_at(&[&old, &new], 60), Some("new"));
        assert_eq!(name_at(&[&old], 5), Some("old"));
    }
}
