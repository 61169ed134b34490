//! The encoding of an unwind table, and lookups in one that is borrowed.
//!
//! A table gives the rule for every instruction of one file. It goes by file offset, so that no
//! load bias enters a lookup. It has four arrays:
//!
//! - **Rules** is a dictionary of the distinct rules. The first is always [`Rule::Missing`].
//! - A **row** is `offset within its page << 18 | index`, and holds until the next row. The index
//!   names a rule or, past the rules, the first step of a run.
//! - A run is a prologue or epilogue that many functions share. Each of its **steps** is
//!   `length << 16 | rule`. The last has length 0, and holds for the rest of the row.
//! - **Pages** has the index of the first row of each 16 KiB of the file. Each page starts with a
//!   row at offset 0, so a lookup never leaves its page.

use unspool_elf::FileOffset;

use crate::rule::Rule;

/// A page covers `1 << PAGE_BITS` bytes of the file.
pub const PAGE_BITS: u32 = 14;
/// The bits of a file offset that give its place within a page.
pub const PAGE_MASK: u32 = (1 << PAGE_BITS) - 1;
/// How many of a row's low bits are its index.
pub const INDEX_BITS: u32 = 32 - PAGE_BITS;
/// Those bits.
pub const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
/// How many of a step's low bits are its rule.
pub const RULE_BITS: u32 = RuleId::BITS;
/// The most steps in a run.
pub const MAX_STEPS: usize = 12;

/// An index into a table's dictionary of rules.
pub type RuleId = u16;

/// The index of [`Rule::Missing`] in every dictionary.
pub const MISSING: RuleId = 0;

/// A table whose arrays belong to someone else. They may hold anything: a damaged table gives wrong
/// rules or none, and never a panic or an endless loop.
///
/// [`Rule`] has no fixed layout in memory. A table that is searched in a mapped file has its
/// dictionary in that file's own encoding `R`, and decodes what [`TableView::entry_at`] finds.
#[derive(Clone, Copy, Debug)]
pub struct TableView<'a, R = Rule> {
    /// The number of the page that `pages` starts with.
    pub first_page: u32,
    /// The index of each page's first row.
    pub pages: &'a [u32],
    /// The rows of all pages.
    pub rows: &'a [u32],
    /// The steps of all runs.
    pub steps: &'a [u32],
    /// The dictionary of rules.
    pub rules: &'a [R],
}

/// A place where a rule starts to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    /// The offset within its page.
    pub start: u32,
    /// The rule.
    pub rule: RuleId,
}

impl<'a> TableView<'a> {
    /// The rule for the instruction at `offset`.
    #[inline]
    pub fn rule_at(&self, offset: FileOffset) -> &'a Rule {
        self.entry_at(offset).unwrap_or(&Rule::Missing)
    }
}

impl<'a, R> TableView<'a, R> {
    /// The dictionary's entry for the instruction at `offset`; `None` outside the table's pages.
    #[inline]
    pub fn entry_at(&self, offset: FileOffset) -> Option<&'a R> {
        let page = (offset.0 >> PAGE_BITS).checked_sub(self.first_page.into())?;
        let rows = self.rows_of_page(page as usize)?;
        let within = offset.0 as u32 & PAGE_MASK;
        let rows_begun = rows.partition_point(|&row| row >> INDEX_BITS <= within);
        let row = *rows.get(rows_begun.checked_sub(1)?)?;

        let mut rule = MISSING;
        for change in self.unfold(row) {
            if change.start > within {
                break;
            }
            rule = change.rule;
        }
        self.rules.get(usize::from(rule))
    }

    /// The rows of the page at this index of [`TableView::pages`].
    #[inline]
    pub fn rows_of_page(&self, page: usize) -> Option<&'a [u32]> {
        match *self.pages.get(page..)? {
            [first, next, ..] => self.rows.get(first as usize..next as usize),
            [first] => self.rows.get(first as usize..),
            [] => None,
        }
    }

    /// The changes of rule that `row` stands for: one, or those of a run.
    #[inline]
    pub fn unfold(&self, row: u32) -> impl Iterator<Item = Change> + use<'a, R> {
        let steps = self.steps;
        let rule_count = self.rules.len();
        let mut start = row >> INDEX_BITS;
        let mut next_index = Some(row & INDEX_MASK);
        let changes = core::iter::from_fn(move || {
            let index = next_index.take()?;
            // The index of a rule reads as a step of length 0.
            let step = match (index as usize).checked_sub(rule_count) {
                Some(position) => *steps.get(position)?,
                None => index,
            };
            let change = Change {
                start,
                rule: step as RuleId,
            };
            let length = step >> RULE_BITS;
            if length != 0 {
                start = start.wrapping_add(length);
                next_index = index.checked_add(1);
            }
            Some(change)
        });
        changes.take(MAX_STEPS)
    }
}
