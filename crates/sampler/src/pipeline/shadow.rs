//! Mends the walk of a thread in a dump by its shadow stack. A sample has none: the pointer is in a
//! register that neither perf nor BPF can read, and what a return has popped still looks like an entry.

use unspool_runtimes::NativeCode;
use unspool_unwind::{Cut, End, Frame, Host, MAX_FRAMES, Memory, Rule, ShadowEntry, ShadowStack};
use unspool_unwind_build::Walk;

/// Gives `walk`, which has come to `end`, the callers in `list` that it lacks, and says how it ends then.
pub(super) fn follow_shadow_stack(
    walk: &mut Walk,
    end: End,
    mut list: ShadowStack,
    memory: &impl Memory,
    code: &dyn NativeCode,
) -> End {
    let callers = walk.frames.iter().skip(1).map(|frame| frame.pc());
    let agreeing = 1 + list.pop_agreeing::<Host>(callers, memory);
    let mut further = Vec::new();
    let mut new_end = match end {
        End::Root => End::Cut(Cut::NoRule),
        cut => cut,
    };
    while let ShadowEntry::Return(pc) = list.pop::<Host>(memory) {
        let frame = Frame::returning_to(pc);
        // What lies beyond the list is no address of code.
        if code.kind_of(frame).is_none() {
            break;
        }
        if agreeing + further.len() == MAX_FRAMES {
            new_end = End::Cut(Cut::TooDeep);
            break;
        }
        further.push(frame);
        if matches!(code.rule_of(frame), Ok(Some(Rule::Root))) {
            new_end = End::Root;
            break;
        }
    }
    let is_better = match end {
        // A step by a frame pointer has skipped a caller. But a list that is shorter than a whole walk is
        // being popped for an exception.
        End::Root => agreeing + further.len() > walk.frames.len(),
        End::Cut(cut) => ShadowStack::can_mend(cut),
    };
    if further.is_empty() || !is_better {
        return end;
    }
    walk.frames.truncate(agreeing);
    walk.frames.extend(further);
    walk.stack_pointers.truncate(agreeing);
    walk.stack_pointers.resize(walk.frames.len(), 0);
    new_end
}
