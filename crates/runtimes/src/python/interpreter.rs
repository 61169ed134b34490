//! CPython in one process.

use std::ops::Range;
use std::rc::Rc;

use unspool_linux::perf;
use unspool_profile::{Code, Language, Line};
use unspool_unwind::{Cut, Frame};

use super::build::PythonBuild;
use super::code::{Codes, UnknownCode};
use super::layout::{
    Config, Item, PYTHON_FRAME_PER_LOOP, PYTHON_GIL_HOLDER, PYTHON_LEFT_OUT, PYTHON_SOMEWHERE, Text,
};
use super::placement::{NativeFrames, Placement};
use super::stopped::read_frames;
use super::thread_name::thread_name;
use super::threads::Thread;
use crate::failures::{Failures, unreadable_build};
use crate::memory::{BlockReader, TargetMemory};
use crate::names::Names;
use crate::native_code::CodeKind;
use crate::readings::Items;
use crate::request::Request;
use crate::runtime::{self, Build, Runtime, Source, Target};
use crate::sample::{RuntimeFrames, Sample};
use crate::settled::Settled;

/// After this many samples in an evaluation loop with never a frame read, the build's structures
/// are not as we expect.
const MANY_FAILURES: u32 = 20;

impl Build for PythonBuild {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        let [start, end] = self
            .jit_entry
            .map(|address| address.wrapping_add(target.bias));
        Box::new(Python {
            jit_entry: start..end,
            minor: self.minor,
            config: self.config_at(target.bias),
            memory: target.memory,
            codes: Codes::default(),
            settled: Settled::default(),
            failures: Failures::up_to(MANY_FAILURES),
        })
    }
}

struct Python {
    minor: u8,
    config: Config,
    jit_entry: Range<u64>,
    memory: Rc<dyn TargetMemory>,
    codes: Codes,
    settled: Settled<Item>,
    failures: Failures,
}

impl Runtime for Python {
    fn request(&mut self) -> Option<Request> {
        self.failures.note_request(perf::now);
        let mut request = Request::new(&self.config);
        request.needs_stack_pointers = self.config.style != PYTHON_FRAME_PER_LOOP;
        request.epoch = self.codes.epoch;
        Some(request)
    }

    fn read(&mut self, source: &Source<'_>, items: &mut Items) {
        let read = match *source {
            // Python's frames are on the heap, so a copy of the stack has none of them.
            Source::Walk(_) => return,
            Source::StoppedThread {
                memory,
                thread_pointer,
                stack_pointer,
            } => {
                let thread = Thread {
                    python: &self.config,
                    memory,
                    thread_pointer,
                    stack_pointer,
                };
                read_frames(&thread, &mut self.codes)
            }
            Source::RunningThread {
                tid,
                time,
                stack_pointer,
            } => self.settled.items(tid, time, || {
                let memory = BlockReader::new(&*self.memory);
                let mut thread = Thread {
                    python: &self.config,
                    memory: &memory,
                    thread_pointer: 0,
                    stack_pointer,
                };
                thread.thread_pointer = thread.find_thread_pointer().unwrap_or(0);
                read_frames(&thread, &mut self.codes)
            }),
        };
        for item in read {
            items.push(item);
        }
    }

    fn thread_name(&mut self, thread: &runtime::Thread) -> Option<String> {
        let reader = Thread {
            python: &self.config,
            memory: &BlockReader::new(&*self.memory),
            thread_pointer: 0,
            stack_pointer: 0,
        };
        thread_name(&reader, self.minor, thread.own_tid()?)
    }

    fn name(&mut self, sample: &Sample<'_>, frames: &mut RuntimeFrames, names: &mut Names) {
        let is_late = !sample.stack.has_kernel_walker;
        if is_late && self.memory.is_forbidden() {
            return names
                .note("Python's frames are missing; reading them needs root or CAP_SYS_PTRACE");
        }
        let native = NativeFrames::new(sample, &self.config);
        if is_late && native.loops.is_empty() {
            return;
        }
        let mut items = sample.items.as_slice::<Item>();
        if let Some((first, rest)) = items.split_first()
            && first.kind == PYTHON_GIL_HOLDER
        {
            frames.gil_holder = Some(first.value as u32);
            items = rest;
        }
        if items
            .first()
            .is_some_and(|item| item.kind == PYTHON_LEFT_OUT)
        {
            frames.is_unread = true;
            names.note(
                "Python's short calls are left out; only the kernel walker can read them in time",
            );
        }
        let before = frames.replacements.len();
        let is_placed = match native.place(items) {
            Some(placement) => self.apply(&placement, sample, frames, names).is_ok(),
            None => false,
        };
        if !is_placed {
            frames.replacements.truncate(before);
            frames.is_unread = true;
        }
        if frames.replacements.len() > before {
            self.failures.note_success();
            return;
        }
        // Without Python's frames, nothing tells which of the module's frames is the greenlet's
        // first.
        if let Some(&index) = native.greenlet_frames.first() {
            frames.cut_after(index, Cut::UnlinkedCallers);
        }
        if !is_late && !native.loops.is_empty() && self.failures.add(sample.stack.time) {
            names.note(&unreadable_build(&format!("Python 3.{}", self.minor)));
        }
    }

    fn take_message(&mut self, bytes: &[u8]) {
        if let Some((header, text)) = bytes.split_at_checked(size_of::<Text>()) {
            self.codes.add(&bytemuck::pod_read_unaligned(header), text);
        }
    }

    fn forget_names(&mut self) {
        self.codes.forget_names();
    }
}

impl Python {
    fn apply(
        &mut self,
        placement: &Placement,
        sample: &Sample<'_>,
        frames: &mut RuntimeFrames,
        names: &mut Names,
    ) -> Result<(), UnknownCode> {
        let mut last_loop = None;
        for &(native, mut item) in &placement.frames {
            // The JIT's code updates its frame only before it calls something.
            if last_loop.replace(native) != Some(native)
                && self.name_jit_code(sample, native, frames, names) == Some(0)
            {
                item.instruction = PYTHON_SOMEWHERE;
            }
            match self.codes.name(self.minor, &item, names)? {
                Some(name) if placement.loop_with_more == Some(native) => {
                    frames.add_caller(native, name);
                }
                Some(name) => frames.replace(native, name),
                None => {}
            }
        }
        if let Some((last, end)) = placement.end {
            frames.end_after(last, end);
        }
        Ok(())
    }

    /// Names the generated code that the loop with `index` has called, and gives its innermost frame.
    fn name_jit_code(
        &self,
        sample: &Sample<'_>,
        mut index: usize,
        frames: &mut RuntimeFrames,
        names: &mut Names,
    ) -> Option<usize> {
        let callee = sample.stack.frames[index.checked_sub(1)?];
        if self.jit_entry.contains(&callee.lookup_address().0) {
            index -= 1;
        }
        let is_generated =
            |frame: &&Frame| sample.code.kind_of(**frame) == Some(CodeKind::Generated);
        let callees = sample.stack.frames[..index].iter().rev();
        let count = callees
            .take_while(|frame| self.minor >= 13 && is_generated(frame))
            .count();
        for callee in index - count..index {
            let line = Line {
                function: "Python JIT".into(),
                ..Line::default()
            };
            frames.replace(
                callee,
                names.intern(Code::jit(Language::Unknown), vec![line]),
            );
        }
        (count > 0).then_some(index - count)
    }
}
