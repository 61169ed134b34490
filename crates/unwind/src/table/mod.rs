//! The table: 4-byte rows under an index of pages, and dictionaries of the distinct rules and runs.

mod encoder;

pub(crate) use encoder::Encoder;

use std::ops::Range;

use unspool_elf::FileOffset;

use crate::Rule;

/// An index into a table's dictionary of rules.
pub(crate) type RuleId = u16;

/// Every dictionary starts with [`Rule::Missing`].
pub(crate) const MISSING: RuleId = 0;

const PAGE_MASK: u32 = (1 << Table::PAGE_BITS) - 1;
const INDEX_BITS: u32 = 32 - Table::PAGE_BITS;
const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;

/// The rule for every instruction of one file, by file offset, so that no load bias enters a
/// lookup.
///
/// A row is `offset within its page << 18 | index`, and holds until the next row. Each page starts
/// with a row at offset 0, so a lookup never leaves its page. An index names a rule or, past the
/// rules, the first step of a run.
///
/// A run is a prologue or epilogue that many functions share. Each step is `length << 16 | rule`;
/// the last has length 0, and holds for the rest of the row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    first_page: u32,
    /// The index of each page's first row.
    pages: Vec<u32>,
    rows: Vec<u32>,
    steps: Vec<u32>,
    rules: Vec<Rule>,
}

/// A range of instructions that share a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    /// Where it starts. It ends where the next one starts.
    pub start: FileOffset,
    /// What a walker does there.
    pub rule: &'a Rule,
}

impl Default for Table {
    /// The table of a file about which nothing is known.
    fn default() -> Self {
        Self {
            first_page: 0,
            pages: Vec::new(),
            rows: Vec::new(),
            steps: Vec::new(),
            rules: vec![Rule::Missing],
        }
    }
}

impl Table {
    /// A page covers `1 << PAGE_BITS` bytes of the file.
    pub const PAGE_BITS: u32 = 14;
    /// The most steps in a run.
    pub const MAX_STEPS: usize = 12;

    /// The rule for the instruction at `offset`.
    pub fn rule_at(&self, offset: FileOffset) -> &Rule {
        let page = (offset.0 >> Self::PAGE_BITS).wrapping_sub(self.first_page.into()) as usize;
        if page >= self.pages.len() {
            return &Rule::Missing;
        }
        let (rows, within) = (&self.rows[self.rows_of(page)], offset.0 as u32 & PAGE_MASK);
        let row = rows[rows.partition_point(|&row| row >> INDEX_BITS <= within) - 1];
        let rule = self
            .unfold(row)
            .take_while(|&(start, _)| start <= within)
            .last()
            .map_or(MISSING, |(_, rule)| rule);
        &self.rules[usize::from(rule)]
    }

    /// Every change of rule, in order, with runs unfolded. The last is to [`Rule::Missing`].
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let mut previous = MISSING;
        (self.pages().zip(u64::from(self.first_page)..))
            .flat_map(|(rows, page)| {
                rows.iter()
                    .flat_map(|&row| self.unfold(row))
                    .map(move |change| (page, change))
            })
            .filter(move |&(_, (_, rule))| std::mem::replace(&mut previous, rule) != rule)
            .map(|(page, (within, rule))| Row {
                start: FileOffset(page << Self::PAGE_BITS | u64::from(within)),
                rule: &self.rules[usize::from(rule)],
            })
    }

    /// How many 4-byte rows are stored.
    pub fn stored_rows(&self) -> usize {
        self.rows.len()
    }

    /// The dictionary of rules.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The encoded steps of all runs.
    pub fn steps(&self) -> &[u32] {
        &self.steps
    }

    /// The number of the first page that [`Table::pages`] gives.
    pub fn first_page(&self) -> u32 {
        self.first_page
    }

    /// The encoded rows of each page.
    pub fn pages(&self) -> impl ExactSizeIterator<Item = &[u32]> {
        (0..self.pages.len()).map(|page| &self.rows[self.rows_of(page)])
    }

    /// Everything that a lookup in the kernel needs: rows, runs, rules, and 8 bytes of index per
    /// page.
    pub fn bytes(&self) -> usize {
        4 * (self.rows.len() + self.steps.len())
            + self.rules.len() * Rule::BYTES
            + self.pages.len() * 8
    }

    fn rows_of(&self, page: usize) -> Range<usize> {
        self.pages[page] as usize
            ..self
                .pages
                .get(page + 1)
                .map_or(self.rows.len(), |&next| next as usize)
    }

    /// Each offset within the page where `row` gives a new rule.
    fn unfold(&self, row: u32) -> impl Iterator<Item = (u32, RuleId)> {
        let mut next = Some((row >> INDEX_BITS, row & INDEX_MASK));
        std::iter::from_fn(move || {
            let (start, index) = next?;
            let step = (index as usize)
                .checked_sub(self.rules.len())
                .map_or(index, |at| self.steps[at]);
            next = (step >> 16 != 0).then_some((start + (step >> 16), index + 1));
            Some((start, step as RuleId))
        })
    }
}
