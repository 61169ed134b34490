//! An interpreter in one process, as a runtime.

use std::rc::Rc;

use unspool_linux::{perf, target};
use unspool_profile::Code;
use unspool_unwind::{End, Step};

use super::functions::Functions;
use super::interpreter::Interpreter;
use super::layout::{Item, SCRIPT_ANCHOR, SCRIPT_SOMEWHERE};
use super::placement::{Loops, Placement, place};
use super::reading::Reading;
use super::thread::StoppedThread;
use crate::failures::{Failures, unreadable_build};
use crate::memory::{BlockReader, TargetMemory};
use crate::names::Names;
use crate::native_code::{NativeCode, NotReady};
use crate::readings::Items;
use crate::request::Request;
use crate::runtime::{CurrentFrame, Runtime, Source};
use crate::sample::{RuntimeFrames, Sample};
use crate::settled::Settled;

/// After this many samples in the loop with never a frame read, the build's structures are not as we
/// expect.
const MANY_FAILURES: u32 = 50;

pub(crate) fn start(
    interpreter: impl Interpreter + 'static,
    memory: Rc<dyn TargetMemory>,
) -> Box<dyn Runtime> {
    Box::new(Script {
        interpreter,
        memory,
        functions: Functions::default(),
        settled: Settled::default(),
        failures: Failures::up_to(MANY_FAILURES),
    })
}

struct Script<I> {
    interpreter: I,
    memory: Rc<dyn TargetMemory>,
    functions: Functions,
    settled: Settled<Item>,
    failures: Failures,
}

impl<I: Interpreter> Runtime for Script<I> {
    fn request(&mut self) -> Option<Request> {
        self.failures.note_request(perf::now);
        let mut request = self.interpreter.request();
        request.needs_stack_pointers = true;
        request.epoch = self.functions.epoch;
        Some(request)
    }

    fn step_generated(
        &mut self,
        frame: &CurrentFrame<'_>,
        code: &dyn NativeCode,
    ) -> Result<Option<Step>, NotReady> {
        self.interpreter.step_jit(frame, code)
    }

    fn read(&mut self, source: &Source<'_>, items: &mut Items) {
        let mut read_thread = |memory: &dyn TargetMemory, thread_pointer| {
            let thread = StoppedThread {
                memory: &BlockReader::new(memory),
                thread_pointer,
            };
            Reading::of(&mut self.functions, |reading| {
                self.interpreter.read(&thread, reading)
            })
        };
        let read = match *source {
            // The frames are on the heap, so a copy of the stack has none of them.
            Source::Walk(_) => return,
            Source::StoppedThread {
                memory,
                thread_pointer,
                ..
            } => read_thread(memory, thread_pointer),
            Source::RunningThread { tid, time, .. } => self.settled.items(tid, time, || {
                let mut read = read_thread(&*self.memory, thread_pointer_of(tid, &*self.memory));
                read.retain(|item| item.kind != SCRIPT_ANCHOR);
                read
            }),
        };
        for item in read {
            items.push(item);
        }
    }

    fn name(&mut self, sample: &Sample<'_>, frames: &mut RuntimeFrames, names: &mut Names) {
        let loops = self.interpreter.loops(sample);
        if !loops.calls.is_empty() {
            self.name_loops(&loops, sample, frames, names);
        }
        if let Some(root) = loops.fiber_root {
            frames.end_after(root, End::Root);
        }
    }

    fn take_message(&mut self, bytes: &[u8]) {
        if let Some((key, parts)) = self.functions.take_part(bytes, &*self.memory) {
            let memory = BlockReader::new(&*self.memory);
            self.functions
                .add(key, self.interpreter.describe(&parts, &memory));
        }
    }

    fn forget_names(&mut self) {
        self.functions.forget_names();
    }
}

impl<I: Interpreter> Script<I> {
    fn name_loops(
        &mut self,
        loops: &Loops,
        sample: &Sample<'_>,
        frames: &mut RuntimeFrames,
        names: &mut Names,
    ) {
        let language = I::LANGUAGE.name();
        let is_late = !sample.stack.has_kernel_walker;
        if is_late && self.memory.is_forbidden() {
            return names.note(&format!(
                "{language}'s frames are missing; reading them needs root or CAP_SYS_PTRACE"
            ));
        }
        let items = sample.items.as_slice::<Item>();
        let placement = place(items, loops, sample.stack).filter(|_| !items.is_empty());
        let before = frames.replacements.len();
        if let Some(placement) = &placement
            && self.apply(placement, sample, frames, names).is_some()
        {
            if placement.lacks_innermost {
                frames.is_unread = true;
                names.note(&format!(
                    "{language}'s short calls are left out; only the kernel walker can read them in time"
                ));
            }
            frames.replacements[before..].sort_by_key(|each| each.index);
            self.failures.note_success();
            return;
        }
        frames.replacements.truncate(before);
        frames.is_unread = true;
        if self.failures.add(sample.stack.time) {
            names.note(&unreadable_build(language));
        }
    }

    /// `None` if a function has not arrived.
    fn apply(
        &mut self,
        placement: &Placement,
        sample: &Sample<'_>,
        frames: &mut RuntimeFrames,
        names: &mut Names,
    ) -> Option<()> {
        let code = Code::interpreted(I::LANGUAGE);
        // A JIT's code updates its frame only before it calls something.
        let mut has_stale_position = self.interpreter.jit_name(sample, 0).is_some();
        for index in 0..sample.stack.frames.len() {
            if let Some(name) = self.interpreter.jit_name(sample, index) {
                // Elsewhere it is like the loop, and the functions in C that it has called come after it.
                if index == 0 {
                    frames.replace(index, names.stub(name));
                } else {
                    frames.merge(index, names.stub(name));
                }
            }
        }
        for (number, (call, items)) in placement.loops.iter().enumerate() {
            let stays = number == 0 && placement.lacks_innermost;
            let mut outermost = None;
            for &(mut item) in items {
                if std::mem::take(&mut has_stale_position) {
                    item.position = SCRIPT_SOMEWHERE;
                }
                let name = self.functions.name(&item, code, names)?;
                if stays {
                    frames.add_caller(call.innermost, name);
                } else {
                    frames.replace(call.innermost, name);
                }
                outermost = Some(name);
            }
            if let Some(name) = outermost {
                for index in call.innermost + 1..=call.outermost {
                    frames.merge(index, name);
                }
            }
        }
        if let Some((last, end)) = placement.end {
            for item in &placement.resumers {
                frames.add_caller(last, self.functions.name(item, code, names)?);
            }
            frames.end_after(last, end);
        }
        Some(())
    }
}

/// The thread pointer of a thread that is running, or 0. glibc tells the kernel of a list in each
/// thread's control block, which on x86-64 is where that pointer points, and starts with it.
fn thread_pointer_of(tid: u32, memory: &dyn TargetMemory) -> u64 {
    const ROBUST_LIST_IN_BLOCK: u64 = 0x2e0;
    let list = target::robust_list(tid).unwrap_or(0);
    let block = list.wrapping_sub(ROBUST_LIST_IN_BLOCK);
    memory
        .pointer(block)
        .filter(|&own| own == block)
        .unwrap_or(0)
}
