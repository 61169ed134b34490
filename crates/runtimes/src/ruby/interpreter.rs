//! Ruby in one process.
//!
//! YJIT's code has one native frame for each time that C enters it, however many methods it then
//! calls. That frame holds nothing but saved registers.

use std::ops::Range;
use std::slice;

use unspool_profile::Language;
use unspool_unwind::{Base, Cfa, Cut, End, Saved, Step};

use super::build::RubyBuild;
use super::function::Namer;
use super::layout::Config;
use super::objects::Objects;
use super::stopped::Reader;
use crate::memory::TargetMemory;
use crate::native_code::{CodeKind, NativeCode, NotReady};
use crate::request::Request;
use crate::runtime::{Build, CurrentFrame, Runtime, Target};
use crate::sample::Sample;
use crate::script::{
    self, Function, Interpreter, Loop, Loops, Parts, Reading, Stop, StoppedThread, is_within,
    relocated,
};

/// With every register saved, YJIT's frame is smaller than this.
const MAX_JIT_FRAME_BYTES: i32 = 320;

impl Build for RubyBuild {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        let bias = target.bias;
        let ruby = Ruby {
            config: Config {
                tls: self.config.tls.relocated(bias),
                ..self.config
            },
            code: relocated(&self.code, bias),
            execute: relocated(&self.execute, bias),
            core: relocated(&self.core, bias),
            namer: Namer::new(self, bias),
        };
        script::start(ruby, target.memory)
    }
}

struct Ruby {
    config: Config,
    code: Range<u64>,
    execute: Range<u64>,
    core: Range<u64>,
    namer: Namer,
}

impl Interpreter for Ruby {
    const LANGUAGE: Language = Language::Ruby;

    fn request(&self) -> Request {
        Request::new(&self.config)
    }

    fn read(&mut self, thread: &StoppedThread<'_>, reading: &mut Reading<'_>) -> Result<(), Stop> {
        let objects = Objects {
            ruby: &self.config,
            memory: thread.memory,
        };
        let mut reader = Reader {
            thread,
            objects: &objects,
            namer: &mut self.namer,
        };
        reader.read(reading)
    }

    fn describe(&mut self, parts: &Parts, memory: &dyn TargetMemory) -> Function {
        let ruby = &self.config;
        self.namer.describe(parts, &Objects { ruby, memory })
    }

    fn loops(&self, sample: &Sample<'_>) -> Loops {
        let frames = &sample.stack.frames;
        let mut loops = Loops::default();
        for (outermost, frame) in frames.iter().enumerate() {
            if !is_within(Some(frame), slice::from_ref(&self.execute)) {
                continue;
            }
            // A compiler may leave `vm_exec_loop` between the two.
            let mut callees = (outermost.saturating_sub(2)..outermost).rev();
            let core =
                callees.find(|&callee| is_within(frames.get(callee), slice::from_ref(&self.core)));
            loops.calls.push(Loop {
                innermost: core.unwrap_or(outermost),
                outermost,
            });
        }
        // A fiber's first function has a null return address, and calls a second, which calls its block.
        if sample.stack.end == End::Cut(Cut::BadReturnAddress)
            && let Some(first) = frames.last_chunk::<2>()
            && first
                .iter()
                .all(|frame| self.code.contains(&frame.lookup_address().0))
        {
            loops.fiber_root = Some(frames.len() - 1);
        }
        loops
    }

    fn jit_name(&self, sample: &Sample<'_>, index: usize) -> Option<&'static str> {
        let frames = &sample.stack.frames;
        let is_jit = sample.code.kind_of(frames[index]) == Some(CodeKind::Generated)
            && is_within(frames.get(index + 1), slice::from_ref(&self.code));
        is_jit.then_some("Ruby JIT")
    }

    fn step_jit(
        &self,
        current: &CurrentFrame<'_>,
        code: &dyn NativeCode,
    ) -> Result<Option<Step>, NotReady> {
        let abi = current.abi;
        let Ok(sp) = current.register(abi.sp) else {
            return Ok(None);
        };
        let record = current.register(abi.fp).unwrap_or(0);
        for distance in (0..MAX_JIT_FRAME_BYTES).step_by(8) {
            let address = sp.wrapping_add_signed(distance.into());
            let has_record = address == record.wrapping_add(8);
            if let Some(caller) = current.caller_at(address)
                && self.code.contains(&caller.lookup_address().0)
                && (has_record || !abi.has_link_register)
                && code.follows_indirect_call(caller)?
            {
                return Ok(Some(Step {
                    cfa: Cfa::Offset {
                        base: abi.sp,
                        offset: distance + 8,
                    },
                    pc: Saved::At(Base::Cfa, -8),
                    fp: if has_record {
                        Saved::At(Base::Cfa, -16)
                    } else {
                        Saved::Same
                    },
                    extra: Saved::Lost,
                    keeps_others: false,
                    inferred: true,
                    ..abi.entry
                }));
            }
            // The frame has ended, and another JIT has made it.
            if has_record {
                break;
            }
        }
        Ok(None)
    }
}
