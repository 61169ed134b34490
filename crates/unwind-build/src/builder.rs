//! Collects the functions that each source describes, settles their overlaps, and encodes the
//! table.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_elf::{FileOffset, Segment, SegmentKind, VirtualAddress};
use unspool_unwind::table::{MISSING, RuleId};
use unspool_unwind::{Abi, Rule};

use crate::table::{Encoder, Table};

/// Ten times the rows of the largest files known. Some formats can describe far more rows than they
/// have bytes.
pub(crate) const MAX_ROWS: usize = 32 << 20;

const UNSUPPORTED: RuleId = 1;

/// The source that all others yield to.
const CORRECTIONS: u8 = 0;

/// Sources add functions in link-time addresses; the builder keeps file offsets, which must fit 32
/// bits.
pub(crate) struct Builder {
    pub(crate) abi: &'static Abi,
    code: Vec<Segment>,
    rules: Vec<Rule>,
    ids: FxHashMap<Rule, RuleId>,
    functions: Vec<Function>,
    /// `(start, index)` of the functions, as far as they have been sorted.
    order: Vec<(u32, u32)>,
    /// Rising within each function.
    rows: Vec<Change>,
    /// What to add to an address in the open function to get its offset.
    shift: u64,
    source: u8,
}

/// An offset, and the rule from there on. These take most of the memory of a build.
#[derive(Clone, Copy)]
#[repr(Rust, packed(2))]
struct Change(u32, RuleId);

struct Function {
    offsets: Range<u32>,
    first_row: u32,
    source: u8,
    saves_handler_arguments: bool,
}

/// A function as its source describes it.
pub(crate) struct Described<'a> {
    pub(crate) offsets: Range<u64>,
    pub(crate) source: u8,
    /// See [`Builder::note_handler_arguments`].
    pub(crate) saves_handler_arguments: bool,
    rows: &'a [Change],
    rules: &'a [Rule],
}

impl Described<'_> {
    /// Each offset where the rule changes, and the new rule's index in [`Builder::rules`].
    pub(crate) fn rows(&self) -> impl Iterator<Item = (u64, RuleId)> {
        self.rows
            .iter()
            .map(|&Change(offset, rule)| (offset.into(), rule))
    }

    pub(crate) fn rule_at(&self, offset: u64) -> Rule {
        let row = self.rows[..self.rows.partition_point(|row| u64::from(row.0) <= offset)].last();
        row.map_or(Rule::Missing, |&Change(_, rule)| {
            self.rules[usize::from(rule)]
        })
    }
}

/// The part of a function that no other function takes from it.
pub(crate) struct Piece {
    pub(crate) offsets: Range<u32>,
    function: u32,
}

impl Builder {
    pub(crate) fn new(abi: &'static Abi, code: Vec<Segment>) -> Self {
        let rules = vec![Rule::Missing, Rule::Unsupported];
        let ids = rules.iter().copied().zip([MISSING, UNSUPPORTED]).collect();
        Self {
            abi,
            code,
            rules,
            ids,
            functions: Vec::new(),
            order: Vec::new(),
            rows: Vec::new(),
            shift: 0,
            source: CORRECTIONS + 1,
        }
    }

    /// Makes the functions that follow yield to all that came before.
    pub(crate) fn next_source(&mut self) {
        self.source += 1;
    }

    pub(crate) fn source(&self) -> u8 {
        self.source
    }

    pub(crate) fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub(crate) fn function_count(&self) -> usize {
        self.functions.len()
    }

    /// Makes room for this many more functions, so that nothing is copied as they come.
    pub(crate) fn reserve(&mut self, functions: usize) {
        let _ = (
            self.functions.try_reserve(functions),
            self.rows.try_reserve((12 * functions).min(MAX_ROWS)),
        );
    }

    pub(crate) fn is_full(&self) -> bool {
        self.rows.len() >= MAX_ROWS
    }

    /// Opens a function, which needs a row at its start. False if it is empty or not in the file's
    /// code.
    #[must_use]
    #[inline]
    pub(crate) fn function(&mut self, addresses: Range<u64>) -> bool {
        let Some((segment, start)) = self.locate(addresses.start) else {
            return false;
        };
        let length = addresses
            .end
            .min(segment.addresses().end)
            .saturating_sub(addresses.start);
        let Some(end) = u32::try_from(u64::from(start) + length)
            .ok()
            .filter(|_| length > 0 && !self.is_full())
        else {
            return false;
        };
        self.shift = u64::from(start).wrapping_sub(addresses.start);
        self.open(start..end, self.source, MISSING);
        true
    }

    #[inline]
    fn open(&mut self, offsets: Range<u32>, source: u8, rule: RuleId) {
        let first_row = self.rows.len() as u32;
        self.rows.push(Change(offsets.start, rule));
        self.functions.push(Function {
            offsets,
            first_row,
            source,
            saves_handler_arguments: false,
        });
    }

    /// Notes that the open function saves the two registers in which an exception's handler gets
    /// its arguments.
    pub(crate) fn note_handler_arguments(&mut self) {
        if let Some(function) = self.functions.last_mut() {
            function.saves_handler_arguments = true;
        }
    }

    /// Replaces whatever any source says of the code at `offsets`, which a function covers.
    pub(crate) fn correct(&mut self, offsets: Range<u64>, rule: Rule) {
        let rule = self.intern(rule);
        self.open(offsets.start as u32..offsets.end as u32, CORRECTIONS, rule);
    }

    /// The functions of which no other has taken a part.
    pub(crate) fn whole_functions<'a>(
        &'a self,
        pieces: &'a [Piece],
    ) -> impl Iterator<Item = Described<'a>> {
        pieces.iter().filter_map(|piece| {
            let Function {
                offsets,
                source,
                saves_handler_arguments,
                ..
            } = &self.functions[piece.function as usize];
            (*offsets == piece.offsets).then(|| Described {
                offsets: offsets.start.into()..offsets.end.into(),
                source: *source,
                saves_handler_arguments: *saves_handler_arguments,
                rows: self.rows_from(piece.function, offsets.start),
                rules: &self.rules,
            })
        })
    }

    /// Sets the open function's rule from `address` on. A row that is out of order or out of range
    /// is ignored.
    pub(crate) fn row(&mut self, address: u64, rule: Rule) {
        let rule = self.intern(rule);
        let (Some(function), Some(last)) = (self.functions.last(), self.rows.last_mut()) else {
            return;
        };
        let offset = address.wrapping_add(self.shift);
        if offset == u64::from(last.0) {
            last.1 = rule;
        } else if rule != { last.1 }
            && (last.0.into()..function.offsets.end.into()).contains(&offset)
            && !self.is_full()
        {
            self.rows.push(Change(offset as u32, rule));
        }
    }

    /// Gives the open function all its rows at once: `(distance from its start, rule)`, rising from
    /// 0.
    #[inline]
    pub(crate) fn all_rows(&mut self, rows: &[(u32, RuleId)]) {
        let Some(Function {
            offsets, first_row, ..
        }) = self.functions.last().filter(|_| !rows.is_empty())
        else {
            return;
        };
        let within = rows
            .iter()
            .rposition(|row| row.0 < offsets.end - offsets.start)
            .map_or(1, |last| last + 1);
        self.rows.truncate(*first_row as usize);
        self.rows.extend(
            rows[..within]
                .iter()
                .map(|&(distance, rule)| Change(offsets.start + distance, rule)),
        );
        // glibc's assembly for arm64 says what is special about a function only after its landing
        // pad.
        if let (true, [(0, _), (4, second), ..]) = (self.abi.has_link_register, &rows[..within])
            && match self.rules[usize::from(*second)] {
                Rule::Step(step) => step.sp != self.abi.entry.sp && step.cfa == self.abi.entry.cfa,
                other => other == Rule::Root,
            }
        {
            self.rows[*first_row as usize].1 = *second;
        }
    }

    /// A builder for the same file and source, to be filled on another thread and then
    /// [appended](Self::append).
    pub(crate) fn fork(&self) -> Self {
        Self {
            source: self.source,
            ..Self::new(self.abi, self.code.clone())
        }
    }

    pub(crate) fn append(&mut self, other: Self) {
        let ids: Vec<_> = other
            .rules
            .into_iter()
            .map(|rule| self.intern(rule))
            .collect();
        let before = self.rows.len() as u32;
        self.rows.extend(
            other
                .rows
                .into_iter()
                .map(|Change(offset, rule)| Change(offset, ids[usize::from(rule)])),
        );
        self.functions
            .extend(other.functions.into_iter().map(|each| Function {
                first_row: before + each.first_row,
                ..each
            }));
    }

    /// A rule past the dictionary's 65,536 entries becomes [`Rule::Unsupported`].
    pub(crate) fn intern(&mut self, rule: Rule) -> RuleId {
        if let Some(&id) = self.ids.get(&rule) {
            return id;
        }
        let Ok(id) = RuleId::try_from(self.rules.len()) else {
            return UNSUPPORTED;
        };
        self.rules.push(rule);
        self.ids.insert(rule, id);
        id
    }

    /// Settles overlaps. The earlier source wins; within a source, the function that starts later,
    /// then the shorter, then the first. The loser keeps what the winner does not cover.
    pub(crate) fn pieces(&mut self) -> Vec<Piece> {
        let added = self.functions.iter().zip(0..).skip(self.order.len());
        self.order
            .extend(added.map(|(function, index)| (function.offsets.start, index)));
        // The stable sort makes use of the runs that are in order already, which are long.
        self.order.sort_by_key(|&(start, _)| start);
        let mut pieces = Vec::with_capacity(self.order.len());
        let mut open = BinaryHeap::new();
        for (position, &(mut at, index)) in self.order.iter().enumerate() {
            let Function {
                offsets, source, ..
            } = &self.functions[index as usize];
            let next = self
                .order
                .get(position + 1)
                .map_or(u32::MAX, |&(start, _)| start);
            if open.is_empty() && offsets.end <= next {
                pieces.push(Piece {
                    offsets: offsets.clone(),
                    function: index,
                });
                continue;
            }
            open.push((
                Reverse(*source),
                offsets.start,
                Reverse(offsets.end),
                Reverse(index),
            ));
            while let Some(&(_, _, Reverse(end), Reverse(function))) =
                open.peek().filter(|_| at < next)
            {
                if at < end {
                    pieces.push(Piece {
                        offsets: at..end.min(next),
                        function,
                    });
                    at = end.min(next);
                }
                if end <= at {
                    open.pop();
                }
            }
        }
        pieces
    }

    /// The parts of `addresses` that no piece covers.
    pub(crate) fn gaps(&self, pieces: &[Piece], addresses: Range<u64>) -> Vec<Range<u64>> {
        let Some((segment, start)) = self.locate(addresses.start) else {
            return Vec::new();
        };
        let end = addresses.end.min(segment.addresses().end);
        let address = |offset: u32| {
            addresses
                .start
                .saturating_add(offset.saturating_sub(start).into())
                .min(end)
        };
        let covered = pieces[pieces.partition_point(|piece| piece.offsets.end <= start)..]
            .iter()
            .map(|piece| address(piece.offsets.start)..address(piece.offsets.end))
            .take_while(|covered| covered.start < end);
        let mut at = addresses.start;
        (covered.chain(std::iter::once(end..end)))
            .map(|covered| std::mem::replace(&mut at, covered.end)..covered.start)
            .filter(|gap| !gap.is_empty())
            .collect()
    }

    /// The rule that `pieces` give to `address`.
    pub(crate) fn rule_at(&self, pieces: &[Piece], address: u64) -> Rule {
        self.locate(address).map_or(Rule::Missing, |(_, offset)| {
            self.rule_at_offset(pieces, offset.into())
        })
    }

    pub(crate) fn rule_at_offset(&self, pieces: &[Piece], offset: u64) -> Rule {
        let found = u32::try_from(offset).ok().and_then(|offset| {
            let piece = pieces.get(pieces.partition_point(|piece| piece.offsets.end <= offset))?;
            piece
                .offsets
                .contains(&offset)
                .then(|| self.rows_from(piece.function, offset)[0].1)
        });
        self.rules[usize::from(found.unwrap_or(MISSING))]
    }

    pub(crate) fn finish(mut self) -> Table {
        let pieces = self.pieces();
        let mut table = Encoder::new(self.abi, self.rules.clone());
        for (position, Piece { offsets, function }) in pieces.iter().enumerate() {
            for &Change(offset, rule) in self
                .rows_from(*function, offsets.start)
                .iter()
                .take_while(|row| row.0 < offsets.end)
            {
                table.push(offset.max(offsets.start), rule);
            }
            if pieces
                .get(position + 1)
                .is_none_or(|next| next.offsets.start > offsets.end)
            {
                table.push(offsets.end, MISSING);
            }
        }
        table.finish()
    }

    /// A function's rows, starting with the one in force at `offset`.
    #[inline]
    fn rows_from(&self, function: u32, offset: u32) -> &[Change] {
        let end = self
            .functions
            .get(function as usize + 1)
            .map_or(self.rows.len(), |next| next.first_row as usize);
        let rows = &self.rows[self.functions[function as usize].first_row as usize..end];
        if rows[0].0 == offset {
            rows
        } else {
            &rows[rows.partition_point(|row| row.0 <= offset) - 1..]
        }
    }

    #[inline]
    fn locate(&self, address: u64) -> Option<(Segment, u32)> {
        let (segment, offset) = self
            .code
            .iter()
            .find_map(|code| Some((*code, code.offset_of(VirtualAddress(address))?)))?;
        Some((segment, offset.0.try_into().ok()?))
    }
}

impl Table {
    /// The table that gives each rule to its range of file offsets. What lies beyond the first 4 GiB
    /// is left out.
    pub fn from_rules(
        abi: &'static Abi,
        rules: impl IntoIterator<Item = (Range<u64>, Rule)>,
    ) -> Self {
        let whole_file = Segment {
            kind: SegmentKind::Code,
            offset: FileOffset(0),
            address: VirtualAddress(0),
            size: u32::MAX.into(),
        };
        let mut builder = Builder::new(abi, vec![whole_file]);
        for (offsets, rule) in rules {
            let start = offsets.start;
            if builder.function(offsets) {
                builder.row(start, rule);
            }
        }
        builder.finish()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use unspool_unwind::x86_64;

    const ADDRESS: u64 = 0x40_0000;
    const OFFSET: u64 = 0x1_f000;

    /// A source, a range, and `(distance from the start, frame height)` rows.
    type Described = (u8, Range<u64>, Vec<(u64, i32)>);

    fn described() -> impl Strategy<Value = Vec<Described>> {
        // Small numbers collide, and multiples of 4 KiB land on page boundaries.
        let position = || prop_oneof![0..64u64, (0..80u64).prop_map(|n| n << 12), 0..400_000u64];
        let function = (
            0..3u8,
            position(),
            position(),
            prop::collection::vec((position(), 1..5i32), 0..8),
        );
        // Functions of one short shape, anywhere and across page boundaries, are what folds into
        // runs.
        let start = prop_oneof![
            position(),
            (1..20u64, 0..24u64).prop_map(|(page, before)| (page << 14) + 0x1000 - before)
        ];
        let prologue =
            (0..3u8, start, 10..40u64, 1..16u64).prop_map(|(source, start, length, steps)| {
                (
                    source,
                    start,
                    length,
                    (1..steps).map(|at| (2 * at, at as i32 + 1)).collect(),
                )
            });
        prop::collection::vec(prop_oneof![1 => function, 6 => prologue], 0..48).prop_map(
            |functions| {
                let mut functions: Vec<Described> = (functions.into_iter())
                    .map(|(source, start, length, mut rows)| {
                        rows.insert(0, (0, 1));
                        rows.sort_by_key(|row| row.0);
                        (source, start..start + length, rows)
                    })
                    .collect();
                functions.sort_by_key(|function| function.0);
                functions
            },
        )
    }

    fn rule(height: i32) -> Rule {
        Rule::Step(x86_64::at_height(8 * height))
    }

    fn build(functions: &[Described]) -> Table {
        let (offset, address) = (FileOffset(OFFSET), VirtualAddress(ADDRESS));
        let mut builder = Builder::new(
            &x86_64::ABI,
            vec![Segment {
                kind: SegmentKind::Code,
                offset,
                address,
                size: 1 << 30,
            }],
        );
        for (source, range, rows) in functions {
            builder.source = *source;
            if builder.function(ADDRESS + range.start..ADDRESS + range.end) {
                rows.iter().for_each(|&(at, height)| {
                    builder.row(ADDRESS + range.start + at, rule(height))
                });
            }
        }
        builder.finish()
    }

    fn by_definition(functions: &[Described], at: u64) -> Rule {
        (functions.iter().filter(|function| function.1.contains(&at)))
            .min_by_key(|(source, range, _)| (*source, Reverse(range.start), range.end))
            .and_then(|(_, range, rows)| rows.iter().rfind(|row| range.start + row.0 <= at))
            .map_or(Rule::Missing, |row| rule(row.1))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_lookup_equals_a_search_through_every_function(functions in described()) {
            let table = build(&functions);
            let edges = functions.iter().flat_map(|(_, range, rows)| {
                rows.iter().map(|row| range.start + row.0).chain([range.end])
            });
            for at in edges.chain((0..14).map(|page| (page << 16) + 0x1000)).flat_map(|at| [at.max(1) - 1, at, at + 1]) {
                prop_assert_eq!(*table.rule_at(FileOffset(OFFSET + at)), by_definition(&functions, at), "at {:#x}", at);
            }
            prop_assert_eq!(*table.rule_at(FileOffset(0)), Rule::Missing);
            prop_assert_eq!(*table.rule_at(FileOffset(u64::MAX)), Rule::Missing);
        }

        #[test]
        fn listed_rows_are_exactly_the_changes_of_rule(functions in described()) {
            let table = build(&functions);
            let mut previous = Rule::Missing;
            for row in table.rows() {
                let at = row.start.0 - OFFSET;
                prop_assert_eq!(at.checked_sub(1).map_or(Rule::Missing, |at| by_definition(&functions, at)), previous);
                prop_assert_eq!(by_definition(&functions, at), *row.rule);
                prop_assert_ne!(std::mem::replace(&mut previous, *row.rule), *row.rule);
            }
            prop_assert_eq!(previous, Rule::Missing);
        }
    }

    #[test]
    fn a_prologue_that_recurs_takes_one_row() {
        let prologue: Vec<_> = (0..8).map(|at| (2 * at, at as i32 + 1)).collect();
        let functions: Vec<_> = (0..50)
            .map(|index| (0, index * 64..index * 64 + 60, prologue.clone()))
            .collect();
        let table = build(&functions);
        assert_eq!(table.rows().count(), 50 * 9);
        // The start of the page, the first function in full, then a run and a gap for each of the
        // others.
        assert_eq!(table.stored_rows(), 1 + 9 + 49 * 2);
    }

    #[test]
    fn rules_past_the_dictionary_are_unsupported_and_never_another_rule() {
        let table = build(&[(
            0,
            0..70_000,
            (0..70_000).map(|at| (at, at as i32 + 1)).collect(),
        )]);
        assert_eq!(*table.rule_at(FileOffset(OFFSET + 60_000)), rule(60_001));
        assert_eq!(
            *table.rule_at(FileOffset(OFFSET + 69_000)),
            Rule::Unsupported
        );
    }
}
