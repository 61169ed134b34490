//! The runtimes that one process has loaded. This passes each question on to them.

use std::rc::Rc;
use std::sync::Arc;

use unspool_linux::bpf::layout::RuntimeRequest;
use unspool_linux::bpf::{Lessons, Publication, Publisher, RuntimeMessage};
use unspool_unwind::{Cut, Rule, Step};

use crate::code_log::Dialect;
use crate::file::{Contents, RuntimeFile};
use crate::memory::TargetMemory;
use crate::names::Names;
use crate::native_code::{NativeCode, NotReady};
use crate::readings::{Items, Readings};
use crate::request::Request;
use crate::runtime::{CurrentFrame, FramePointers, Runtime, Source, Target, Thread, WaitingStack};
use crate::sample::{Module, NativeStack, RuntimeFrames, Sample};

pub(crate) struct StartedRuntimes {
    pid: u32,
    memory: Rc<dyn TargetMemory>,
    runtimes: Vec<Started>,
    modules: Vec<Module>,
    /// The requests, as the kernel walker has them.
    publication: Option<Publication>,
    /// `None` until there is one. They are dropped after `publication`, which leads to them.
    lessons: Option<Lessons>,
    /// There were lessons, and the arena had no room for them.
    pub(crate) lacks_room: bool,
    /// How often the code that a runtime steps has changed.
    pub(crate) changes_of_code: u64,
    /// [`Names::epoch`] of the ids that the runtimes have kept.
    names_epoch: u64,
}

struct Started {
    file: Arc<RuntimeFile>,
    bias: u64,
    runtime: Box<dyn Runtime>,
    /// The last that it made.
    request: Option<Request>,
}

impl StartedRuntimes {
    pub(crate) fn new(pid: u32, memory: Rc<dyn TargetMemory>) -> Self {
        Self {
            pid,
            memory,
            runtimes: Vec::new(),
            modules: Vec::new(),
            publication: None,
            lessons: None,
            lacks_room: false,
            changes_of_code: 0,
            names_epoch: 0,
        }
    }

    /// The same runtimes, started anew in a child.
    pub(crate) fn fork(&self, pid: u32, memory: Rc<dyn TargetMemory>) -> Self {
        let mut child = Self::new(pid, memory);
        child.modules = self.modules.clone();
        for started in &self.runtimes {
            child.add(started.file.clone(), started.bias);
        }
        child
    }

    /// Takes a file that the process has mapped, perhaps not for the first time.
    pub(crate) fn add(&mut self, file: Arc<RuntimeFile>, bias: u64) {
        let build = match &file.contents {
            Contents::Runtime(build) => build,
            &Contents::Module(name) => {
                let linked = file.code.addresses();
                let code = linked.start.wrapping_add(bias)..linked.end.wrapping_add(bias);
                self.modules.retain(|module| module.name != name);
                self.modules.push(Module { name, code });
                return;
            }
        };
        let mut runtimes = self.runtimes.iter();
        if let Some(index) = runtimes.position(|known| Arc::ptr_eq(&known.file, &file)) {
            if self.runtimes[index].bias == bias {
                return;
            }
            // The library has been unloaded, and loaded again elsewhere.
            self.runtimes.remove(index);
            self.publication = None;
            self.changes_of_code += 1;
        }
        let runtime = build.start(Target {
            pid: self.pid,
            bias,
            memory: self.memory.clone(),
        });
        self.runtimes.push(Started {
            file,
            bias,
            runtime,
            request: None,
        });
    }

    /// Asks each runtime for its request, and withdraws the published ones if any has changed.
    pub(crate) fn update_requests(&mut self) {
        for started in &mut self.runtimes {
            let request = started.runtime.request();
            if request == started.request {
                continue;
            }
            let code_of = |request: &Option<Request>| match request {
                Some(request) => (request.code.clone(), request.code_epoch),
                None => (0..0, 0),
            };
            if code_of(&request) != code_of(&started.request) {
                self.changes_of_code += 1;
            }
            started.request = request;
            self.publication = None;
        }
    }

    pub(crate) fn has_frames(&self) -> bool {
        self.runtimes
            .iter()
            .any(|started| started.runtime.has_frames())
    }

    pub(crate) fn has_request(&self) -> bool {
        let mut runtimes = self.runtimes.iter();
        runtimes.any(|started| started.request.is_some())
    }

    /// Passes the runtimes' new lessons to the kernel walker, if there is one.
    pub(crate) fn teach(&mut self, publisher: Option<&Publisher>) {
        for started in &mut self.runtimes {
            let new = started.runtime.take_lessons();
            let Some(publisher) = publisher.filter(|_| !new.is_empty()) else {
                continue;
            };
            if self.lessons.is_none() {
                self.lessons = Lessons::new(publisher.arena());
                self.lacks_room = self.lessons.is_none();
                self.publication = None;
            }
            if let Some(lessons) = &mut self.lessons {
                for lesson in new {
                    lessons.teach(lesson.address, lesson.identity, &Rule::Step(lesson.rule));
                }
            }
        }
    }

    /// Publishes the requests, unless the kernel walker has them.
    pub(crate) fn publish(&mut self, publisher: &Publisher, next_generation: impl FnOnce() -> u64) {
        let is_published = self.publication.as_ref().is_some_and(|old| old.is_listed());
        if is_published || !self.has_request() {
            return;
        }
        self.publication = None;
        let mut requests: Vec<RuntimeRequest> = Vec::new();
        for started in &self.runtimes {
            if let Some(request) = &started.request {
                // Items say only which kind of runtime they are for. So of two builds of one kind,
                // the walker serves the one that was loaded last.
                requests.retain(|earlier| earlier.runtime != started.file.number);
                requests.push(request.encode(started.file.number));
            }
        }
        let lessons = self.lessons.as_ref();
        self.publication =
            publisher.publish_requests(self.pid, next_generation(), &requests, lessons);
    }

    pub(crate) fn take_message(&mut self, message: &RuntimeMessage<'_>) {
        for started in &mut self.runtimes {
            if started.file.number == message.runtime {
                started.runtime.take_message(message.bytes);
            }
        }
    }

    /// Twin of `step_in_runtime` in `bpf/request.h`.
    pub(crate) fn step(
        &mut self,
        current: &CurrentFrame<'_>,
        readings: &mut Readings,
    ) -> Option<Result<Step, Cut>> {
        let address = current.frame.lookup_address().0;
        for started in &mut self.runtimes {
            if let Some(request) = &started.request
                && request.code.contains(&address)
            {
                let mut items = Items::default();
                let rule = started.runtime.step(current, &mut items);
                readings.add(started.file.number, items.as_slice());
                return rule;
            }
        }
        None
    }

    pub(crate) fn step_generated(
        &mut self,
        current: &CurrentFrame<'_>,
        code: &dyn NativeCode,
    ) -> Result<Option<Step>, NotReady> {
        for started in &mut self.runtimes {
            if let Some(step) = started.runtime.step_generated(current, code)? {
                return Ok(Some(step));
            }
        }
        Ok(None)
    }

    pub(crate) fn read(&mut self, source: &Source<'_>, readings: &mut Readings) {
        for started in &mut self.runtimes {
            let mut items = Items::default();
            started.runtime.read(source, &mut items);
            readings.add(started.file.number, items.as_slice());
        }
    }

    pub(crate) fn read_ahead(&mut self, stack: &WaitingStack<'_>, code: &dyn NativeCode) {
        for started in &mut self.runtimes {
            started.runtime.read_ahead(stack, code);
        }
    }

    pub(crate) fn name(
        &mut self,
        stack: &NativeStack,
        restored_callers: usize,
        code: &dyn NativeCode,
        names: &mut Names,
    ) -> RuntimeFrames {
        if self.names_epoch != names.epoch {
            self.names_epoch = names.epoch;
            for started in &mut self.runtimes {
                started.runtime.forget_names();
            }
        }
        let mut frames = RuntimeFrames::default();
        for started in &mut self.runtimes {
            let sample = Sample {
                stack,
                items: stack.readings.items_of(started.file.number),
                restored_callers,
                code,
                modules: &self.modules,
            };
            started.runtime.name(&sample, &mut frames, names);
        }
        if self.runtimes.len() > 1 {
            frames.replacements.sort_by_key(|each| each.index);
        }
        frames
    }

    pub(crate) fn thread_name(&mut self, thread: &Thread) -> Option<String> {
        let mut runtimes = self.runtimes.iter_mut();
        runtimes.find_map(|started| started.runtime.thread_name(thread))
    }

    pub(crate) fn frame_pointers(&self) -> FramePointers {
        let mut promise = FramePointers::NotPromised;
        for started in &self.runtimes {
            promise = promise.max(started.runtime.frame_pointers());
        }
        promise
    }

    pub(crate) fn dialect(&self) -> Option<&'static Dialect> {
        let mut runtimes = self.runtimes.iter();
        runtimes.find_map(|started| started.runtime.dialect())
    }
}
