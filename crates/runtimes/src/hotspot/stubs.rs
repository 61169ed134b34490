//! Finds the caller of code that has left its caller's frame pointer in place, so that a walk skips
//! that caller.
//!
//! Even with `-XX:+PreserveFramePointer`, HotSpot does so while it passes an exception from one
//! method to the next, and while it deoptimises a method (`sharedRuntime_x86_64.cpp`,
//! `c1_Runtime1_x86.cpp`). The return address is then on top of the stack or in a register. Both
//! hold stale addresses too. So one is believed only in code that is known to do this, and if the
//! method that it points into has a frame of just the size that the walk has stepped over.

use unspool_unwind::{Frame, RuntimeAddress};

use super::Running;
use super::blob::{Blob, Content};
use super::vm::Vm;
use crate::names::NameId;
use crate::names::Names;
use crate::runtime::Evidence;
use unspool_linux::bpf::layout::{CLUE_RETURN, Clue, RETURN_IN_REGISTER};

/// A return address and a frame pointer.
const FRAME_RECORD: u64 = 16;
/// An interpreter's frame has these fixed words, with its record.
const LEAST_INTERPRETER_FRAME: u64 = 10 * 8;

pub(super) enum Caller {
    /// The next frame of the walk.
    Next,
    Skipped(NameId),
    Lost,
}

/// Whose frame pointer a frame has.
#[derive(PartialEq)]
enum FramePointer {
    Own,
    Callers,
    /// Its own, unless a return address shows otherwise.
    InDoubt,
}

/// The walk's step from a frame in the code cache to the next.
struct Step<'a> {
    blob: &'a Blob,
    frame: Frame,
    next: Frame,
    /// How much of the stack it has stepped over.
    bytes: u64,
    /// What may be the frame's return address.
    returns: Vec<&'a Clue>,
}

impl Running {
    /// The caller of the frame with `index`, which is in `blob` and is no interpreted method.
    /// `words` is the clue of its frame pointer.
    pub(super) fn caller(
        &mut self,
        vm: &Vm,
        sample: &Evidence<'_>,
        index: usize,
        blob: &Blob,
        words: Option<&Clue>,
        names: &mut Names,
    ) -> Caller {
        let Some(step) = Step::out_of(vm, sample, index, blob) else {
            return Caller::Next;
        };
        let pointer = step.frame_pointer(vm);
        if pointer == FramePointer::Own {
            return Caller::Next;
        }
        for clue in &step.returns {
            let Some(frame_bytes) = step.size_of_caller(clue) else {
                continue;
            };
            let frame = Frame::new(RuntimeAddress(clue.value), false);
            let Some(caller) = self.blob(vm, frame.lookup_address().0, sample.time) else {
                continue;
            };
            let caller = caller.value.clone();
            let name = if caller.is_interpreter() && frame_bytes >= LEAST_INTERPRETER_FRAME {
                words.and_then(|words| self.interpreted(vm, frame, words, sample.time, names))
            } else if caller.stub_name().is_none()
                && frame_bytes == caller.frame_bytes
                && vm.keeps_frame_pointers
            {
                self.compiled(vm, &caller, frame, sample.time, names)
            } else {
                None
            };
            if let Some(name) = name {
                return Caller::Skipped(name);
            }
        }
        if pointer == FramePointer::Callers {
            Caller::Lost
        } else {
            Caller::Next
        }
    }
}

impl<'a> Step<'a> {
    /// `None` if there is no step that could have skipped a caller.
    fn out_of(vm: &Vm, sample: &Evidence<'a>, index: usize, blob: &'a Blob) -> Option<Self> {
        let frame = sample.frames[index];
        // Java code is called only from a proper frame, and a method has one whenever it calls.
        let has_called_java = index > 0
            && vm
                .code
                .contains(&sample.frames[index - 1].lookup_address().0);
        if !frame.is_interrupted() && (has_called_java || blob.stub_name().is_none()) {
            return None;
        }
        let sp = *sample.stack_pointers.get(index).filter(|&&sp| sp != 0)?;
        // With less than a record, the step was not one by frame pointer.
        let bytes = sample
            .stack_pointers
            .get(index + 1)?
            .checked_sub(sp)
            .filter(|&bytes| bytes >= FRAME_RECORD)?;
        let returns = sample
            .clues
            .iter()
            .filter(|clue| clue.kind == CLUE_RETURN && clue.small == sp as u32)
            .collect();
        Some(Self {
            blob,
            frame,
            next: *sample.frames.get(index + 1)?,
            bytes,
            returns,
        })
    }

    fn frame_pointer(&self, vm: &Vm) -> FramePointer {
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
            .any(|clue| clue.frame == 0 && clue.value == self.next.pc().0);
        (self.bytes > self.blob.frame_bytes && !has_pushed_own)
            || is_register_jump(vm, self.frame.pc().0)
    }

    /// The size that the caller's frame has, if `clue` is the return address.
    fn size_of_caller(&self, clue: &Clue) -> Option<u64> {
        let is_interpreter = self.blob.is_interpreter();
        let own_bytes = match clue.frame {
            0 if self.blob.stub_name().is_none() => 8,
            _ if self.blob.stub_name().is_none() => return None,
            RETURN_IN_REGISTER if is_interpreter => return None,
            RETURN_IN_REGISTER => 0,
            // It has pushed the exception, and then the address.
            place if is_interpreter => 8 * u64::from(place) + 16,
            place => 8 * u64::from(place) + 8,
        };
        self.bytes.checked_sub(own_bytes)
    }
}

fn is_register_jump(vm: &Vm, pc: u64) -> bool {
    let Some(code) = vm.memory.get::<[u8; 4]>(pc) else {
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
