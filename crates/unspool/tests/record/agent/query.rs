//! Asks the store in the folder `data` what it holds.

use crate::harness::programs::CHAIN_FOLDED;
use crate::harness::{Scratch, folded};

pub(super) const QUERY: &str = "unspool query --data data";

/// One run of `chain.c` calls for 79 samples at 199 Hz. This is three standard deviations fewer.
pub(super) const LEAST_SAMPLES: u64 = 50;

/// The samples that a query with `options` finds in the stacks that have `text`.
#[track_caller]
pub(super) fn count(scratch: &Scratch, options: &str, text: &str) -> u64 {
    scratch.run(&format!("{QUERY} {options} -o out.folded"));
    folded::count(&scratch.read("out.folded"), text)
}

/// The samples that it finds in any stack.
#[track_caller]
pub(super) fn count_all(scratch: &Scratch, options: &str) -> u64 {
    count(scratch, options, "")
}

/// The samples that it finds in the stack of `chain.c`.
#[track_caller]
pub(super) fn count_chain(scratch: &Scratch, options: &str) -> u64 {
    count(scratch, options, CHAIN_FOLDED)
}
