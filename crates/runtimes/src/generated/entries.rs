//! What a process has published of its code, and when.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use unspool_elf::FileOffset;
use unspool_unwind::Rule;
use unspool_unwind_build::{Table, compile_generated};

use super::SourceLine;

/// The memory for one process's entries.
pub(super) const MAX_BYTES: usize = 256 << 20;
/// A name is cut here.
const MAX_NAME_BYTES: usize = 4096;
const MAX_REPLACED: usize = 256;

/// An entry was written after the first of these times, and by the second.
#[derive(Clone, Copy, Default)]
pub(super) struct Written(pub(super) u64, pub(super) u64);

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) start: u64,
    pub(super) size: u32,
    pub(super) written: Written,
    pub(super) name: Range<u32>,
    /// Indices into [`Entries::lines`].
    pub(super) lines: Range<u32>,
}

/// From `offset` in a function's code on.
pub(super) struct LineStart {
    pub(super) offset: u32,
    pub(super) line: u32,
    pub(super) file: Range<u32>,
}

/// A function with an unwind record.
#[derive(Clone)]
struct Described {
    size: u32,
    since: u64,
    eh_frame: Vec<u8>,
    table: OnceCell<std::sync::Arc<Table>>,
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
    described: BTreeMap<u64, Described>,
    /// The last few to be replaced, with their starts and when that was, for the samples that are
    /// still to be walked.
    replaced: VecDeque<(u64, u64, Described)>,
    described_bytes: usize,
}

impl Entries {
    pub(crate) fn has_map(&self) -> bool {
        self.mapped.is_some()
    }

    /// The names in the jitdump, if there is one.
    pub(crate) fn dumped_names(&self) -> Option<impl Iterator<Item = &[u8]>> {
        Some(
            self.dumped
                .as_ref()?
                .iter()
                .map(|entry| self.text(&entry.name)),
        )
    }

    pub(super) fn bytes(&self) -> usize {
        let entries = self
            .dumped
            .iter()
            .chain(&self.mapped)
            .map(Vec::len)
            .sum::<usize>()
            * size_of::<Entry>();
        entries + self.text.len() + size_of_val(&self.lines[..]) + self.described_bytes
    }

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
        let found =
            lines[..lines.partition_point(|line| u64::from(line.offset) <= offset)].last()?;
        Some((str::from_utf8(self.text(&found.file)).ok()?, found.line))
    }

    /// Drops the unwind records of what `entry` replaces, and keeps its own.
    pub(super) fn describe(&mut self, entry: &Entry, eh_frame: Option<Vec<u8>>) {
        let cost = |described: &Described| size_of::<Described>() + described.eh_frame.len();
        let overlaps =
            |(start, old): &(&u64, &Described)| **start + u64::from(old.size) > entry.start;
        while let Some((&start, _)) = self
            .described
            .range(..entry.start + u64::from(entry.size))
            .next_back()
            .filter(overlaps)
        {
            self.replaced.extend(
                self.described
                    .remove(&start)
                    .map(|old| (start, entry.written.0, old)),
            );
            if self.replaced.len() > MAX_REPLACED {
                self.described_bytes -= self
                    .replaced
                    .pop_front()
                    .map_or(0, |oldest| cost(&oldest.2));
            }
        }
        if let Some(eh_frame) = eh_frame {
            let new = Described {
                size: entry.size,
                since: entry.written.0,
                eh_frame,
                table: OnceCell::new(),
            };
            self.described_bytes += cost(&new);
            self.described.insert(entry.start, new);
        }
    }

    pub(super) fn eh_frame_at(&self, start: u64) -> Option<Vec<u8>> {
        Some(self.described.get(&start)?.eh_frame.clone())
    }

    pub(super) fn rule_at(&self, address: u64, time: u64) -> Option<Rule> {
        let current = self
            .described
            .range(..=address)
            .next_back()
            .map(|(start, found)| (*start, found));
        let earlier = self
            .replaced
            .iter()
            .filter(|old| time < old.1)
            .map(|(start, _, found)| (*start, found));
        let holds = |(start, found): &(u64, &Described)| {
            found.since <= time && address.wrapping_sub(*start) < found.size.into()
        };
        let (start, found) = current
            .into_iter()
            .chain(earlier)
            .find(holds)
            .filter(|_| self.given_up_at.is_none())?;
        let table = found
            .table
            .get_or_init(|| compile_generated(&found.eh_frame, found.size).into());
        Some(*table.rule_at(FileOffset(address - start)))
    }

    /// The one of `candidates`, which are in the order of writing, that held at `time`, if that can
    /// be told. With none before then, the code was listed late.
    pub(super) fn holding<'a>(&self, candidates: &[&'a Entry], time: u64) -> Option<&'a Entry> {
        let (before, rest) =
            candidates.split_at(candidates.partition_point(|entry| entry.written.1 <= time));
        let doubtful = &rest[..rest.partition_point(|entry| entry.written.0 < time)];
        let others = if before.is_empty() && doubtful.is_empty() {
            rest
        } else {
            doubtful
        };
        let chosen = *before.last().or(others.first())?;
        let is_same = |other: &&Entry| {
            other.start == chosen.start && self.text(&other.name) == self.text(&chosen.name)
        };
        (self.given_up_at.is_none_or(|end| time < end) && others.iter().all(is_same))
            .then_some(chosen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_name_of_its_time_and_none_while_that_is_in_doubt() {
        let mut entries = Entries::default();
        let [old, new] =
            [("old", Written(10, 20)), ("new", Written(50, 60))].map(|(name, written)| Entry {
                start: 0,
                size: 1,
                written,
                name: entries.keep(name.as_bytes()),
                lines: 0..0,
            });
        let at = |candidates: &[&Entry], time| {
            entries
                .holding(candidates, time)
                .map(|entry| entries.text(&entry.name).to_vec())
        };
        let [first, second] = [b"old", b"new"].map(|name| Some(name.to_vec()));
        assert_eq!(
            [5, 15, 30, 55, 60].map(|time| at(&[&old, &new], time)),
            [None, first.clone(), first.clone(), None, second]
        );
        assert_eq!(at(&[&old], 5), first);
    }
}
