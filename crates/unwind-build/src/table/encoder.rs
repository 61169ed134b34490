//! Encodes changes of rule as rows, and folds the sequences that recur into runs.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use unspool_unwind::table::{INDEX_BITS, INDEX_MASK, MISSING, PAGE_MASK, RuleId};
use unspool_unwind::{Abi, Rule};

use super::Table;

/// A rule that holds for no more bytes than this, an instruction or two, can be a step. The padding
/// between functions is no step: its length varies, and would make every run distinct.
const MAX_STEP_BYTES: u32 = 7;

pub(crate) struct Encoder {
    table: Table,
    /// The changes that may become one run: where the first starts, and their steps. The last has
    /// no length yet.
    start: u32,
    pending: [u32; Table::MAX_STEPS],
    count: usize,
    /// Of the pending steps.
    hash: u64,
    last: (u32, RuleId),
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
            last: (0, MISSING),
            seen: FxHashMap::default(),
        }
    }

    /// Sets the rule from `offset` on. Offsets must rise strictly, and the last rule must be
    /// [`MISSING`].
    #[inline(always)]
    pub(crate) fn push(&mut self, offset: u32, rule: RuleId) {
        let (previous_offset, previous) = self.last;
        if rule == previous {
            return;
        }
        let length = offset - previous_offset;
        let is_on_page = (offset ^ previous_offset) <= PAGE_MASK;
        if previous != MISSING
            && length <= MAX_STEP_BYTES
            && is_on_page
            && self.count < Table::MAX_STEPS
        {
            self.pending[self.count - 1] |= length << 16;
            self.hash =
                (self.hash.rotate_left(26) ^ u64::from(length)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        } else {
            self.flush();
            if !is_on_page || self.table.pages.is_empty() {
                self.open_pages_up_to(offset, previous);
            }
            (self.start, self.hash) = (offset, 0);
        }
        self.hash ^= u64::from(rule);
        self.pending[self.count] = rule.into();
        self.count += 1;
        self.last = (offset, rule);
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
            *first_page = offset >> Table::PAGE_BITS;
        }
        for page in *first_page + pages.len() as u32..=offset >> Table::PAGE_BITS {
            pages.push(rows.len() as u32);
            if page << Table::PAGE_BITS != offset {
                rows.push(rule_in_force.into());
            }
        }
    }

    #[inline(always)]
    fn flush(&mut self) {
        let mut within = self.start & PAGE_MASK;
        if let Some(index) = (self.count > 1).then(|| self.run_index()).flatten() {
            self.table.rows.push(within << INDEX_BITS | index);
        } else {
            for step in &self.pending[..self.count] {
                self.table.rows.push(within << INDEX_BITS | step & 0xffff);
                within += step >> 16;
            }
        }
        self.count = 0;
    }

    /// A sequence becomes a run when it comes a second time.
    fn run_index(&mut self) -> Option<u32> {
        let pending = &self.pending[..self.count];
        let Table { steps, rules, .. } = &mut self.table;
        let at = match self.seen.entry(self.hash) {
            Entry::Vacant(first) => *first.insert(None),
            Entry::Occupied(mut again)
                if again.get().is_none() && rules.len() + steps.len() < INDEX_MASK as usize =>
            {
                again.insert(Some(steps.len() as u32));
                steps.extend_from_slice(pending);
                *again.get()
            }
            Entry::Occupied(again) => *again.get(),
        }?;
        // The last step's length is 0, so a shorter run differs there. A call of `memcmp` would
        // cost more than this.
        steps[at as usize..]
            .iter()
            .zip(pending)
            .all(|(known, step)| known == step)
            .then_some(rules.len() as u32 + at)
    }
}
