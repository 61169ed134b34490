//! The runtimes of one process, as the sampler uses them.

use std::cell::RefCell;
use std::rc::Rc;

use unspool_linux::bpf::{Publisher, RuntimeMessage};
use unspool_linux::process_memory::ProcessMemory;
use unspool_linux::stack_copy::StackCopy;
use unspool_unwind::{Cut, End, Frame, HOST, MAX_FRAMES, Memory, Rule, RuntimeAddress, Step};
use unspool_unwind_build::{Deduction, Walk};

use crate::generated::{CodeLog, Follower, find_skipped_caller};
use crate::hosted::{Discovery, Hosted, WalkerNeeds};
use crate::names::Names;
use crate::runtime::Evidence;
use crate::runtime::FramePointers;
use crate::runtime::Overlay;
use crate::sample::{
    CodeKind, NativeCode, NativeStack, NotReady, Readings, Replacement, RuntimeFrames,
};

/// The language runtimes and the generated code of one process. Most processes have neither. A
/// clone is the same process: a sample that waits holds one.
#[derive(Clone, Default)]
pub struct ProcessRuntimes(Option<Rc<RefCell<Hosted>>>);

impl ProcessRuntimes {
    /// Whether the process has shown no runtime and no generated code.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Those of a child with `pid` that was forked at `time`.
    pub fn fork(&self, pid: u32, time: u64) -> Self {
        let Some(parent) = &self.0 else {
            return Self(None);
        };
        Self(Some(Rc::new(parent.borrow().fork(pid, time).into())))
    }

    /// Takes what a mapping of process `pid` has turned out to be.
    pub fn add(&mut self, pid: u32, discovery: Discovery, follower: &mut Follower) {
        let hosted = self
            .0
            .get_or_insert_with(|| Rc::new(Hosted::new(pid).into()));
        hosted.borrow_mut().add(discovery, follower);
    }

    /// Tells the kernel walker what to read for the runtimes, if that has changed. This is called
    /// with every sample.
    pub fn publish(
        &self,
        publisher: Option<&Publisher>,
        next_generation: impl FnOnce() -> u64,
    ) -> WalkerNeeds {
        let Some(hosted) = &self.0 else {
            return WalkerNeeds::default();
        };
        let mut hosted = hosted.borrow_mut();
        hosted.refresh(publisher, next_generation);
        WalkerNeeds {
            has_request: hosted.has_request(),
            in_generated_code: hosted.in_generated_code(),
        }
    }

    /// Takes something that a runtime's reader in the kernel has sent.
    pub fn take_message(&self, message: &RuntimeMessage<'_>) {
        if let Some(hosted) = &self.0 {
            hosted.borrow_mut().take_message(message);
        }
    }

    /// The rule for the last frame of `walk`, which is in generated code. It is the first of these
    /// that there is: the jitdump's rule, one deduced from the code, one that leads to callers which
    /// the frame pointer would skip, and the frame pointer's.
    pub fn step(
        &self,
        walk: &Walk,
        stack: &StackCopy,
        time: u64,
        readings: &mut Readings,
        code: &dyn NativeCode,
    ) -> Result<Rule, NotReady> {
        let Some(&frame) = walk.frames.last() else {
            return Ok(Rule::Missing);
        };
        let is_leaf = walk.frames.len() == 1;
        let mut unframed = None;
        if let Some(hosted) = &self.0 {
            let mut hosted = hosted.borrow_mut();
            let published = hosted.rule_at(frame.lookup_address().0, time);
            if published != Rule::Missing {
                return Ok(published);
            }
            if is_leaf {
                unframed = hosted.examine(frame.pc().0);
            }
            let is_deduced = match hosted.frame_pointers() {
                FramePointers::NotPromised => true,
                FramePointers::InAllButStubs => {
                    unframed.is_none() && !frame_pointer_leads_to_code(walk, stack, code)
                }
                FramePointers::OnlyChoice => false,
            };
            if is_deduced {
                let step = match hosted.deduce(frame, time) {
                    Deduction::Rule(step) => Some(step),
                    Deduction::Nothing if unframed.is_none() => {
                        find_skipped_caller(&walk.registers, stack, code)?
                    }
                    _ => None,
                };
                // A half-built frame that its next instructions give away is mended after a walk in
                // the kernel too.
                if step.is_none_or(|step| agrees_with_frame_pointer(step, walk, stack)) {
                    hosted.deductions.note_frame_pointer_was_right();
                } else if unframed.is_none() {
                    hosted.deductions.note_frame_pointer_is_not_enough();
                }
                if let Some(step) = step {
                    return Ok(Rule::Step(step));
                }
            }
        }
        if is_leaf {
            return Ok(readings.rule_of_leaf(unframed, &walk.registers, stack));
        }
        Ok(Rule::Missing)
    }

    /// Reads the runtimes' frames of a thread that is waiting, as the kernel walker would have.
    pub fn read_stopped(
        &self,
        memory: &ProcessMemory,
        thread_pointer: u64,
        stack_pointer: u64,
    ) -> Readings {
        let mut readings = Readings::default();
        if let Some(hosted) = &self.0 {
            readings.clues =
                hosted
                    .borrow_mut()
                    .read_stopped(memory, thread_pointer, stack_pointer);
        }
        readings
    }

    /// Reads what the runtimes keep in the frames of `walk` from the index `first` on, which the
    /// kernel walker did not reach.
    pub fn read_stack_copy(
        &self,
        walk: &Walk,
        first: usize,
        stack: &StackCopy,
        readings: &mut Readings,
    ) {
        if let Some(hosted) = &self.0 {
            hosted
                .borrow()
                .add_clues(&mut readings.clues, walk, first, stack);
        }
    }

    /// Names the runtimes' frames in a finished walk. It may also put back a caller that a frame
    /// pointer skipped, and end `stack` sooner.
    pub fn name(
        &self,
        stack: &mut NativeStack,
        time: u64,
        has_kernel_walker: bool,
        code: &dyn NativeCode,
        names: &mut Names,
    ) -> RuntimeFrames {
        let mut hosted = self.0.as_ref().map(|hosted| hosted.borrow_mut());
        if let Some(hosted) = &mut hosted
            && hosted.frame_pointers() == FramePointers::NotPromised
        {
            check_frame_pointers(stack, hosted, code, time);
        }
        if let Some(mut leaf) = stack.readings.leaf.take() {
            let known = hosted
                .as_mut()
                .and_then(|hosted| hosted.unframed(stack.frames[0].pc().0, time));
            leaf.unframed = known.or(leaf.unframed);
            let is_whole = leaf.mend(stack, |caller| has_frame_pointer(caller, code));
            if !is_whole && let Some(hosted) = &mut hosted {
                hosted.deductions.note_frame_pointer_is_not_enough();
            }
            if stack.frames.len() > MAX_FRAMES {
                stack.frames.truncate(MAX_FRAMES);
                stack.end = End::Cut(Cut::TooDeep);
            }
        }
        let mut overlay = Overlay::default();
        if let Some(hosted) = &mut hosted {
            let evidence = Evidence {
                time,
                frames: &stack.frames,
                end: stack.end,
                stack_pointers: &stack.stack_pointers,
                clues: &stack.readings.clues,
                has_kernel_walker,
            };
            hosted.rewrite(&evidence, &mut overlay, names);
        }
        if let Some((kept, end)) = overlay.end {
            stack.frames.truncate(kept);
            stack.end = end;
        }
        let replacements = overlay
            .stand_ins
            .into_iter()
            .map(|(index, by)| Replacement { index, by });
        RuntimeFrames {
            replacements: replacements.collect(),
            is_unread: overlay.is_unread,
        }
    }

    /// The process's perf map and jitdump, which are followed from now on.
    pub fn follow_code_log(&self, follower: &mut Follower) -> Option<CodeLog> {
        let mut hosted = self.0.as_ref()?.borrow_mut();
        let dialect = hosted.dialect();
        Some(CodeLog::new(hosted.follow(follower).clone(), dialect))
    }

    /// The same, if they are followed already and a runtime has advice for when they lack names.
    pub fn expected_code_log(&self) -> Option<CodeLog> {
        let hosted = self.0.as_ref()?.borrow();
        let dialect = hosted.dialect()?;
        Some(CodeLog::new(hosted.log()?.clone(), Some(dialect)))
    }
}

fn frame_pointer_leads_to_code(walk: &Walk, stack: &StackCopy, code: &dyn NativeCode) -> bool {
    let Some(record) = walk.registers.plausible_frame_pointer() else {
        return false;
    };
    let Ok(caller) = stack.read(RuntimeAddress(record.wrapping_add(8))) else {
        return false;
    };
    code.kind_of(Frame::new(
        RuntimeAddress(caller & (HOST.code_mask)()),
        true,
    ))
    .is_some()
}

/// Whether the last frame's pointer is to the record from which `step` takes the caller.
fn agrees_with_frame_pointer(step: Step, walk: &Walk, stack: &StackCopy) -> bool {
    let Some(record) = walk.registers.plausible_frame_pointer() else {
        return false;
    };
    let mut trial = Walk::new(RuntimeAddress(0), walk.registers);
    trial.step(&Rule::Step(step), stack).is_ok()
        && step.has_frame_record_at(record, trial.registers.sp())
}

/// Cuts the stack where the kernel walker has left generated code by a frame pointer that the code
/// does not keep, and has the process's later samples handed off.
fn check_frame_pointers(
    stack: &mut NativeStack,
    hosted: &mut Hosted,
    code: &dyn NativeCode,
    time: u64,
) {
    let is_mended = stack
        .readings
        .leaf
        .as_ref()
        .is_some_and(|leaf| leaf.unframed.is_some());
    for index in usize::from(is_mended)..stack.stepped_in_kernel {
        let frame = stack.frames[index];
        if code.kind_of(frame) != Some(CodeKind::Generated) {
            continue;
        }
        // On arm64 a frame record does not give the stack pointer, which the caller's rule may need.
        if stack.end == End::Cut(Cut::LostRegister) {
            hosted.deductions.note_frame_pointer_is_not_enough();
        }
        if matches!(hosted.deduce(frame, time), Deduction::Rule(step) if !step.has_frame_record()) {
            stack.frames.truncate(index + 1);
            stack.end = End::Cut(Cut::NoRule);
            hosted.deductions.note_frame_pointer_is_not_enough();
            return;
        }
    }
}

/// `None` if `frame` is not in code.
fn has_frame_pointer(frame: Frame, code: &dyn NativeCode) -> Option<bool> {
    let rule = match code.kind_of(frame)? {
        CodeKind::Generated => Rule::Missing,
        CodeKind::File => code
            .rule_of(frame)
            .ok()
            .flatten()
            .unwrap_or(Rule::Unsupported),
    };
    Some(rule.agrees_with_frame_pointer())
}
