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

#[cfg(test)]
mod tests {
    use unspool_linux::stack_copy::StackCopy;
    use unspool_runtimes::{CodeKind, NotReady};
    use unspool_unwind::{Registers, RuntimeAddress};

    use super::*;

    const LEAF: u64 = 10;
    const ROOT: u64 = 99;
    const LIST: u64 = 0x7000;

    /// Code lies below 100.
    struct Program;

    impl NativeCode for Program {
        fn kind_of(&self, frame: Frame) -> Option<CodeKind> {
            (frame.pc().0 < 100).then_some(CodeKind::File)
        }

        fn rule_of(&self, frame: Frame) -> Result<Option<Rule>, NotReady> {
            Ok((frame.pc().0 == ROOT).then_some(Rule::Root))
        }

        fn follows_indirect_call(&self, _: Frame) -> Result<bool, NotReady> {
            Ok(false)
        }
    }

    /// The callers of a walk that has found `callers`, and its end, once it has followed `list`.
    fn mended(callers: &[u64], end: End, list: &[u64]) -> (Vec<u64>, End) {
        let mut walk = Walk::new(RuntimeAddress(LEAF), Registers::all(Default::default()));
        let frames = callers
            .iter()
            .map(|&pc| Frame::returning_to(RuntimeAddress(pc)));
        walk.frames.extend(frames);
        let memory = StackCopy::of(LIST, bytemuck::cast_slice(list));
        let list = ShadowStack { pointer: LIST };
        let end = follow_shadow_stack(&mut walk, end, list, &memory, &Program);
        (
            walk.frames[1..].iter().map(|frame| frame.pc().0).collect(),
            end,
        )
    }

    #[test]
    fn the_list_gives_the_callers_that_were_overwritten_or_skipped() {
        let list = [20, 30, 40, ROOT];
        let whole = (list.to_vec(), End::Root);
        let damaged = End::Cut(Cut::BadReturnAddress);
        assert_eq!(mended(&[20, 0x4140], damaged, &list), whole);
        assert_eq!(mended(&[20, 40, ROOT], End::Root, &list), whole);
        // This thread has turned its list on late.
        assert_eq!(
            mended(&[20], damaged, &[20, 30, 0x4140]),
            (vec![20, 30], damaged)
        );
    }

    #[test]
    fn a_list_that_is_being_popped_for_a_jump_or_an_exception_is_not_taken() {
        let jump = End::Cut(Cut::NonLocalJump);
        assert_eq!(mended(&[], jump, &[40, ROOT]), (vec![], jump));
        let whole = [20, 30, 40, ROOT];
        assert_eq!(
            mended(&whole, End::Root, &[40, ROOT]),
            (whole.to_vec(), End::Root)
        );
    }
}
