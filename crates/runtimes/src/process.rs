//! The runtimes and the generated code of one process, as the sampler uses them.

use std::cell::{RefCell, RefMut};
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use unspool_linux::bpf::{Lessons, Publisher, RuntimeMessage};
use unspool_unwind::{Architecture, Cut, End, MAX_FRAMES, Memory, Rule};
use unspool_unwind_build::{GrowingWalk, Walk};

use crate::code_log::{CodeLog, Follower, Following, Inherited};
use crate::file::RuntimeFile;
use crate::generated::{GeneratedCode, Mended};
use crate::memory::{LiveMemory, TargetMemory};
use crate::names::Names;
use crate::native_code::{CodeKind, NativeCode, NotReady};
use crate::readings::Readings;
use crate::request::{InGeneratedCode, WalkerNeeds};
use crate::runtime::{CurrentFrame, FramePointers, Source, Thread, WaitingStack, WalkedFrames};
use crate::sample::{NativeStack, RuntimeFrames};
use crate::started::StartedRuntimes;

/// What a mapping has shown of a process.
pub enum Discovery {
    /// A runtime's file, with its load bias.
    Runtime(Arc<RuntimeFile>, u64),
    /// Code that no file backs.
    GeneratedCode,
    /// Its jitdump.
    Jitdump(File),
}

/// The language runtimes and the generated code of one process. Most processes have neither. A
/// clone is the same process: a sample that waits holds one.
#[derive(Clone, Default)]
pub struct ProcessRuntimes(Option<Rc<RefCell<State>>>);

struct State {
    pid: u32,
    runtimes: StartedRuntimes,
    generated: GeneratedCode,
    /// Its perf map and jitdump, from when it has generated code.
    following: Option<Following>,
    /// Until then, those of the process that it was forked from.
    inherited: Option<Inherited>,
}

/// What the process has loaded, and what the kernel walker is told of that.
impl ProcessRuntimes {
    /// Those of a process that is read through `memory` rather than `/proc`, such as a recorded
    /// one.
    pub fn with_memory(pid: u32, memory: Rc<dyn TargetMemory>) -> Self {
        Self::of(State {
            pid,
            runtimes: StartedRuntimes::new(pid, memory.clone()),
            generated: GeneratedCode::new(memory),
            following: None,
            inherited: None,
        })
    }

    fn of(state: State) -> Self {
        Self(Some(Rc::new(RefCell::new(state))))
    }

    fn state(&self) -> Option<RefMut<'_, State>> {
        Some(self.0.as_ref()?.borrow_mut())
    }

    /// Whether the process has shown no runtime and no generated code.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether it has shown a runtime that has frames of its own.
    pub fn has_runtime(&self) -> bool {
        self.state()
            .is_some_and(|state| state.runtimes.has_frames())
    }

    /// Those of a child with `pid` that was forked at `time`.
    pub fn fork(&self, pid: u32, time: u64) -> Self {
        let Some(parent) = self.state() else {
            return Self::default();
        };
        let memory = Rc::new(LiveMemory::new(pid));
        let inherited = match parent.log() {
            Some(log) => Some(Inherited {
                log: log.clone(),
                forked_at: time,
            }),
            None => parent.inherited.clone(),
        };
        Self::of(State {
            pid,
            runtimes: parent.runtimes.fork(pid, memory.clone()),
            generated: parent.generated.fork(memory),
            following: None,
            inherited,
        })
    }

    /// Takes what a mapping of process `pid` has turned out to be.
    pub fn add(&mut self, pid: u32, discovery: Discovery, follower: &mut Follower) {
        if self.is_empty() {
            *self = Self::with_memory(pid, Rc::new(LiveMemory::new(pid)));
        }
        let Some(mut state) = self.state() else {
            return;
        };
        match discovery {
            Discovery::Runtime(file, bias) => {
                state.runtimes.add(file, bias);
                state.pass_dialect_to_log();
            }
            Discovery::GeneratedCode => {
                state.follow_log(follower);
            }
            Discovery::Jitdump(file) => {
                state.follow_log(follower).add_jitdump(file);
                // Only the user walker knows its unwind records.
                state.generated.distrust_frame_pointers();
            }
        }
    }

    /// Gives the kernel walker the runtimes' requests, if they have changed. This is called with
    /// every sample.
    pub fn publish(
        &self,
        publisher: Option<&Publisher>,
        next_generation: impl FnOnce() -> u64,
    ) -> WalkerNeeds {
        let Some(mut state) = self.state() else {
            return WalkerNeeds::default();
        };
        state.runtimes.update_requests();
        state.runtimes.teach(publisher);
        if let Some(publisher) = publisher {
            state.runtimes.publish(publisher, next_generation);
        }
        WalkerNeeds {
            has_request: state.runtimes.has_request(),
            has_runtime_frames: state.runtimes.has_frames(),
            in_generated_code: state.in_generated_code(),
            lacks_bytes: usize::from(state.runtimes.lacks_room) * Lessons::BYTES,
            changes_of_code: state.runtimes.changes_of_code,
        }
    }

    /// Takes something that a runtime's half in the kernel has sent.
    pub fn take_message(&self, message: &RuntimeMessage<'_>) {
        if let Some(mut state) = self.state() {
            state.runtimes.take_message(message);
        }
    }

    /// The process's perf map and jitdump, which are followed from now on.
    pub fn follow_code_log(&self, follower: &mut Follower) -> Option<CodeLog> {
        Some(self.state()?.follow_log(follower).clone())
    }
}

/// Step, read and name.
impl ProcessRuntimes {
    /// The rule that a runtime has for the last frame of `walk`, which no table describes. The
    /// kernel walker asks the same of the runtime's other half.
    pub fn step_in_runtime<A: Architecture>(
        &self,
        walk: &GrowingWalk<A>,
        stack: &dyn Memory,
        time: u64,
        readings: &mut Readings,
    ) -> Option<Result<Rule, Cut>> {
        let mut state = self.state()?;
        let current = CurrentFrame::last_of(walk, stack, time)?;
        Some(state.runtimes.step(&current, readings)?.map(Rule::Step))
    }

    /// Has the runtimes read what they will need for `walk`, which must wait.
    pub fn read_ahead(&self, walk: &Walk, stack: &dyn Memory, time: u64, code: &dyn NativeCode) {
        if let Some(mut state) = self.state()
            && let Some(&frame) = walk.frames.last()
        {
            state.runtimes.read_ahead(
                &WaitingStack {
                    time,
                    frame,
                    stack_pointer: walk.registers.sp(),
                    frame_pointer: walk.registers.plausible_frame_pointer().unwrap_or(0),
                    stack,
                },
                code,
            );
        }
    }

    /// The name that a runtime has for the thread `tid`.
    pub fn thread_name(&self, tid: u32) -> Option<String> {
        self.state()?.runtimes.thread_name(&Thread { tid })
    }

    /// The rule for the last frame of `walk`, which is in generated code that no request names. It
    /// is the first of these that there is: a runtime's rule, the jitdump's, one deduced from the code, one that
    /// leads to callers which the frame pointer would skip, and the frame pointer's.
    pub fn step_in_generated_code(
        &self,
        walk: &Walk,
        stack: &impl Memory,
        time: u64,
        readings: &mut Readings,
        code: &dyn NativeCode,
    ) -> Result<Rule, NotReady> {
        let Some(&frame) = walk.frames.last() else {
            return Ok(Rule::Missing);
        };
        let is_leaf = walk.frames.len() == 1;
        let mut unframed = None;
        if let Some(mut state) = self.state() {
            if let Some(current) = CurrentFrame::last_of(walk, stack, time)
                && let Some(step) = state.runtimes.step_generated(&current, code)?
            {
                state.generated.distrust_frame_pointers();
                return Ok(Rule::Step(step));
            }
            let promise = state.runtimes.frame_pointers();
            if promise == FramePointers::NotPromised {
                let published = state.rule_in_jitdump(frame.lookup_address().0, time)?;
                if published != Rule::Missing {
                    return Ok(published);
                }
            }
            if is_leaf {
                unframed = state.generated.unframed(frame, time);
            }
            if promise == FramePointers::NotPromised
                && let Some(step) = state.generated.step(walk, stack, time, unframed, code)?
            {
                return Ok(Rule::Step(step));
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
        memory: &dyn TargetMemory,
        thread_pointer: u64,
        stack_pointer: u64,
    ) -> Readings {
        let mut readings = Readings::default();
        if let Some(mut state) = self.state() {
            let source = Source::StoppedThread {
                memory,
                thread_pointer,
                stack_pointer,
            };
            state.runtimes.read(&source, &mut readings);
        }
        readings
    }

    /// Reads what can still be told of their frames, in a thread that was sampled at `time` with no
    /// kernel walker.
    pub fn read_running(&self, tid: u32, time: u64, stack_pointer: u64) -> Readings {
        let mut readings = Readings::default();
        if let Some(mut state) = self.state() {
            let source = Source::RunningThread {
                tid,
                time,
                stack_pointer,
            };
            state.runtimes.read(&source, &mut readings);
        }
        readings
    }

    /// Reads what the runtimes keep in the frames of `walk` from the index `first` on, which the
    /// kernel walker did not step.
    pub fn read_stack_copy<A: Architecture>(
        &self,
        walk: &GrowingWalk<A>,
        first: usize,
        stack: &dyn Memory,
        time: u64,
        readings: &mut Readings,
        code: &dyn NativeCode,
    ) {
        if let Some(mut state) = self.state() {
            let source = Source::Walk(WalkedFrames {
                frames: &walk.frames,
                stack_pointers: &walk.stack_pointers,
                first,
                registers: walk.registers.values.as_ref(),
                stack,
                time,
                code,
            });
            state.runtimes.read(&source, readings);
        }
    }

    /// Names the runtimes' frames in a finished walk. It may also put back a caller that a frame
    /// pointer skipped, and end `stack` sooner.
    pub fn name(
        &self,
        stack: &mut NativeStack,
        code: &dyn NativeCode,
        names: &mut Names,
    ) -> RuntimeFrames {
        let Some(mut state) = self.state() else {
            mend_leaf(stack, code);
            return RuntimeFrames::default();
        };
        if state.has_generated_code()
            && state.runtimes.frame_pointers() == FramePointers::NotPromised
        {
            state.check_kernel_steps(stack, code);
        }
        let mut restored_callers = 0;
        match mend_leaf(stack, code) {
            Mended::NotNeeded => {}
            Mended::CallerRestored => restored_callers = 1,
            Mended::Cut => state.generated.distrust_frame_pointers(),
        }
        let frames = state.runtimes.name(stack, restored_callers, code, names);
        if let Some((last, end)) = frames.end {
            stack.frames.truncate(last + 1);
            stack.end = end;
        }
        frames
    }
}

impl State {
    fn log(&self) -> Option<&CodeLog> {
        self.following.as_ref().map(Following::log)
    }

    fn has_generated_code(&self) -> bool {
        self.following.is_some() || self.inherited.is_some()
    }

    fn follow_log(&mut self, follower: &mut Follower) -> &CodeLog {
        let following = self.following.get_or_insert_with(|| {
            let following = follower.follow(self.pid, self.inherited.take());
            if let Some(dialect) = self.runtimes.dialect() {
                following.log().set_dialect(dialect);
            }
            following
        });
        following.log()
    }

    fn pass_dialect_to_log(&self) {
        if let Some(log) = self.log()
            && let Some(dialect) = self.runtimes.dialect()
        {
            log.set_dialect(dialect);
        }
    }

    fn rule_in_jitdump(&self, address: u64, time: u64) -> Result<Rule, NotReady> {
        match (self.log(), &self.inherited) {
            (Some(log), _) => log.rule_at(address, time),
            (None, Some(parent)) => parent.log.rule_at(address, parent.forked_at),
            (None, None) => Ok(Rule::Missing),
        }
    }

    fn in_generated_code(&self) -> InGeneratedCode {
        match self.runtimes.frame_pointers() {
            FramePointers::NotPromised if self.generated.trusts_frame_pointers() => {
                InGeneratedCode::WatchedFramePointer
            }
            FramePointers::NotPromised => InGeneratedCode::HandOff,
            FramePointers::OnlyChoice => InGeneratedCode::FramePointer,
        }
    }

    /// Cuts the stack where the kernel walker has left generated code by a frame pointer that the
    /// code does not keep, and has the process's later samples handed off.
    fn check_kernel_steps(&mut self, stack: &mut NativeStack, code: &dyn NativeCode) {
        let first = match &stack.readings.leaf {
            // The step from the leaf is wrong, but is about to be mended.
            Some(leaf) if leaf.unframed.is_some() => 1,
            _ => 0,
        };
        for index in first..stack.stepped_in_kernel {
            let frame = stack.frames[index];
            if code.kind_of(frame) != Some(CodeKind::Generated) {
                continue;
            }
            // On arm64 a frame record does not give the stack pointer, which the caller's rule may
            // need.
            if stack.end == End::Cut(Cut::LostRegister) {
                self.generated.distrust_frame_pointers();
            }
            if self.generated.lacks_frame_record(frame, stack.time) {
                stack.frames.truncate(index + 1);
                stack.end = End::Cut(Cut::NoRule);
                self.generated.distrust_frame_pointers();
                return;
            }
        }
    }
}

/// Puts back the caller that a step by the leaf's frame pointer has skipped, if it has.
fn mend_leaf(stack: &mut NativeStack, code: &dyn NativeCode) -> Mended {
    let Some(leaf) = stack.readings.leaf.take() else {
        return Mended::NotNeeded;
    };
    let mended = leaf.mend(&mut stack.frames, code);
    match mended {
        Mended::NotNeeded => {}
        Mended::CallerRestored => {
            if let Some(&leaf_pointer) = stack.stack_pointers.first() {
                stack.stack_pointers.insert(1, leaf_pointer);
            }
            if stack.frames.len() > MAX_FRAMES {
                stack.frames.truncate(MAX_FRAMES);
                stack.end = End::Cut(Cut::TooDeep);
            }
        }
        Mended::Cut => stack.end = End::Cut(Cut::HalfBuiltFrame),
    }
    mended
}
