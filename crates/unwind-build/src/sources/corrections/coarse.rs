//! Functions whose rules hold where they make calls, which is all that exceptions need, but not at
//! every instruction. Clang before 15 describes no epilogue on arm64, and a prologue only once it
//! is over. LuaJIT has one rule for its whole interpreter, with the entries to it and the helpers
//! that it calls.

use unspool_unwind::{Abi, Base, Cfa, Rule, Saved, Step};

use super::Correction;
use crate::architectures::instruction_set;
use crate::builder::WholeFunction;
use crate::instructions::{Decoded, Flow, Value};
use crate::retrace::Listing;

/// The most instructions from the start of a prologue to its end, or from that of an epilogue to
/// its tail call.
const LONGEST_RUN: usize = 48;

/// Consecutive instructions, latest first: the index of each in its listing, and its rule.
type Run = Vec<(usize, Step)>;

/// Most functions that describe no epilogue simply have none, and seeing that takes far less work
/// than correcting them.
pub(super) fn may_need_correcting(abi: &Abi, code: &[u8], function: &WholeFunction<'_>) -> bool {
    // Only on arm64 does a compiler leave out the prologue too.
    if abi.has_link_register {
        return true;
    }
    // The cold part of a function jumps back to the rest as a tail call would, but leaves its frame
    // alone. A compiler's own libraries have megabytes of those.
    let set = instruction_set(abi);
    if !set.may_change_frame(code) {
        return false;
    }
    let flows = set.flows(code, function.offsets.start);
    flows
        .into_iter()
        .any(|(_, flow)| flow == Flow::Return || may_be_tail_call(flow, function))
}

fn may_be_tail_call(flow: Flow, function: &WholeFunction<'_>) -> bool {
    match flow {
        Flow::Jump(target) => !function.offsets.contains(&target),
        _ => flow == Flow::JumpIndirect,
    }
}

pub(super) fn correct(
    abi: &Abi,
    listing: &Listing,
    function: &WholeFunction<'_>,
    corrections: &mut Vec<Correction>,
) {
    let differs = |instruction: &Decoded, step: &Step| match function.rule_at(instruction.address) {
        Rule::Step(stated) => !agrees(&stated, step, abi),
        _ => false,
    };
    // Going back from each return, the work stops at a call, where the file's rule holds, and at
    // the first instruction for which that rule is right.
    let mut steps =
        listing.retrace(|instruction, step| !instruction.is_call() && differs(instruction, step));

    for (index, instruction) in listing.instructions.iter().enumerate() {
        let Rule::Step(stated) = function.rule_at(instruction.address) else {
            continue;
        };
        if steps[index].is_some() || stated.cfa == abi.entry.cfa {
            continue;
        }
        let mut run = Vec::new();
        if may_be_tail_call(instruction.flow, function) {
            run = epilogue_before(abi, listing, index, differs).unwrap_or_default();
        }
        if run.is_empty() && may_end_prologue(abi, listing, function, index) {
            run = prologue_before(abi, listing, index, stated).unwrap_or_default();
        }
        for (index, step) in run {
            if differs(&listing.instructions[index], &step) {
                steps[index].get_or_insert(step);
            }
        }
    }

    for (instruction, step) in listing.instructions.iter().zip(steps) {
        if let Some(step) = step {
            corrections.push(Correction::of(instruction, Rule::Step(step)));
        }
    }
}

/// Whether the two rules find the same caller.
fn agrees(stated: &Step, deduced: &Step, abi: &Abi) -> bool {
    let counts_from_fp =
        |step: &Step| matches!(step.cfa, Cfa::Offset { base, .. } if base == abi.fp);
    if counts_from_fp(stated) && !counts_from_fp(deduced) {
        // The frame pointer is the function's own for as long as the caller's is on the stack.
        return matches!(deduced.fp, Saved::At(Base::Cfa, _)) && deduced.fp == stated.fp;
    }
    stated.cfa == deduced.cfa
        && stated.pc == deduced.pc
        && (stated.fp == deduced.fp || deduced.fp == Saved::Lost)
}

/// The rules of the instructions that fall through to the jump at `last`, if they take down just
/// the frame that the file describes. Then it is a tail call, and not a `switch` or a jump to the
/// function's cold part.
fn epilogue_before(
    abi: &Abi,
    listing: &Listing,
    last: usize,
    differs: impl Fn(&Decoded, &Step) -> bool,
) -> Option<Run> {
    let at_jump = Step {
        inferred: true,
        ..abi.entry
    };
    let mut run = vec![(last, at_jump)];
    while let Some((index, step)) = step_back(abi, listing, &run) {
        if !differs(&listing.instructions[index], &step) {
            let has_frame = step.cfa != abi.entry.cfa;
            return has_frame.then_some(run);
        }
        run.push((index, step));
    }
    None
}

/// Whether the file's rule starts at this instruction, or the one before has made room on the
/// stack.
fn may_end_prologue(
    abi: &Abi,
    listing: &Listing,
    function: &WholeFunction<'_>,
    index: usize,
) -> bool {
    let Some(previous) = listing
        .previous(index)
        .map(|previous| &listing.instructions[previous])
    else {
        return false;
    };
    function.rule_at(previous.address) != function.rule_at(listing.instructions[index].address)
        || matches!(previous.effect.value(abi.sp), Value::Sum(base, ..0) if base == abi.sp)
}

/// The rules of the instructions that fall through to the one at `end`, if they make just the frame
/// that it has.
fn prologue_before(abi: &Abi, listing: &Listing, end: usize, stated: Step) -> Option<Run> {
    let mut run = vec![(end, stated)];
    while let Some((index, step)) = step_back(abi, listing, &run) {
        run.push((index, step));
        if (step.cfa, step.pc, step.fp) == (abi.entry.cfa, abi.entry.pc, abi.entry.fp) {
            return Some(run);
        }
    }
    None
}

/// The instruction before the last of `run` and its rule, unless it is a call or the run is long
/// enough.
fn step_back(abi: &Abi, listing: &Listing, run: &[(usize, Step)]) -> Option<(usize, Step)> {
    if run.len() >= LONGEST_RUN {
        return None;
    }
    let (index, step) = run.last()?;
    let previous = listing.previous(*index)?;
    let instruction = &listing.instructions[previous];
    if instruction.is_call() {
        return None;
    }
    Some((previous, instruction.effect.rule_before(step, abi)?))
}
