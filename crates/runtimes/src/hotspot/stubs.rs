//! Finds the caller of code that has left its caller's frame pointer in place, so that a walk skips
//! that caller.
//!
//! Even with `-XX:+PreserveFramePointer`, HotSpot does so while it passes an exception from one
//! method to the next, and while it deoptimises a method (`sharedRuntime_x86_64.cpp`,
//! `c1_Runtime1_x86.cpp`). The return address is then on top of the stack or in a register. Both
//! hold stale addresses too. So one is believed only in code that is known to do this, and if the
//! method that it points into has a frame of just the size that the walk has stepped over.

use unspool_unwind::Frame;

use super::blob::{Blob, Content};
use super::layout::{HOTSPOT_IN_REGISTER, HOTSPOT_RETURN, ReturnItem};
use super::vm::Vm;
use crate::sample::Sample;

/// A return address and a frame pointer.
const FRAME_RECORD: u64 = 16;

/// Whose frame pointer a frame has.
#[derive(PartialEq)]
pub(super) enum FramePointer {
    Own,
    Callers,
    /// Its own, unless a return address shows otherwise.
    InDoubt,
}

/// The walk's step from a frame in the code cache to the next.
pub(super) struct Step<'a> {
    blob: &'a Blob,
    frame: Frame,
    next: Frame,
    /// How much of the stack it has stepped over.
    bytes: u64,
    /// What may be the frame's return address.
    pub(super) returns: Vec<ReturnItem>,
}

impl<'a> Step<'a> {
    /// The step from the frame with `index`, which is in `blob`. `None` if there is none that could
    /// have skipped a caller.
    pub(super) fn out_of(
        vm: &Vm,
        sample: &Sample<'_>,
        index: usize,
        blob: &'a Blob,
    ) -> Option<Self> {
        let frames = &sample.stack.frames;
        let frame = frames[index];
        // Java code is called only from a proper frame, and a method has one whenever it calls.
        let has_called_java = index > 0 && vm.code.contains(&frames[index - 1].lookup_address().0);
        if !frame.is_interrupted() && (has_called_java || blob.stub_name().is_none()) {
            return None;
        }
        let stack_pointers = &sample.stack.stack_pointers;
        let sp = *stack_pointers.get(index)?;
        let bytes = stack_pointers.get(index + 1)?.checked_sub(sp)?;
        // With less than a record, the step was not one by frame pointer.
        if sp == 0 || bytes < FRAME_RECORD {
            return None;
        }
        let mut returns = Vec::new();
        for &item in sample.items.as_slice::<ReturnItem>() {
            if item.kind == HOTSPOT_RETURN && item.stack_pointer == sp as u32 {
                returns.push(item);
            }
        }
        Some(Self {
            blob,
            frame,
            next: *frames.get(index + 1)?,
            bytes,
            returns,
        })
    }

    pub(super) fn frame_pointer(&self, vm: &Vm) -> FramePointer {
        let is_leaf = self.frame.is_interrupted();
        let name = match &self.blob.content {
            Content::Stub(name) => name.as_str(),
            // A trampoline has a return address on the stack, but that is into the method which it
            // belongs to.
            Content::Compiled(method) if self.frame.pc().0 >= method.trampolines => {
                return FramePointer::Own;
            }
            Content::Compiled(_) if self.bytes == self.blob.frame_bytes => {
                return FramePointer::Own;
            }
            // A method that passes an exception on takes its frame down, and jumps.
            Content::Compiled(_) => return FramePointer::InDoubt,
        };
        let has_callers = match name {
            // Its frame pointer has led to no method, so it has removed that method's frame or has
            // yet to make it.
            "Interpreter" | "ExceptionBlob" => true,
            // For its second call it makes a frame, beyond which are the interpreter's that it is
            // filling in.
            "UncommonTrapBlob" => is_leaf || self.bytes >= 2 * FRAME_RECORD,
            "DeoptimizationBlob" => is_leaf && self.bytes != self.blob.frame_bytes,
            _ if name.ends_with("adapters") || name.contains("unwind_exception") => true,
            _ if self.is_forwarding_exception(vm) => true,
            _ => is_leaf && self.has_left_frame(vm),
        };
        if has_callers {
            FramePointer::Callers
        } else {
            FramePointer::Own
        }
    }

    /// `forward_exception` has no name of its own. It is the first of the stub routines, and the
    /// second is the one through which C++ calls Java.
    fn is_forwarding_exception(&self, vm: &Vm) -> bool {
        self.blob.code.contains(&vm.call_stub_return)
            && self.frame.pc().0 < vm.call_stub_return
            && vm.code.contains(&self.next.pc().0)
    }

    /// Whether a stub that states the size of its frame has taken that down, as some do before they
    /// jump to a handler.
    fn has_left_frame(&self, vm: &Vm) -> bool {
        if self.blob.frame_bytes == 0 {
            return false;
        }
        // One pushes a copy of its return address.
        let has_pushed_own = self
            .returns
            .iter()
            .any(|item| item.place == 0 && item.address == self.next.pc().0);
        (self.bytes > self.blob.frame_bytes && !has_pushed_own)
            || is_register_jump(vm, self.frame.pc().0)
    }

    /// The size that the caller's frame has, if `candidate` is the return address.
    pub(super) fn size_of_caller(&self, candidate: &ReturnItem) -> Option<u64> {
        let is_method = self.blob.stub_name().is_none();
        let is_interpreter = self.blob.is_interpreter();
        let own_bytes = match candidate.place {
            0 if is_method => 8,
            _ if is_method => return None,
            HOTSPOT_IN_REGISTER if is_interpreter => return None,
            HOTSPOT_IN_REGISTER => 0,
            // It has pushed the exception, and then the address.
            place if is_interpreter => 8 * u64::from(place) + 16,
            place => 8 * u64::from(place) + 8,
        };
        self.bytes.checked_sub(own_bytes)
    }
}

fn is_register_jump(vm: &Vm, pc: u64) -> bool {
    let Some(code) = vm.layout.memory.get::<[u8; 4]>(pc) else {
        return false;
    };
    if cfg!(target_arch = "aarch64") {
        // br xN
        u32::from_le_bytes(code) & 0xffff_fc1f == 0xd61f_0000
    } else {
        // jmp *%reg, with a prefix for r8 to r15
        matches!(code, [0xff, 0xe0..=0xe7, ..] | [0x41, 0xff, 0xe0..=0xe7, _])
    }
}
