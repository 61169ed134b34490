//! One replacement of a rule.

use std::ops::Range;

use unspool_unwind::Rule;

use crate::instructions::Decoded;

/// An instruction, and the rule that replaces its own.
pub(super) struct Correction {
    pub(super) offsets: Range<u64>,
    pub(super) rule: Rule,
}

impl Correction {
    pub(super) fn of(instruction: &Decoded, rule: Rule) -> Self {
        Self {
            offsets: instruction.address..instruction.end,
            rule,
        }
    }
}
