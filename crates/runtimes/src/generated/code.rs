//! Deduces rules for one process's generated code, and learns whether its frame pointers would do
//! as well. Only those can be followed in the kernel.

use std::rc::Rc;

use unspool_unwind::{Frame, Memory, Rule, RuntimeAddress, Step};
use unspool_unwind_build::{Deduction, Unframed, Walk};

use super::instructions::Instructions;
use super::skipped::find_skipped_caller;
use crate::memory::TargetMemory;
use crate::native_code::{NativeCode, NotReady};

/// After this many steps where the frame pointer was right, and none where it was not, the kernel
/// walker follows it.
const STEPS_TO_TRUST: u32 = 256;

pub(crate) struct GeneratedCode {
    instructions: Instructions,
    /// How often the frame pointer was right, and whether it has ever not been enough.
    right_steps: u32,
    is_distrusted: bool,
}

impl GeneratedCode {
    pub(crate) fn new(memory: Rc<dyn TargetMemory>) -> Self {
        Self {
            instructions: Instructions::new(memory),
            right_steps: 0,
            is_distrusted: false,
        }
    }

    /// A child has its parent's compiler, but may come to have other code at the same addresses.
    pub(crate) fn fork(&self, memory: Rc<dyn TargetMemory>) -> Self {
        Self {
            instructions: Instructions::new(memory),
            ..*self
        }
    }

    pub(crate) fn trusts_frame_pointers(&self) -> bool {
        !self.is_distrusted && self.right_steps >= STEPS_TO_TRUST
    }

    pub(crate) fn distrust_frame_pointers(&mut self) {
        self.is_distrusted = true;
    }

    /// Whether an interrupted frame, in a sample from `time`, lacks a frame pointer of its own.
    pub(crate) fn unframed(&mut self, frame: Frame, time: u64) -> Option<Unframed> {
        self.instructions.unframed(frame, time)
    }

    /// Whether the instructions prove that a step by frame pointer is wrong for `frame`.
    pub(crate) fn lacks_frame_record(&mut self, frame: Frame, time: u64) -> bool {
        match self.instructions.deduce(frame, time) {
            Deduction::Rule(step) => !step.has_frame_record(),
            Deduction::UsesFramePointer | Deduction::Nothing => false,
        }
    }

    /// The step from the last frame of `walk`, or `None` if the frame pointer is the best guess.
    /// `unframed` is what [`Self::unframed`] has said, if that frame is the leaf.
    pub(crate) fn step(
        &mut self,
        walk: &Walk,
        stack: &impl Memory,
        time: u64,
        unframed: Option<Unframed>,
        code: &dyn NativeCode,
    ) -> Result<Option<Step>, NotReady> {
        let Some(&frame) = walk.frames.last() else {
            return Ok(None);
        };
        let step = match self.instructions.deduce(frame, time) {
            Deduction::Rule(step) => Some(step),
            Deduction::Nothing if unframed.is_none() => {
                find_skipped_caller(&walk.registers, stack, code)?
            }
            Deduction::Nothing | Deduction::UsesFramePointer => None,
        };
        if step.is_none_or(|step| agrees_with_frame_pointer(step, walk, stack)) {
            self.right_steps = self.right_steps.saturating_add(1);
        } else if unframed.is_none() {
            // An unframed leaf does not count, since that is mended after a walk in the kernel too.
            self.distrust_frame_pointers();
        }
        Ok(step)
    }
}

/// Whether the last frame's pointer is to the record from which `step` takes the caller.
fn agrees_with_frame_pointer(step: Step, walk: &Walk, stack: &impl Memory) -> bool {
    let Some(record) = walk.registers.plausible_frame_pointer() else {
        return false;
    };
    let mut trial = Walk::new(RuntimeAddress(0), walk.registers);
    trial.step(&Rule::Step(step), stack).is_ok()
        && step.has_frame_record_at(record, trial.registers.sp())
}
