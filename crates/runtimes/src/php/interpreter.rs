//! PHP in one process.
//!
//! `execute_ex` jumps to the JIT's code, which so has its frame, and jumps back.

use std::ops::Range;

use unspool_profile::Language;
use unspool_unwind::{Base, Cfa, Cut, End, Frame, Rule, RuntimeAddress, Saved, Step};

use super::build::PhpBuild;
use super::function::describe;
use super::layout::Config;
use super::stopped::Reader;
use crate::memory::TargetMemory;
use crate::native_code::{CodeKind, NativeCode, NotReady};
use crate::request::Request;
use crate::runtime::{Build, CurrentFrame, Runtime, Target};
use crate::sample::Sample;
use crate::script::layout::{Item, SCRIPT_OTHER_STACK};
use crate::script::{
    self, Function, Interpreter, Loop, Loops, Parts, Reading, Stop, StoppedThread, is_within,
    relocated,
};

/// The JIT's buffer is larger than this, and the pieces in which PCRE keeps its own code are not.
const LEAST_JIT_BUFFER_BYTES: u64 = 512 << 10;
/// The JIT's code lowers the stack pointer by no more than this, to leave a trace.
const MAX_JIT_FRAME_BYTES: i32 = 512;
/// At so many places of `execute_ex` its rule is looked up, since some lie in its epilogues.
const PROBES: u64 = 4;

/// `zend_fiber_execute`, `zend_fiber_trampoline` and `make_fcontext`, which lead to `zend_call_function`.
const FRAMES_THAT_START_FIBER: usize = 3;

impl Build for PhpBuild {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        let bias = target.bias;
        let php = Php {
            config: Config {
                globals: self.config.globals.wrapping_add(bias),
                tls: self.config.tls.relocated(bias),
                ..self.config
            },
            execute: self.execute.each_ref().map(|code| relocated(code, bias)),
            entries: self.entries.each_ref().map(|code| relocated(code, bias)),
        };
        script::start(php, target.memory)
    }
}

struct Php {
    config: Config,
    execute: [Range<u64>; 2],
    entries: [Range<u64>; 3],
}

impl Interpreter for Php {
    const LANGUAGE: Language = Language::Php;

    fn request(&self) -> Request {
        Request::new(&self.config)
    }

    fn read(&mut self, thread: &StoppedThread<'_>, reading: &mut Reading<'_>) -> Result<(), Stop> {
        let php = &self.config;
        Reader { php, thread }.read(reading)
    }

    fn describe(&mut self, parts: &Parts, _: &dyn TargetMemory) -> Function {
        describe(parts)
    }

    fn loops(&self, sample: &Sample<'_>) -> Loops {
        let mut loops = Loops::default();
        for (index, frame) in sample.stack.frames.iter().enumerate() {
            let caller = sample.stack.frames.get(index + 1);
            if is_within(Some(frame), &self.execute)
                || is_within(caller, &self.entries) && self.jit_name(sample, index).is_some()
            {
                loops.calls.push(Loop::at(index));
            }
        }
        let mut items = sample.items.as_slice::<Item>().iter();
        if items.any(|item| item.kind == SCRIPT_OTHER_STACK) {
            let [_, call_function, _] = &self.entries;
            let mut frames = sample.stack.frames.iter();
            let first_call =
                frames.rposition(|frame| call_function.contains(&frame.lookup_address().0));
            let root = first_call.map(|index| index + FRAMES_THAT_START_FIBER);
            // A walk that has been cut sooner may have ended with any call.
            loops.fiber_root = root.filter(|&root| ends_at(sample, root));
        }
        loops
    }

    fn jit_name(&self, sample: &Sample<'_>, index: usize) -> Option<&'static str> {
        let frames = &sample.stack.frames;
        // Where the compiler could not give PHP two registers, `execute_ex` calls the JIT's code.
        let caller = frames.get(index + 1);
        let is_entered = is_within(caller, &self.entries) || is_within(caller, &self.execute);
        let is_jit = is_entered && sample.code.kind_of(frames[index]) == Some(CodeKind::Generated);
        is_jit.then_some("PHP JIT")
    }

    fn step_jit(
        &self,
        current: &CurrentFrame<'_>,
        code: &dyn NativeCode,
    ) -> Result<Option<Step>, NotReady> {
        if code.size_of_mapping(current.frame) < LEAST_JIT_BUFFER_BYTES {
            return Ok(None);
        }
        let Some(step) = self.rule_of_loop(code)? else {
            return Ok(None);
        };
        let (Cfa::Offset { base, offset }, Saved::At(Base::Cfa, saved_at)) = (step.cfa, step.pc)
        else {
            return Ok(None);
        };
        let Ok(start) = current.register(base) else {
            return Ok(None);
        };
        for more in (0..=MAX_JIT_FRAME_BYTES).step_by(8) {
            let offset = offset + more;
            let caller = current.caller_at(start.wrapping_add_signed((offset + saved_at).into()));
            if is_within(caller.as_ref(), &self.entries) {
                return Ok(Some(Step {
                    cfa: Cfa::Offset { base, offset },
                    keeps_others: false,
                    inferred: true,
                    ..step
                }));
            }
        }
        Ok(None)
    }
}

/// Whether the walk has come to the frame with `index`, and has failed for want of its caller.
fn ends_at(sample: &Sample<'_>, index: usize) -> bool {
    let frames = &sample.stack.frames;
    let is_code = |frame: &Frame| sample.code.kind_of(*frame).is_some();
    frames.get(index).is_some_and(is_code)
        && !frames.get(index + 1).is_some_and(is_code)
        && sample.stack.end != End::Cut(Cut::TooDeep)
}

impl Php {
    /// The rule of `execute_ex` where its frame is complete.
    fn rule_of_loop(&self, code: &dyn NativeCode) -> Result<Option<Step>, NotReady> {
        let hot = &self.execute[0];
        let mut steps = Vec::new();
        for probe in 1..=PROBES {
            let address = hot.start + (hot.end - hot.start) / (PROBES + 1) * probe;
            if let Some(Rule::Step(step)) =
                code.rule_of(Frame::returning_to(RuntimeAddress(address)))?
            {
                steps.push(step);
            }
        }
        let how_often = |step: &&Step| steps.iter().filter(|other| other == step).count();
        Ok(steps.iter().max_by_key(how_often).copied())
    }
}
