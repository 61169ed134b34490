//! Encodes changes of rule as rows, and folds the sequences that recur into runs.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use unspool_unwind::table::{
    INDEX_BITS, INDEX_MASK, MAX_STEPS, MISSING, PAGE_BITS, PAGE_MASK, RULE_BITS, RuleId,
};
use unspool_unwind::{Abi, Rule};

use super::Table;

/// A rule that holds for no more bytes than this, an instruction or two, can be a step. The padding
/// between functions is no step: its length varies, and would make every run distinct.
const MAX_STEP_BYTES: u32 = 7;

/// An odd number whose product with a word mixes its bits: 2^64 divided by the golden ratio.
const HASH_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

pub(crate) struct Encoder {
    table: Table,
    /// The changes that may become one run: where the first starts, and their steps. The last has
    /// no length yet.
    start: u32,
    pending: [u32; MAX_STEPS],
    count: usize,
    /// A hash of the pending steps.
    hash: u64,
    /// The last change that was pushed.
    last_offset: u32,
    last_rule: RuleId,
    /// By a hash of its steps, where each sequence is among the runs; `None` if it has been seen
    /// only once.
    seen: FxHashMap<u64, Option<u32>>,
}

impl Encoder {
    pub(crate) fn new(abi: &'static Abi, rules: Vec<Rule>) -> Self {
        let table = Table {
            rules,
            ..Table::empty(abi)
        };
        Self {
            table,
            start: 0,
            pending: [0; _],
            count: 0,
            hash: 0,
            last_offset: 0,
            last_rule: MISSING,
            seen: FxHashMap::default(),
        }
    }

    /// Sets the rule from `offset` on. Offsets must rise strictly, and the last rule must be
    /// [`MISSING`].
    #[inline(always)]
    pub(crate) fn push(&mut self, offset: u32, rule: RuleId) {
        if rule == self.last_rule {
            return;
        }
        let length = offset - self.last_offset;
        let is_on_page = (offset ^ self.last_offset) <= PAGE_MASK;
        let continues_run = self.last_rule != MISSING
            && length <= MAX_STEP_BYTES
            && is_on_page
            && self.count < MAX_STEPS;
        if continues_run {
            self.pending[self.count - 1] |= length << RULE_BITS;
            self.hash = (self.hash.rotate_left(26) ^ u64::from(length)).wrapping_mul(HASH_FACTOR);
        } else {
            self.flush();
            if !is_on_page || self.table.pages.is_empty() {
                self.open_pages_up_to(offset, self.last_rule);
            }
            self.start = offset;
            self.hash = 0;
        }
        self.hash ^= u64::from(rule);
        self.pending[self.count] = rule.into();
        self.count += 1;
        self.last_offset = offset;
        self.last_rule = rule;
    }

    pub(crate) fn finish(mut self) -> Table {
        self.flush();
        self.table.rows.shrink_to_fit();
        self.table.steps.shrink_to_fit();
        self.table
    }

    /// Gives each new page its row at offset 0, unless the row at `offset` will be that.
    #[cold]
    fn open_pages_up_to(&mut self, offset: u32, rule_in_force: RuleId) {
        let Table {
            first_page,
            pages,
            rows,
            ..
        } = &mut self.table;
        if pages.is_empty() {
            *first_page = offset >> PAGE_BITS;
        }
        for page in *first_page + pages.len() as u32..=offset >> PAGE_BITS {
            pages.push(rows.len() as u32);
            if page << PAGE_BITS != offset {
                rows.push(rule_in_force.into());
            }
        }
    }

    /// Writes the pending changes: as one row for a run, or else as a row each.
    #[inline(always)]
    fn flush(&mut self) {
        let mut within = self.start & PAGE_MASK;
        if self.count > 1
            && let Some(index) = self.run_index()
        {
            self.table.rows.push(within << INDEX_BITS | index);
        } else {
            for &step in &self.pending[..self.count] {
                let rule = step as RuleId;
                self.table.rows.push(within << INDEX_BITS | u32::from(rule));
                within += step >> RULE_BITS;
            }
        }
        self.count = 0;
    }

    /// The index that a row names the pending steps by, if they are a run. A sequence becomes one
    /// when it comes a second time.
    fn run_index(&mut self) -> Option<u32> {
        let pending = &self.pending[..self.count];
        let Table { steps, rules, .. } = &mut self.table;
        let place = match self.seen.entry(self.hash) {
            Entry::Vacant(first_time) => {
                first_time.insert(None);
                return None;
            }
            Entry::Occupied(again) => again.into_mut(),
        };
        if place.is_none() && rules.len() + steps.len() < INDEX_MASK as usize {
            *place = Some(steps.len() as u32);
            steps.extend_from_slice(pending);
        }
        let first_step = (*place)?;
        // Two sequences can share a hash. The last step's length is 0, so a shorter run differs
        // there. Comparing the slices would call `memcmp`, which costs more than this loop.
        let mut pairs = steps[first_step as usize..].iter().zip(pending);
        let is_same = pairs.all(|(known, step)| known == step);
        is_same.then_some(rules.len() as u32 + first_step)
    }
}
