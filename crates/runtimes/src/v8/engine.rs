//! V8 in one process.

use std::ops::Range;
use std::rc::Rc;

use super::dialect::DIALECT;
use super::layout::{Config, FrameItem, V8_BYTECODE_FROM_FP, V8_LENGTH_IN_BYTECODE};
use crate::code_log::{CodeLog, CodeReference, Dialect};
use crate::memory::TargetMemory;
use crate::names::Names;
use crate::readings::Items;
use crate::request::Request;
use crate::runtime::{Build, FramePointers, Runtime, Source, Target, WalkedFrames};
use crate::sample::{RuntimeFrame, RuntimeFrames, Sample};

/// The perf map's name for the builtin in which interpreted functions have their frames.
const INTERPRETER: &str = "Builtin:InterpreterEntryTrampoline";

/// Nothing that we use differs from one build to the next.
pub(super) struct AnyBuild;

impl Build for AnyBuild {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        Box::new(V8 {
            memory: target.memory,
            interpreter: 0..0,
            searched: 0,
        })
    }
}

struct V8 {
    memory: Rc<dyn TargetMemory>,
    /// Empty until the perf map has listed [`INTERPRETER`].
    interpreter: Range<u64>,
    /// How many entries of the perf map have been searched for that.
    searched: usize,
}

impl Runtime for V8 {
    fn request(&mut self, log: Option<&CodeLog>) -> Option<Request> {
        if self.interpreter.is_empty() {
            self.interpreter = log?.search(INTERPRETER, &mut self.searched)?;
        }
        Some(Request::new(&Config {
            interpreter_start: self.interpreter.start,
            interpreter_bytes: self.interpreter.end - self.interpreter.start,
        }))
    }

    /// Twin of `v8_read` in `bpf/runtimes/v8/v8.h`.
    fn read(&mut self, source: &Source<'_>, items: &mut Items) {
        let Source::Walk(walk) = source else {
            return;
        };
        if self.interpreter.is_empty() {
            return;
        }
        for index in walk.unread() {
            // The leaf's frame pointer may still be that of a caller which is interpreted.
            if (index == 0 || self.interpreter.contains(&walk.address(index)))
                && let Some(item) = self.read_frame(walk, index)
            {
                items.push(item);
            }
        }
    }

    fn name(&mut self, sample: &Sample<'_>, frames: &mut RuntimeFrames, _: &mut Names) {
        for item in sample.items.as_slice::<FrameItem>() {
            let index = sample.owner_of_frame_pointer(item.index as usize);
            // An interrupted frame may not have stored its bytecode yet.
            if index > 0
                && let Some(frame) = sample.stack.frames.get(index)
                && self.interpreter.contains(&frame.lookup_address().0)
            {
                let bytecode = CodeReference {
                    address: item.bytecode,
                    length: Some(item.length),
                };
                frames.replace(index, RuntimeFrame::Bytecode(bytecode));
            }
        }
    }

    fn frame_pointers(&self) -> FramePointers {
        FramePointers::OnlyChoice
    }

    fn dialect(&self) -> Option<&'static Dialect> {
        Some(&DIALECT)
    }
}

impl V8 {
    fn read_frame(&self, walk: &WalkedFrames<'_>, index: usize) -> Option<FrameItem> {
        let bytecode = walk.word_from_frame_pointer(index, V8_BYTECODE_FROM_FP)?;
        let length_at = bytecode.wrapping_add(V8_LENGTH_IN_BYTECODE);
        Some(FrameItem {
            index: index as u32,
            length: self.memory.get(length_at)?,
            bytecode,
        })
    }
}
