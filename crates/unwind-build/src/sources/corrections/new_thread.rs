//! The instructions after the system call in `clone` and `clone3`. Both threads run them: the
//! parent with its callers on the stack, and the child with none, until a branch on the call's
//! result leads it to code that is marked a root.

use unspool_elf::{Elf, FileOffset};
use unspool_unwind::{Abi, Rule, Step};

use super::Correction;
use crate::architectures::instruction_set;
use crate::instructions::{Decoded, Flow};
use crate::retrace::{Explorer, Listing};

/// How far before the child's own code the system call may be.
const MOST_BYTES_BETWEEN: u64 = 32;

/// `root` is where the rule [`Rule::Root`] starts.
pub(super) fn correct(
    file: &Elf,
    abi: &'static Abi,
    root: u64,
    rule_at: impl Fn(u64) -> Rule,
    corrections: &mut Vec<Correction>,
) {
    let Some(start) = root.checked_sub(MOST_BYTES_BETWEEN) else {
        return;
    };
    let Ok(code) = file.source().read(FileOffset(start), MOST_BYTES_BETWEEN) else {
        return;
    };
    let Some(call) = code
        .windows(abi.system_call.len())
        .rposition(|bytes| bytes == abi.system_call)
    else {
        return;
    };
    let after_call = call + abi.system_call.len();
    let listing = Listing::of(
        abi,
        instruction_set(abi),
        &code[after_call..],
        start + after_call as u64,
    );
    let Some(first) = listing.instructions.first() else {
        return;
    };

    let mut explorer = Explorer::new(first.address);
    while explorer.next(|at| listing.at(at)).is_some() {}
    let shared = explorer.instructions;
    let leads_to_root =
        |each: &Decoded| each.target() == Some(root) || each.falls_through() && each.end == root;
    let is_clone = shared
        .iter()
        .any(|each| matches!(each.flow, Flow::Branch(_)))
        && shared.iter().any(leads_to_root);
    // The walker tells the two threads apart by the result, so that must still be in its register.
    if !is_clone || shared.iter().any(|each| each.effect.changes(Abi::RESULT)) {
        return;
    }
    for instruction in shared {
        if let Rule::Step(step) = rule_at(instruction.address) {
            let rule = Rule::Step(Step {
                may_be_new_thread: true,
                ..step
            });
            corrections.push(Correction::of(&instruction, rule));
        }
    }
}
