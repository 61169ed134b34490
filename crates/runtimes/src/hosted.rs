//! What one process runs besides its files' code: language runtimes, and generated code. A process
//! with neither has no such thing.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_unwind::{Frame, Rule};
use unspool_unwind_build::{Deduction, Unframed, Walk};

use crate::generated::{Deductions, Dialect, Follower, Following, Log};
use crate::names::Names;
use crate::runtime::Evidence;
use crate::runtime::FramePointers;
use crate::runtime::Overlay;
use crate::runtime::ReadWords;
use crate::runtime::Runtime;
use crate::runtime::RuntimeFile;
use unspool_linux::bpf::layout::{CLUE_RETURN, CLUE_WORDS, Clue, LEAF_CODE_BYTES, Request};
use unspool_linux::bpf::{Publication, Publisher, RuntimeMessage};
use unspool_linux::process_memory::ProcessMemory;
use unspool_linux::stack_copy::StackCopy;

const MAX_EXAMINED: usize = 1 << 14;

/// What a mapping has shown of a process.
pub enum Discovery {
    /// With its load bias.
    Runtime(Arc<RuntimeFile>, u64),
    /// Code that no file backs.
    GeneratedCode,
    /// Its jitdump.
    Jitdump(File),
}

/// What the runtimes of a process need of the kernel walker.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct WalkerNeeds {
    /// It is to read something for them with each sample.
    pub has_request: bool,
    /// How it is to leave their code.
    pub in_generated_code: InGeneratedCode,
}

/// How the kernel walker leaves a frame in code that no file backs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum InGeneratedCode {
    /// By its frame pointer.
    #[default]
    FramePointer,
    /// The same, but it hands off where the frame pointer leads to no caller.
    FramePointerOrHandOff,
    /// The same, and it wakes us for each new address, so that we can check the code there.
    WatchedFramePointer,
    /// It always hands off.
    HandOff,
}

pub(crate) struct Hosted {
    pid: u32,
    runtimes: Vec<(Arc<RuntimeFile>, u64, Box<dyn Runtime>)>,
    /// Its generation is a runtime's to change, which makes the kernel walker send all texts again.
    request: Request,
    publication: Option<Publication>,
    log: Option<Following>,
    /// The log of the process that it was forked from, and when that was.
    inherited: Option<(Log, u64)>,
    memory: OnceCell<io::Result<ProcessMemory>>,
    examined: RefCell<FxHashMap<u64, Option<Unframed>>>,
    pub(crate) deductions: Deductions,
    /// Of the names that its runtimes have cached.
    epoch: u64,
}

impl Hosted {
    pub(crate) fn new(pid: u32) -> Self {
        let (runtimes, request, publication, log, inherited, memory, examined) = Default::default();
        Self {
            pid,
            runtimes,
            request,
            publication,
            log,
            inherited,
            memory,
            examined,
            deductions: Deductions::default(),
            epoch: 0,
        }
    }

    pub(crate) fn fork(&self, pid: u32, time: u64) -> Self {
        let restart = |(file, bias, _): &(Arc<RuntimeFile>, u64, _)| {
            (file.clone(), *bias, file.program.start(pid, *bias))
        };
        let mut child = Self {
            runtimes: self.runtimes.iter().map(restart).collect(),
            inherited: self
                .log()
                .map(|log| (log.clone(), time))
                .or(self.inherited.clone()),
            deductions: self.deductions.fork(),
            ..Self::new(pid)
        };
        child.share_greenlet_code();
        child
    }

    fn share_greenlet_code(&mut self) {
        if let Some(code) = self
            .runtimes
            .iter()
            .find_map(|(.., runtime)| runtime.greenlet_code())
        {
            for (.., runtime) in &mut self.runtimes {
                runtime.set_greenlet_code(code.clone());
            }
        }
    }

    pub(crate) fn add(&mut self, sign: Discovery, follower: &mut Follower) {
        match sign {
            Discovery::Runtime(file, bias) => {
                if !self
                    .runtimes
                    .iter()
                    .any(|known| Arc::ptr_eq(&known.0, &file) && known.1 == bias)
                {
                    self.runtimes.retain(|known| !Arc::ptr_eq(&known.0, &file));
                    let runtime = file.program.start(self.pid, bias);
                    self.runtimes.push((file, bias, runtime));
                    self.share_greenlet_code();
                }
            }
            Discovery::GeneratedCode => _ = self.follow(follower),
            Discovery::Jitdump(file) => {
                self.follow(follower).add_jitdump(file);
                // Only the user walker knows its unwind records.
                self.deductions.note_frame_pointer_is_not_enough();
            }
        }
    }

    /// The log of its generated code, which is followed from now on.
    pub(crate) fn follow(&mut self, follower: &mut Follower) -> &Log {
        self.log
            .get_or_insert_with(|| follower.follow(self.pid, self.inherited.take()))
            .log()
    }

    pub(crate) fn log(&self) -> Option<&Log> {
        self.log.as_ref().map(Following::log)
    }

    pub(crate) fn dialect(&self) -> Option<&'static Dialect> {
        self.runtimes
            .iter()
            .find_map(|(.., runtime)| runtime.dialect())
    }

    /// Brings the kernel walker's request up to date.
    pub(crate) fn refresh(
        &mut self,
        publisher: Option<&Publisher>,
        next_generation: impl FnOnce() -> u64,
    ) {
        let (mut request, log) = (Request::default(), self.log.as_ref().map(Following::log));
        self.runtimes
            .iter_mut()
            .for_each(|(.., runtime)| runtime.request(&mut request, log));
        if request != self.request
            || self
                .publication
                .as_ref()
                .is_some_and(|old| !old.is_listed())
        {
            (self.request, self.publication) = (request, None);
        }
        if let (true, None, Some(publisher)) = (self.has_request(), &self.publication, publisher) {
            self.publication = publisher.publish_request(
                self.pid,
                next_generation(),
                &bytemuck::bytes_of(&request)[8..],
            );
        }
    }

    pub(crate) fn has_request(&self) -> bool {
        self.request.python.style != 0 || self.request.words.bytes != 0
    }

    pub(crate) fn frame_pointers(&self) -> FramePointers {
        let promises = self
            .runtimes
            .iter()
            .map(|(.., runtime)| runtime.frame_pointers());
        promises.max().unwrap_or(FramePointers::NotPromised)
    }

    /// What the kernel walker is to do at generated code.
    pub(crate) fn in_generated_code(&self) -> InGeneratedCode {
        match self.frame_pointers() {
            FramePointers::NotPromised if !self.deductions.trusts_frame_pointers() => {
                InGeneratedCode::HandOff
            }
            FramePointers::NotPromised => InGeneratedCode::WatchedFramePointer,
            FramePointers::InAllButStubs => InGeneratedCode::FramePointerOrHandOff,
            FramePointers::OnlyChoice => InGeneratedCode::FramePointer,
        }
    }

    /// What its instructions show of a frame in generated code.
    pub(crate) fn deduce(&mut self, frame: Frame, time: u64) -> Deduction {
        let memory = self.memory.get_or_init(|| ProcessMemory::open(self.pid));
        self.deductions.of(frame, time, memory.as_ref().ok())
    }

    pub(crate) fn take_message(&mut self, text: &RuntimeMessage<'_>) {
        self.runtimes
            .iter_mut()
            .for_each(|(.., runtime)| runtime.take_message(text));
    }

    pub(crate) fn read_stopped(
        &mut self,
        memory: &ProcessMemory,
        thread_pointer: u64,
        stack_pointer: u64,
    ) -> Vec<Clue> {
        let mut clues = Vec::new();
        for (.., runtime) in &mut self.runtimes {
            clues.extend(runtime.read_stopped(memory, thread_pointer, stack_pointer));
        }
        clues
    }

    /// The rule that a jitdump gives for generated code at `address`.
    pub(crate) fn rule_at(&self, address: u64, time: u64) -> Rule {
        let inherited = self.inherited.as_ref().map(|(log, forked)| (log, *forked));
        let log = self.log().map(|log| (log, time)).or(inherited);
        let log = log.filter(|_| self.frame_pointers() == FramePointers::NotPromised);
        log.and_then(|(log, time)| log.rule_at(address, time))
            .unwrap_or(Rule::Missing)
    }

    fn memory(&self) -> Option<&ProcessMemory> {
        self.memory
            .get_or_init(|| ProcessMemory::open(self.pid))
            .as_ref()
            .ok()
    }

    /// What the code shows of a frame that was interrupted at `pc`. Once the process is gone, it is
    /// what was last seen.
    pub(crate) fn examine(&self, pc: u64) -> Option<Unframed> {
        let memory = match self.memory.get_or_init(|| ProcessMemory::open(self.pid)) {
            Ok(memory) => Some(memory),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return None,
            Err(_) => None,
        };
        let mut examined = self.examined.borrow_mut();
        if examined.len() == MAX_EXAMINED {
            examined.clear();
        }
        examined.extend(
            memory.and_then(|memory| Some((pc, Unframed::of(&memory.up_to(pc, LEAF_CODE_BYTES)?)))),
        );
        examined.get(&pc).copied().unwrap_or(Some(Unframed::LOST))
    }

    pub(crate) fn unframed(&mut self, pc: u64, time: u64) -> Option<Unframed> {
        self.runtimes
            .iter_mut()
            .find_map(|(.., runtime)| runtime.unframed(pc, time))
    }

    /// Adds the clues that the kernel walker would have left for the frames from `first` on.
    pub(crate) fn add_clues(
        &self,
        clues: &mut Vec<Clue>,
        walk: &Walk,
        first: usize,
        stack: &StackCopy,
    ) {
        let words = &self.request.words;
        if words.bytes == 0 {
            return;
        }
        let mut own = Vec::new();
        for (index, (&frame, pointers)) in walk
            .frames
            .iter()
            .zip(walk.stack_pointers.windows(2))
            .enumerate()
            .skip(first)
        {
            let is_exposed = words.is_exposed(&walk.frames, index);
            if is_exposed && words.watches(frame.lookup_address().0) {
                own.extend(words.returns(
                    pointers[0],
                    (index == 0).then_some(&walk.registers),
                    stack,
                ));
            }
            if is_exposed || words.covers(frame) {
                own.extend(words.read(index, pointers[1], stack, |at| self.memory()?.get(at)));
            }
        }
        let end = clues
            .iter()
            .take_while(|clue| matches!(clue.kind, CLUE_WORDS | CLUE_RETURN))
            .count();
        clues.splice(end..end, own);
    }

    pub(crate) fn rewrite(
        &mut self,
        sample: &Evidence<'_>,
        overlay: &mut Overlay,
        names: &mut Names,
    ) {
        if std::mem::replace(&mut self.epoch, names.epoch) != names.epoch {
            self.runtimes
                .iter_mut()
                .for_each(|(.., runtime)| runtime.forget_names());
        }
        self.runtimes
            .iter_mut()
            .for_each(|(.., runtime)| runtime.rewrite(sample, overlay, names));
        if self.runtimes.len() > 1 {
            overlay.stand_ins.sort_by_key(|&(frame, _)| frame);
        }
    }
}
