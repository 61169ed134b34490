//! HotSpot in one process, from the moment that its library is mapped.

use unspool_linux::perf;
use unspool_unwind::{Cut, Step};

use super::naming::name_frames;
use super::running::Running;
use super::structs::{Exports, Layout, Structs};
use super::vm::{Vm, not_understood};
use crate::names::Names;
use crate::native_code::NativeCode;
use crate::readings::Items;
use crate::request::{Lesson, Request};
use crate::runtime::{Build, CurrentFrame, FramePointers, Runtime, Target, Thread, WaitingStack};
use crate::sample::{RuntimeFrames, Sample};

/// How long a JVM that could not be read yet is left alone, as a multiple of the time that the
/// attempt took.
const PAUSE_PER_ATTEMPT: u64 = 4;

impl Build for Exports {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        Box::new(Jvm {
            exports: *self,
            target,
            layout: None,
            running: None,
            next_attempt: 0,
            refusal: None,
        })
    }
}

struct Jvm {
    exports: Exports,
    target: Target,
    /// `None` until it has filled in its tables, and again once `running` has taken them.
    layout: Option<Layout>,
    /// `None` until it has made its interpreter.
    running: Option<Running>,
    /// When its tables may next be read.
    next_attempt: u64,
    /// Why it cannot be read.
    refusal: Option<String>,
}

impl Runtime for Jvm {
    fn request(&mut self) -> Option<Request> {
        if self.running.is_none() {
            self.connect();
        }
        Some(self.running.as_ref()?.request())
    }

    fn take_lessons(&mut self) -> Vec<Lesson> {
        let lessons = self.running.as_mut().map(|jvm| &mut jvm.lessons);
        lessons.map(std::mem::take).unwrap_or_default()
    }

    fn step(&mut self, frame: &CurrentFrame<'_>, items: &mut Items) -> Option<Result<Step, Cut>> {
        Some(self.running.as_mut()?.step(frame, items))
    }

    fn read_ahead(&mut self, stack: &WaitingStack<'_>, _: &dyn NativeCode) {
        if let Some(jvm) = &mut self.running {
            jvm.read_ahead(stack);
        }
    }

    fn name(&mut self, sample: &Sample<'_>, frames: &mut RuntimeFrames, names: &mut Names) {
        if let Some(jvm) = &mut self.running {
            name_frames(jvm, sample, frames, names);
            jvm.cache.empty_if_full();
        } else if let Some(refusal) = &self.refusal {
            names.note(refusal);
        }
    }

    fn thread_name(&mut self, thread: &Thread) -> Option<String> {
        let jvm = self.running.as_mut()?;
        jvm.threads.name(&jvm.vm, thread.own_tid()?)
    }

    fn forget_names(&mut self) {
        if let Some(jvm) = &mut self.running {
            jvm.cache.forget_names();
        }
    }

    fn frame_pointers(&self) -> FramePointers {
        match self.running {
            Some(_) => FramePointers::OnlyChoice,
            None => FramePointers::NotPromised,
        }
    }
}

impl Jvm {
    /// Sets `running`, if the JVM has come far enough.
    fn connect(&mut self) {
        if perf::now() < self.next_attempt {
            return;
        }
        if self.layout.is_none() {
            let started = perf::now();
            self.layout = self.read_layout();
            if self.layout.is_none() {
                return self.pause(started);
            }
        }
        let started = perf::now();
        let Some(vm) = self.layout.as_ref().and_then(Vm::read) else {
            return self.pause(started);
        };
        let layout = vm.layout.clone();
        self.layout = None;
        self.running = Running::new(vm);
        if self.running.is_none() {
            self.refuse(&layout);
        }
    }

    /// Puts the next attempt off, after one that began at `started` has failed.
    fn pause(&mut self, started: u64) {
        let pause = PAUSE_PER_ATTEMPT * (perf::now() - started);
        self.next_attempt = self.next_attempt.max(started + pause);
    }

    fn refuse(&mut self, layout: &Layout) {
        self.refusal = Some(match layout.major() {
            Some(major) => not_understood(&format!("Java {major}")),
            None => not_understood("this JVM"),
        });
        self.next_attempt = u64::MAX;
    }

    fn read_layout(&mut self) -> Option<Layout> {
        if self.target.memory.is_forbidden() {
            let refusal =
                "Java's methods have no names; reading a JVM needs root or CAP_SYS_PTRACE";
            self.refusal = Some(refusal.into());
            return None;
        }
        let mut layout = self.read_tables()?;
        // The tables may have been read while they were being filled in.
        if !layout.structs.are_understood() && layout.has_started() {
            layout = self.read_tables()?;
            if !layout.structs.are_understood() {
                self.refuse(&layout);
            }
        }
        layout.structs.are_understood().then_some(layout)
    }

    fn read_tables(&self) -> Option<Layout> {
        let memory = self.target.memory.clone();
        let structs = Structs::read(&*memory, &self.exports, self.target.bias)?.into();
        Some(Layout { memory, structs })
    }
}
