//! Finds the callers that a step by frame pointer would skip, where generated code has left an
//! outer frame's pointer in place and its instructions do not tell how large its own frame is.

use unspool_unwind::{
    Base, Cfa, Frame, HOST, Memory, Registers, Rule, RuntimeAddress, Saved, Step,
};
use unspool_unwind_build::Walk;

use crate::native_code::{NativeCode, NotReady};

/// How much of a frame is searched for its return address, and how many frames may lie between that
/// and the record.
const MAX_SEARCHED_BYTES: u64 = 16 << 10;
const MAX_SKIPPED_FRAMES: usize = 64;

/// The rule of a frame with these `registers`, if a return address lies below the frame pointer
/// from which the tables lead to just the frame that the pointer belongs to.
pub(crate) fn find_skipped_caller(
    registers: &Registers,
    stack: &impl Memory,
    code: &dyn NativeCode,
) -> Result<Option<Step>, NotReady> {
    let Some(record) = registers.plausible_frame_pointer() else {
        return Ok(None);
    };
    let sp = registers.sp();
    for distance in (0..(record - sp).min(MAX_SEARCHED_BYTES)).step_by(8) {
        let Ok(word) = stack.read(RuntimeAddress(sp + distance)) else {
            break;
        };
        let candidate = Frame::returning_to(RuntimeAddress(word & (HOST.code_mask)()));
        // Only an indirect call can lead from a file to generated code.
        if !code.follows_indirect_call(candidate)? {
            continue;
        }
        // A caller's stack pointer is a multiple of 16.
        let height = (sp + distance + 8).next_multiple_of(16) - sp;
        let step = Step {
            cfa: Cfa::Offset {
                base: HOST.sp,
                offset: height as i32,
            },
            pc: Saved::At(Base::Cfa, distance as i32 - height as i32),
            extra: Saved::Lost,
            keeps_others: false,
            inferred: true,
            ..HOST.entry
        };
        if ends_at_record(step, registers, record, stack, code)? {
            return Ok(Some(step));
        }
    }
    Ok(None)
}

/// Whether a walk that starts with the step `first` comes to a frame whose record is at `record`.
fn ends_at_record(
    first: Step,
    registers: &Registers,
    record: u64,
    stack: &impl Memory,
    code: &dyn NativeCode,
) -> Result<bool, NotReady> {
    let mut walk = Walk::new(RuntimeAddress(0), *registers);
    let mut step = first;
    while walk.frames.len() <= MAX_SKIPPED_FRAMES && walk.step(&Rule::Step(step), stack).is_ok() {
        if walk.registers.sp() > record {
            return Ok(step.has_frame_record_at(record, walk.registers.sp()));
        }
        let Some(Rule::Step(next)) = code.rule_of(walk.frames[walk.frames.len() - 1])? else {
            break;
        };
        step = next;
    }
    Ok(false)
}
