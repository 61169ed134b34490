//! Perl in one process.

use std::ops::Range;
use std::slice;

use unspool_profile::Language;
use unspool_unwind::Frame;

use super::build::{Ops, PerlBuild};
use super::function::describe;
use super::layout::Config;
use super::stopped::Reader;
use crate::memory::TargetMemory;
use crate::request::Request;
use crate::runtime::{Build, Runtime, Target};
use crate::sample::Sample;
use crate::script::{
    self, Function, Interpreter, Loop, Loops, Parts, Reading, Stop, StoppedThread, is_within,
    relocated,
};

impl Build for PerlBuild {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        let bias = target.bias;
        let perl = Perl {
            config: self.config_at(bias),
            ops: self.ops,
            code: relocated(&self.code, bias),
            loops: self.loops.each_ref().map(|code| relocated(code, bias)),
            entries: self.entries.each_ref().map(|code| relocated(code, bias)),
            run: relocated(&self.run, bias),
        };
        script::start(perl, target.memory)
    }
}

struct Perl {
    config: Config,
    ops: Ops,
    code: Range<u64>,
    loops: [Range<u64>; 2],
    entries: [Range<u64>; 3],
    run: Range<u64>,
}

impl Interpreter for Perl {
    const LANGUAGE: Language = Language::Perl;

    fn request(&self) -> Request {
        Request::new(&self.config)
    }

    fn read(&mut self, thread: &StoppedThread<'_>, reading: &mut Reading<'_>) -> Result<(), Stop> {
        let reader = Reader {
            perl: &self.config,
            ops: self.ops,
            thread,
        };
        reader.read(reading)
    }

    fn describe(&mut self, parts: &Parts, memory: &dyn TargetMemory) -> Function {
        describe(parts, self.ops, memory)
    }

    fn loops(&self, sample: &Sample<'_>) -> Loops {
        let frames = &sample.stack.frames;
        let mut calls: Vec<Loop> = Vec::new();
        for (index, frame) in frames.iter().enumerate() {
            if !is_within(Some(frame), &self.loops) {
                continue;
            }
            match calls.last_mut() {
                Some(inner) if self.only_catches(&frames[inner.outermost + 1..index]) => {
                    inner.outermost = index;
                }
                _ => calls.push(Loop::at(index)),
            }
        }
        // Other loops, such as those of BEGIN and END, have a sub as their outermost frame. A compiler
        // may leave `S_run_body` before `perl_run`.
        let callers = calls
            .last()
            .map_or(0..0, |last| last.outermost + 1..last.outermost + 3);
        let mut callers = callers.map(|index| frames.get(index));
        Loops {
            runs_outermost_frames: callers
                .any(|frame| is_within(frame, slice::from_ref(&self.run))),
            calls,
            fiber_root: None,
        }
    }
}

impl Perl {
    /// An eval in a callback starts a loop of its own to catch exceptions, which goes on with the same
    /// frames. Between the two are only the op's function and `S_docatch`, and neither is exported.
    /// Whatever else starts a loop is exported, or lies in a module, or is further from its op.
    fn only_catches(&self, between: &[Frame]) -> bool {
        let is_internal = |frame: &Frame| {
            self.code.contains(&frame.lookup_address().0) && !is_within(Some(frame), &self.entries)
        };
        between.len() <= 2 && between.iter().all(is_internal)
    }
}
