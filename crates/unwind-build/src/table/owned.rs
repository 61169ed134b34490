//! The table of one file.

use unspool_elf::FileOffset;
use unspool_unwind::table::{self, MISSING};
use unspool_unwind::{Abi, HOST, Rule, TableView};

/// The rule for every instruction of one file. The arrays are those of a [`TableView`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub(super) abi: &'static Abi,
    pub(super) first_page: u32,
    pub(super) pages: Vec<u32>,
    pub(super) rows: Vec<u32>,
    pub(super) steps: Vec<u32>,
    pub(super) rules: Vec<Rule>,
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
    /// The table of a file of the host's architecture about which nothing is known.
    fn default() -> Self {
        Self::empty(HOST)
    }
}

impl Table {
    /// See [`table::PAGE_BITS`].
    pub const PAGE_BITS: u32 = table::PAGE_BITS;
    /// See [`table::MAX_STEPS`].
    pub const MAX_STEPS: usize = table::MAX_STEPS;

    /// The table of a file about which nothing is known but its architecture.
    pub fn empty(abi: &'static Abi) -> Self {
        Self {
            abi,
            first_page: 0,
            pages: Vec::new(),
            rows: Vec::new(),
            steps: Vec::new(),
            rules: vec![Rule::Missing],
        }
    }

    /// The architecture whose registers the rules name.
    pub fn abi(&self) -> &'static Abi {
        self.abi
    }

    /// The table as the walker borrows it.
    #[inline]
    pub fn view(&self) -> TableView<'_> {
        TableView {
            first_page: self.first_page,
            pages: &self.pages,
            rows: &self.rows,
            steps: &self.steps,
            rules: &self.rules,
        }
    }

    /// The rule for the instruction at `offset`.
    pub fn rule_at(&self, offset: FileOffset) -> &Rule {
        self.view().rule_at(offset)
    }

    /// Every change of rule, in order, with runs unfolded. The last is to [`Rule::Missing`].
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let view = self.view();
        let numbered_pages = (u64::from(self.first_page)..).zip(self.pages());
        let changes = numbered_pages.flat_map(move |(page, rows)| {
            let changes = rows.iter().flat_map(move |&row| view.unfold(row));
            changes.map(move |change| (page, change))
        });
        let mut previous = MISSING;
        changes.filter_map(move |(page, change)| {
            // The first row of a page may only repeat the rule in force.
            if change.rule == previous {
                return None;
            }
            previous = change.rule;
            Some(Row {
                start: FileOffset(page << Self::PAGE_BITS | u64::from(change.start)),
                rule: &self.rules[usize::from(change.rule)],
            })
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
        (0..self.pages.len()).map(|page| self.view().rows_of_page(page).unwrap_or_default())
    }

    /// Everything that a lookup in the kernel needs: rows, runs, rules, and 8 bytes of index per
    /// page.
    pub fn bytes(&self) -> usize {
        4 * (self.rows.len() + self.steps.len())
            + self.rules.len() * Rule::BYTES
            + self.pages.len() * 8
    }
}
