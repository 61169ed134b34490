//! A function and its rules, as one source describes them.

use std::ops::Range;

use unspool_unwind::Rule;
use unspool_unwind::table::RuleId;

use crate::sources::SourceKind;

/// An offset, and the rule from there on. These take most of the memory of a build, so they are
/// packed into 6 bytes.
#[derive(Clone, Copy)]
#[repr(Rust, packed(2))]
pub(crate) struct Change {
    pub(crate) offset: u32,
    pub(crate) rule: RuleId,
}

pub(super) struct Function {
    pub(super) offsets: Range<u32>,
    /// The index of its first row among the builder's. Its rows end where the next function's
    /// start.
    pub(super) first_row: u32,
    pub(super) source: SourceKind,
    /// See [`WholeFunction::saves_handler_arguments`].
    pub(super) saves_handler_arguments: bool,
}

/// A function of which no other has taken a part, with its rows.
pub(crate) struct WholeFunction<'a> {
    pub(crate) offsets: Range<u64>,
    pub(crate) source: SourceKind,
    /// It saves the two registers in which an exception's handler gets its arguments.
    pub(crate) saves_handler_arguments: bool,
    pub(crate) rows: &'a [Change],
    /// The dictionary that the rows refer to.
    pub(super) rules: &'a [Rule],
}

impl WholeFunction<'_> {
    pub(crate) fn length(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    pub(crate) fn rule_at(&self, offset: u64) -> Rule {
        let begun = self
            .rows
            .partition_point(|row| u64::from(row.offset) <= offset);
        match self.rows[..begun].last() {
            Some(row) => self.rules[usize::from(row.rule)],
            None => Rule::Missing,
        }
    }
}
