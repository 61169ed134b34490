//! The builder that the sources add their functions to.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_elf::{Elf, FileOffset, Segment, SegmentKind, VirtualAddress};
use unspool_unwind::table::{MISSING, RuleId};
use unspool_unwind::{Abi, Rule};

use super::function::{Change, Function, WholeFunction};
use super::overlaps::{Overlaps, Piece};
use crate::sources::SourceKind;
use crate::table::{Encoder, Table};

/// Ten times the rows of the largest files known. Some formats can describe far more rows than they
/// have bytes.
pub(crate) const MAX_ROWS: usize = 32 << 20;

/// How many rows are reserved for each function that is expected.
const ROWS_PER_FUNCTION: usize = 12;

/// The index of [`Rule::Unsupported`] in every dictionary.
const UNSUPPORTED: RuleId = 1;

/// Sources add functions in link-time addresses; the builder keeps file offsets, which must fit 32
/// bits. A source [opens a function](Self::function), and then gives that its rows.
pub(crate) struct Builder {
    pub(crate) abi: &'static Abi,
    /// Where the functions that are opened from now on come from.
    pub(crate) source: SourceKind,
    /// False if only the bounds of functions are wanted. A source may then leave their rules out.
    pub(crate) wants_rules: bool,
    code: Vec<Segment>,
    rules: Vec<Rule>,
    ids: FxHashMap<Rule, RuleId>,
    /// The last is the open one.
    functions: Vec<Function>,
    overlaps: Overlaps,
    /// The rows of all functions, with rising offsets within each.
    rows: Vec<Change>,
    /// What to add to an address in the open function to get its offset.
    shift: u64,
}

impl Builder {
    /// A builder for a file with these executable segments.
    pub(crate) fn new(abi: &'static Abi, code: Vec<Segment>) -> Self {
        let rules = vec![Rule::Missing, Rule::Unsupported];
        let ids = rules.iter().copied().zip([MISSING, UNSUPPORTED]).collect();
        Self {
            abi,
            source: SourceKind::EhFrame,
            wants_rules: true,
            code,
            rules,
            ids,
            functions: Vec::new(),
            overlaps: Overlaps::default(),
            rows: Vec::new(),
            shift: 0,
        }
    }

    pub(crate) fn for_file(abi: &'static Abi, file: &Elf) -> Self {
        Self::new(abi, file.segments(SegmentKind::Code).copied().collect())
    }

    /// The dictionary so far.
    pub(crate) fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub(crate) fn function_count(&self) -> usize {
        self.functions.len()
    }

    /// Makes room for this many more functions, so that nothing is copied as they come. The number
    /// comes from the file and may be absurd, so a failure is ignored.
    pub(crate) fn reserve(&mut self, functions: usize) {
        let _ = self.functions.try_reserve(functions);
        let _ = self
            .rows
            .try_reserve((ROWS_PER_FUNCTION * functions).min(MAX_ROWS));
    }

    pub(crate) fn is_full(&self) -> bool {
        self.rows.len() >= MAX_ROWS
    }

    /// Opens a function, which needs a row at its start. False if it is empty or not in the file's
    /// code, or the builder is full.
    #[must_use]
    #[inline]
    pub(crate) fn function(&mut self, addresses: Range<u64>) -> bool {
        let Some((segment, start)) = self.locate(addresses.start) else {
            return false;
        };
        let end_address = addresses.end.min(segment.addresses().end);
        let length = end_address.saturating_sub(addresses.start);
        if length == 0 || self.is_full() {
            return false;
        }
        let Ok(end) = u32::try_from(u64::from(start) + length) else {
            return false;
        };
        self.shift = u64::from(start).wrapping_sub(addresses.start);
        self.open(start..end, self.source, MISSING);
        true
    }

    #[inline]
    fn open(&mut self, offsets: Range<u32>, source: SourceKind, rule: RuleId) {
        let first_row = self.rows.len() as u32;
        self.rows.push(Change {
            offset: offsets.start,
            rule,
        });
        self.functions.push(Function {
            offsets,
            first_row,
            source,
            saves_handler_arguments: false,
        });
    }

    /// Sets [`WholeFunction::saves_handler_arguments`] for the open function.
    pub(crate) fn note_handler_arguments(&mut self) {
        if let Some(function) = self.functions.last_mut() {
            function.saves_handler_arguments = true;
        }
    }

    /// Sets the open function's rule from `address` on. A row that is out of order or out of range
    /// is ignored.
    pub(crate) fn row(&mut self, address: u64, rule: Rule) {
        let rule = self.intern(rule);
        let is_full = self.is_full();
        let (Some(function), Some(last)) = (self.functions.last(), self.rows.last_mut()) else {
            return;
        };
        let offset = address.wrapping_add(self.shift);
        let rest_of_function = u64::from(last.offset)..u64::from(function.offsets.end);
        let rule_in_force = last.rule;
        if offset == rest_of_function.start {
            last.rule = rule;
        } else if rule != rule_in_force && rest_of_function.contains(&offset) && !is_full {
            self.rows.push(Change {
                offset: offset as u32,
                rule,
            });
        }
    }

    /// Gives the open function all its rows at once. Their offsets count from its start, and rise
    /// from 0.
    #[inline]
    pub(crate) fn all_rows(&mut self, rows: &[Change]) {
        let Some(function) = self.functions.last() else {
            return;
        };
        let Range { start, end } = function.offsets;
        let first_row = function.first_row as usize;
        let Some(last_within) = rows.iter().rposition(|row| row.offset < end - start) else {
            return;
        };
        let rows = &rows[..=last_within];
        self.rows.truncate(first_row);
        self.rows.extend(rows.iter().map(|row| Change {
            offset: start + row.offset,
            rule: row.rule,
        }));
        if self.abi.has_link_register
            && let [Change { offset: 0, .. }, Change { offset: 4, rule }, ..] = *rows
            && self.holds_from_entry(rule)
        {
            self.rows[first_row].rule = rule;
        }
    }

    /// glibc's assembly for arm64 says that a function is a root, or that the PLT has pushed to its
    /// stack, only after its landing pad. Such a rule is true of the pad too.
    fn holds_from_entry(&self, rule: RuleId) -> bool {
        match self.rules[usize::from(rule)] {
            Rule::Root => true,
            Rule::Step(step) => step.sp != self.abi.entry.sp && step.cfa == self.abi.entry.cfa,
            _ => false,
        }
    }

    /// Replaces whatever any source says of the code at `offsets`, which a function covers.
    pub(crate) fn correct(&mut self, offsets: Range<u64>, rule: Rule) {
        let rule = self.intern(rule);
        let offsets = offsets.start as u32..offsets.end as u32;
        self.open(offsets, SourceKind::Corrections, rule);
    }

    /// A builder for the same file and source, to be filled on another thread and then
    /// [appended](Self::append).
    pub(crate) fn fork(&self) -> Self {
        Self {
            source: self.source,
            wants_rules: self.wants_rules,
            ..Self::new(self.abi, self.code.clone())
        }
    }

    pub(crate) fn append(&mut self, other: Self) {
        let our_ids: Vec<_> = other.rules.iter().map(|&rule| self.intern(rule)).collect();
        let rows_before = self.rows.len() as u32;
        self.rows.extend(other.rows.into_iter().map(|row| Change {
            offset: row.offset,
            rule: our_ids[usize::from(row.rule)],
        }));
        let functions = other.functions.into_iter().map(|function| Function {
            first_row: rows_before + function.first_row,
            ..function
        });
        self.functions.extend(functions);
    }

    /// The index of `rule` in the dictionary. A rule past its 65,536 entries becomes
    /// [`Rule::Unsupported`].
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

    /// The functions so far, cut so that no two overlap, in order.
    pub(crate) fn pieces(&mut self) -> Vec<Piece> {
        self.overlaps.settle(&self.functions)
    }

    /// The function of `piece`, if no other has taken a part of it.
    pub(crate) fn whole_function(&self, piece: &Piece) -> Option<WholeFunction<'_>> {
        let function = &self.functions[piece.function as usize];
        if function.offsets != piece.offsets {
            return None;
        }
        Some(WholeFunction {
            offsets: piece.offsets.start.into()..piece.offsets.end.into(),
            source: function.source,
            saves_handler_arguments: function.saves_handler_arguments,
            rows: self.rows_from(piece.function, piece.offsets.start),
            rules: &self.rules,
        })
    }

    /// The parts of `addresses` that no piece covers.
    pub(crate) fn gaps(&self, pieces: &[Piece], addresses: Range<u64>) -> Vec<Range<u64>> {
        let Some((segment, start)) = self.locate(addresses.start) else {
            return Vec::new();
        };
        let end = addresses.end.min(segment.addresses().end);
        let address_of = |offset: u32| {
            let distance = offset.saturating_sub(start).into();
            addresses.start.saturating_add(distance).min(end)
        };
        let mut gaps = Vec::new();
        let mut covered_to = addresses.start;
        let first = pieces.partition_point(|piece| piece.offsets.end <= start);
        for piece in &pieces[first..] {
            let piece_start = address_of(piece.offsets.start);
            if piece_start >= end {
                break;
            }
            if covered_to < piece_start {
                gaps.push(covered_to..piece_start);
            }
            covered_to = address_of(piece.offsets.end);
        }
        if covered_to < end {
            gaps.push(covered_to..end);
        }
        gaps
    }

    /// The rule that `pieces` give to `address`.
    pub(crate) fn rule_at(&self, pieces: &[Piece], address: u64) -> Rule {
        match self.locate(address) {
            Some((_, offset)) => self.rule_at_offset(pieces, offset.into()),
            None => Rule::Missing,
        }
    }

    /// The rule that `pieces` give to `offset`.
    pub(crate) fn rule_at_offset(&self, pieces: &[Piece], offset: u64) -> Rule {
        let Ok(offset) = u32::try_from(offset) else {
            return Rule::Missing;
        };
        let index = pieces.partition_point(|piece| piece.offsets.end <= offset);
        match pieces.get(index) {
            Some(piece) if piece.offsets.contains(&offset) => {
                let row = self.rows_from(piece.function, offset)[0];
                self.rules[usize::from(row.rule)]
            }
            _ => Rule::Missing,
        }
    }

    pub(crate) fn finish(mut self) -> Table {
        let pieces = self.pieces();
        let mut encoder = Encoder::new(self.abi, self.rules.clone());
        for (position, piece) in pieces.iter().enumerate() {
            let Range { start, end } = piece.offsets;
            for row in self.rows_from(piece.function, start) {
                if row.offset >= end {
                    break;
                }
                encoder.push(start.max(row.offset), row.rule);
            }
            let next = pieces.get(position + 1);
            if next.is_none_or(|next| next.offsets.start > end) {
                encoder.push(end, MISSING);
            }
        }
        encoder.finish()
    }

    /// A function's rows, starting with the one in force at `offset`.
    #[inline]
    fn rows_from(&self, function: u32, offset: u32) -> &[Change] {
        let start = self.functions[function as usize].first_row as usize;
        let end = match self.functions.get(function as usize + 1) {
            Some(next) => next.first_row as usize,
            None => self.rows.len(),
        };
        let rows = &self.rows[start..end];
        // Nearly every piece is a whole function, which needs no search.
        if rows[0].offset == offset {
            rows
        } else {
            &rows[rows.partition_point(|row| row.offset <= offset) - 1..]
        }
    }

    /// The segment of code that holds `address`, and the address's file offset.
    #[inline]
    fn locate(&self, address: u64) -> Option<(Segment, u32)> {
        for segment in &self.code {
            if let Some(offset) = segment.offset_of(VirtualAddress(address)) {
                return Some((*segment, offset.0.try_into().ok()?));
            }
        }
        None
    }
}

impl Table {
    /// The table that gives each rule to its range of file offsets. What lies beyond the first 4
    /// GiB is left out.
    pub fn from_rules(
        abi: &'static Abi,
        rules: impl IntoIterator<Item = (Range<u64>, Rule)>,
    ) -> Self {
        let whole_file = Segment {
            kind: SegmentKind::Code,
            offset: FileOffset(0),
            address: VirtualAddress(0),
            size: u32::MAX.into(),
            memory_size: u32::MAX.into(),
            alignment: 1,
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
