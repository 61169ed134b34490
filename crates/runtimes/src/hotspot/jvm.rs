//! HotSpot in one process, from the moment that its library is mapped.

use unspool_linux::{perf, procfs};
use unspool_unwind_build::Unframed;

use super::cache::Cache;
use super::frames::read_frames;
use super::layout::Config;
use super::naming::name_frames;
use super::structs::{Exports, Structs};
use super::vm::{Layout, Vm, not_understood};
use crate::code_log::CodeLog;
use crate::names::Names;
use crate::readings::Items;
use crate::request::Request;
use crate::runtime::{Build, FramePointers, Runtime, Source, Target};
use crate::sample::{RuntimeFrames, Sample};

/// How long a JVM whose tables could not be read is left alone, as a multiple of the time that the
/// attempt took.
const PAUSE_PER_ATTEMPT: u64 = 20;

impl Build for Exports {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        Box::new(Jvm {
            exports: *self,
            target,
            layout: None,
            vm: None,
            next_attempt: 0,
            refusal: None,
            advice: None,
            cache: Cache::default(),
        })
    }
}

struct Jvm {
    exports: Exports,
    target: Target,
    /// `None` until it has filled in its tables, and again once `vm` has taken them.
    layout: Option<Layout>,
    /// `None` until it has made its interpreter.
    vm: Option<Vm>,
    /// When its tables may next be read.
    next_attempt: u64,
    /// Why it cannot be read.
    refusal: Option<String>,
    /// What to tell the user if it keeps no frame pointers.
    advice: Option<String>,
    cache: Cache,
}

impl Runtime for Jvm {
    fn request(&mut self, log: Option<&CodeLog>) -> Option<Request> {
        // There is nothing to read until the process has generated code.
        log?;
        if self.vm.is_none() {
            self.connect();
        }
        let vm = self.vm.as_ref()?;
        let mut request = Request::new(&Config {
            code_start: vm.code.start,
            code_bytes: vm.code.end.saturating_sub(vm.code.start),
            interpreter_start: vm.interpreter.start,
            interpreter_bytes: vm.interpreter.end - vm.interpreter.start,
        });
        request.needs_stack_pointers = true;
        Some(request)
    }

    fn read(&mut self, source: &Source<'_>, items: &mut Items) {
        if let Some(vm) = &self.vm
            && let Source::Walk(walk) = source
        {
            read_frames(vm, walk, items);
        }
    }

    fn name(&mut self, sample: &Sample<'_>, frames: &mut RuntimeFrames, names: &mut Names) {
        let Some(vm) = &self.vm else {
            if let Some(refusal) = &self.refusal {
                names.note(refusal);
            }
            return;
        };
        if !vm.keeps_frame_pointers {
            let pid = self.target.pid;
            names.note(self.advice.get_or_insert_with(|| advice_for(pid)));
        }
        self.cache.empty_if_full();
        name_frames(vm, &mut self.cache, sample, frames, names);
    }

    fn forget_names(&mut self) {
        self.cache.forget_names();
    }

    fn unframed(&mut self, pc: u64, time: u64) -> Option<Unframed> {
        let blob = self.cache.blob(self.vm.as_ref()?, pc, time)?;
        match blob.stub_name()? {
            "vtable chunks" | "InlineCacheBuffer" => Some(Unframed::AT_ENTRY),
            // They move the arguments, and the return address with them.
            name if name.ends_with("adapters") => Some(Unframed::LOST),
            _ => None,
        }
    }

    fn frame_pointers(&self) -> FramePointers {
        match &self.vm {
            Some(vm) if vm.keeps_frame_pointers => FramePointers::InAllButStubs,
            _ => FramePointers::OnlyChoice,
        }
    }
}

impl Jvm {
    /// Sets `vm`, if the JVM has come far enough.
    fn connect(&mut self) {
        if self.layout.is_none() {
            let started = perf::now();
            if started < self.next_attempt {
                return;
            }
            self.layout = self.read_layout();
            let pause = PAUSE_PER_ATTEMPT * (perf::now() - started);
            self.next_attempt = self.next_attempt.max(started + pause);
        }
        if let Some(layout) = &self.layout {
            self.vm = Vm::read(layout);
        }
        if self.vm.is_some() {
            self.layout = None;
        }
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
                self.refusal = Some(not_understood(&layout.release()));
                self.next_attempt = u64::MAX;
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

fn advice_for(pid: u32) -> String {
    let program = procfs::thread_name(pid).unwrap_or_else(|| "java".into());
    format!(
        "the Java stacks of {program} are cut at compiled methods; give it -XX:+PreserveFramePointer"
    )
}
