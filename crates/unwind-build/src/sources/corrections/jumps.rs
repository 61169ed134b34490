//! Non-local jumps. `longjmp` and `setcontext` describe the frame that they are about to jump to as
//! if it had called them, and libgcc's unwinder overwrites its own saved registers with those of
//! the exception's handler.

use std::ops::Range;

use unspool_elf::{Elf, FileOffset};
use unspool_unwind::{Abi, Base, Cfa, Register, Rule, Saved, Step};

use super::Correction;
use crate::architectures::instruction_set;
use crate::builder::WholeFunction;
use crate::instructions::{Flow, Value};
use crate::retrace::{Explorer, Listing};

/// Whether a rule's CFA is a pointer to a `jmp_buf` or a `ucontext_t`, and not to just above a
/// return address.
pub(crate) fn describes_jump_buffer(step: &Step, abi: &Abi) -> bool {
    let Cfa::Offset { base, offset: 0 } = step.cfa else {
        return false;
    };
    let is_frame = step.sp == abi.entry.sp && matches!(step.pc, Saved::At(Base::Cfa, ..0));
    base != abi.sp && base != abi.fp && !is_frame && !step.inferred
}

/// Replaces the rules that describe a jump buffer. The last rule before them stays true until the
/// function overwrites a register that it needs; from there on the caller is lost.
pub(super) fn correct_long_jump(
    abi: &Abi,
    listing: &Listing,
    function: &WholeFunction<'_>,
    corrections: &mut Vec<Correction>,
) {
    let mut true_step = None;
    for instruction in &listing.instructions {
        let Rule::Step(stated) = function.rule_at(instruction.address) else {
            continue;
        };
        if !describes_jump_buffer(&stated, abi) {
            true_step = Some(stated);
            continue;
        }
        if instruction.address == function.offsets.start {
            true_step = Some(abi.entry);
        }
        let rule = true_step.map_or(Rule::NonLocalJump, |step| {
            Rule::Step(Step {
                extra: Saved::Lost,
                keeps_others: false,
                inferred: true,
                ..step
            })
        });
        corrections.push(Correction::of(instruction, rule));
        let effect = &instruction.effect;
        let changes_link = abi.has_link_register && effect.changes(abi.extra);
        if effect.changes(abi.sp)
            || effect.changes(abi.fp)
            || changes_link
            || instruction.flow != Flow::Next
        {
            true_step = None;
        }
    }
}

/// The length of `swapcontext` in bytes, in glibc's releases with and without shadow stacks, with
/// room to spare.
pub(super) const SWAPCONTEXT_LENGTHS: Range<u64> = 224..768;

/// On x86-64, glibc's `swapcontext` has the rule of a function with no frame throughout, so only
/// its code gives it away. From where it takes the other context's stack, the rule would find
/// whatever lies on top of that.
pub(super) fn correct_swapcontext(
    file: &Elf,
    abi: &'static Abi,
    offsets: Range<u64>,
    corrections: &mut Vec<Correction>,
) {
    let Ok(code) = file
        .source()
        .read(FileOffset(offsets.start), offsets.end - offsets.start)
    else {
        return;
    };
    // `mov 0xa0(%reg), %rsp`, with the offset of rsp in a `ucontext_t`
    let is_load_of_sp = |bytes: &[u8]| matches!(bytes, [0x48, 0x8b, 0xa0..=0xa7, 0xa0, 0, 0, 0]);
    if !code.windows(7).any(is_load_of_sp) {
        return;
    }
    let listing = Listing::of(abi, instruction_set(abi), &code, offsets.start);
    for load in &listing.instructions {
        if !matches!(load.effect.value(abi.sp), Value::Loaded(..)) {
            continue;
        }
        let mut explorer = Explorer::new(load.end);
        while let Some(instruction) = explorer.next(|at| listing.at(at)) {
            corrections.push(Correction::of(&instruction, Rule::NonLocalJump));
        }
    }
}

/// libgcc's `uw_install_context` makes two calls, and then jumps to the handler (`unwind-dw2.c`):
///
/// ```text
/// // Overwrites the saved registers and the return address.
/// uw_install_context_1(&this_context, &target_context);
/// // Is empty.
/// _Unwind_DebugHook(target_context.cfa, target_context.ra);
/// ```
pub(super) fn correct_handler_installation(
    file: &Elf,
    abi: &Abi,
    listing: &Listing,
    function: &WholeFunction<'_>,
    corrections: &mut Vec<Correction>,
) {
    let mut last_call = None;
    for (index, instruction) in listing.instructions.iter().enumerate() {
        match (instruction.flow, last_call) {
            (Flow::Call(Some(callee)), Some(install)) if is_empty_function(file, abi, callee) => {
                correct_from(abi, listing, function, install, index, corrections);
            }
            (Flow::Call(_), _) => last_call = Some(index),
            (Flow::Next, _) => {}
            _ => last_call = None,
        }
    }
}

/// `install` and `hook` are the indices of the two calls.
fn correct_from(
    abi: &Abi,
    listing: &Listing,
    function: &WholeFunction<'_>,
    install: usize,
    hook: usize,
    corrections: &mut Vec<Correction>,
) {
    let calls = listing.instructions[install].address..listing.instructions[hook].end;
    let own_return_address = return_address_in_context(abi, listing, function, install, hook);
    let mut explorer = Explorer::new(calls.start);
    while let Some(instruction) = explorer.next(|at| listing.at(at)) {
        let rule = match (function.rule_at(instruction.address), own_return_address) {
            (Rule::Step(step), Some(pc)) if calls.contains(&instruction.address) => {
                (abi.classify)(Step {
                    pc,
                    fp: Saved::Lost,
                    extra: Saved::Lost,
                    inferred: true,
                    ..step
                })
            }
            _ => Rule::NonLocalJump,
        };
        corrections.push(Correction::of(&instruction, rule));
    }
}

/// Where `this_context.ra` is, which keeps a copy of the function's own return address. The field's
/// offset differs between releases, but the hook's second argument is the same field of the other
/// context.
fn return_address_in_context(
    abi: &Abi,
    listing: &Listing,
    function: &WholeFunction<'_>,
    install: usize,
    hook: usize,
) -> Option<Saved> {
    let [first, second] = abi.arguments;
    let at = |call, register| place_in_frame(listing, function, call, register);
    match (at(install, first)?, at(install, second)?, at(hook, second)?) {
        (Saved::Value(_, this), Saved::Value(_, target), Saved::At(_, target_ra))
            if target < target_ra =>
        {
            Some(Saved::at(
                Base::Cfa,
                i64::from(this) + i64::from(target_ra) - i64::from(target),
            ))
        }
        _ => None,
    }
}

/// The value of `register` before the instruction at `index`, if it is an address in the frame or
/// was loaded from one.
fn place_in_frame(
    listing: &Listing,
    function: &WholeFunction<'_>,
    index: usize,
    register: Register,
) -> Option<Saved> {
    // Finds a path from the entry to the instruction, and then traces the value back along it.
    let mut explorer = Explorer::new(function.offsets.start);
    while explorer.next(|at| listing.at(at))?.address != listing.instructions[index].address {}
    let mut value = Value::Sum(register, 0);
    for instruction in explorer.way_back() {
        value = instruction.effect.value_before(value);
        let Rule::Step(Step {
            cfa: Cfa::Offset {
                base,
                offset: height,
            },
            ..
        }) = function.rule_at(instruction.address)
        else {
            return None;
        };
        let from_cfa = |offset: i32| i64::from(offset) - i64::from(height);
        match value {
            Value::Sum(from, offset) if from == base => {
                return Some(Saved::value(Base::Cfa, from_cfa(offset)));
            }
            Value::Loaded(from, offset) if from == base => {
                return Some(Saved::at(Base::Cfa, from_cfa(offset)));
            }
            Value::Unknown => return None,
            _ => {}
        }
    }
    None
}

fn is_empty_function(file: &Elf, abi: &Abi, start: u64) -> bool {
    let Ok(code) = file.source().read(FileOffset(start), 16) else {
        return false;
    };
    let flows = instruction_set(abi).flows(&code, start);
    // A landing pad and a probe's no-op may come first.
    let mut first_flows = flows.iter().take(3).map(|&(_, flow)| flow);
    first_flows.find(|&flow| flow != Flow::Next) == Some(Flow::Return)
}
