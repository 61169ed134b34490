//! What a language runtime implements, and what its methods are given.
//!
//! [`Runtime::step`] and [`Runtime::read`] each have a twin in the runtime's folder under
//! `bpf/runtimes/`, which does the same in the kernel. `bpf/runtime.h` describes those.

use std::ops::Range;
use std::rc::Rc;

use unspool_linux::procfs;
use unspool_unwind::{Abi, Architecture, Cut, Frame, Memory, Register, RuntimeAddress, Step};
use unspool_unwind_build::GrowingWalk;

use crate::code_log::Dialect;
use crate::memory::TargetMemory;
use crate::names::Names;
use crate::native_code::{NativeCode, NotReady};
use crate::readings::Items;
use crate::request::{Lesson, Request};
use crate::sample::{RuntimeFrames, Sample};

/// What a runtime's executable or library says of it. All processes that map the file share this.
pub trait Build: Send + Sync {
    /// The runtime in a process that has mapped the file.
    fn start(&self, target: Target) -> Box<dyn Runtime>;
}

/// The process that a runtime runs in.
pub struct Target {
    /// Its id.
    pub pid: u32,
    /// What to add to a link-time address of the runtime's file.
    pub bias: u64,
    /// Its memory.
    pub memory: Rc<dyn TargetMemory>,
}

/// One language runtime in one process.
///
/// Every method runs on the thread that drains the rings. It may read the process's memory, but
/// must not open or read a file.
pub trait Runtime {
    /// What its half in the kernel is to know. Without a request, that half is not called. This is
    /// asked with every sample.
    fn request(&mut self) -> Option<Request> {
        None
    }

    /// Whether it has frames of its own, and does not only give labels.
    fn has_frames(&self) -> bool {
        true
    }

    /// The rule for a frame that no table describes, and that is in [`Request::code`]. With `None`,
    /// the frame is stepped like any other generated code. It may add items for the frame.
    fn step(&mut self, _frame: &CurrentFrame<'_>, _items: &mut Items) -> Option<Result<Step, Cut>> {
        None
    }

    /// The same for any other frame in generated code, if its JIT has made that. This has no twin: once
    /// it has given a rule, the kernel walker hands the process's generated code off.
    fn step_generated(
        &mut self,
        _frame: &CurrentFrame<'_>,
        _code: &dyn NativeCode,
    ) -> Result<Option<Step>, NotReady> {
        Ok(None)
    }

    /// The rules that it has worked out since the last call, and that its half in the kernel needs.
    fn take_lessons(&mut self) -> Vec<Lesson> {
        Vec::new()
    }

    /// Reads what it will need for a walk that must wait. By the time that the walk goes on, the
    /// process may have changed or exited.
    fn read_ahead(&mut self, _stack: &WaitingStack<'_>, _code: &dyn NativeCode) {}

    /// Adds the items that its half in the kernel would have read, where that had no chance to.
    fn read(&mut self, _source: &Source<'_>, _items: &mut Items) {}

    /// Says which of its frames take the place of the sample's native ones.
    fn name(&mut self, sample: &Sample<'_>, frames: &mut RuntimeFrames, names: &mut Names);

    /// Takes a message that its half in the kernel has sent.
    fn take_message(&mut self, _bytes: &[u8]) {}

    /// Forgets every [`NameId`](crate::NameId) that it has kept, since a new part of the recording
    /// has begun.
    fn forget_names(&mut self) {}

    /// The name that it has for a thread.
    fn thread_name(&mut self, _thread: &Thread) -> Option<String> {
        None
    }

    /// What it knows of frame pointers in the process's generated code.
    fn frame_pointers(&self) -> FramePointers {
        FramePointers::NotPromised
    }

    /// How it writes a perf map or a jitdump.
    fn dialect(&self) -> Option<&'static Dialect> {
        None
    }
}

/// Whether a process's generated code keeps frame pointers. Of several runtimes' answers, the one
/// that is listed last holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FramePointers {
    /// It comes from a compiler that we do not know, so its instructions must tell. Until they have,
    /// the kernel walker hands such frames off, so a runtime that steps gives another answer.
    NotPromised,
    /// Where the runtime gives no rule, nothing but the frame pointer can help.
    OnlyChoice,
}

/// The last frame of a walk, which is to be stepped.
pub struct CurrentFrame<'a> {
    /// Where it is.
    pub frame: Frame,
    /// How many frames come before it.
    pub index: usize,
    /// When the sample was taken.
    pub time: u64,
    /// That of the thread.
    pub abi: &'static Abi,
    /// By DWARF number.
    pub registers: &'a [u64],
    /// A bit for each of `registers` that holds in this frame.
    pub known: u32,
    /// The thread's stack at the moment of the sample.
    pub stack: &'a dyn Memory,
}

impl<'a> CurrentFrame<'a> {
    pub(crate) fn last_of<A: Architecture>(
        walk: &'a GrowingWalk<A>,
        stack: &'a dyn Memory,
        time: u64,
    ) -> Option<Self> {
        Some(Self {
            frame: *walk.frames.last()?,
            index: walk.frames.len() - 1,
            time,
            abi: A::ABI,
            registers: walk.registers.values.as_ref(),
            known: walk.registers.known,
            stack,
        })
    }

    /// The frame that the word of the stack at `address` returns to, if that is a return address.
    pub fn caller_at(&self, address: u64) -> Option<Frame> {
        let word = self.stack.read(RuntimeAddress(address)).ok()?;
        let pc = word & (self.abi.code_mask)();
        Some(Frame::returning_to(RuntimeAddress(pc)))
    }

    /// The value that a register has in this frame.
    pub fn register(&self, Register(number): Register) -> Result<u64, Cut> {
        let value = self.registers.get(usize::from(number));
        let is_known = self.known.checked_shr(number.into()).unwrap_or(0) & 1 != 0;
        value.copied().filter(|_| is_known).ok_or(Cut::LostRegister)
    }
}

/// A thread of the process.
pub struct Thread {
    /// Its id, as we see it.
    pub tid: u32,
}

impl Thread {
    /// The id that it has in its own pid namespace.
    pub fn own_tid(&self) -> Option<u32> {
        procfs::status_numbers(self.tid, "NSpid").pop()
    }
}

/// The part of a stack that a waiting walk has yet to go through.
pub struct WaitingStack<'a> {
    /// When the sample was taken.
    pub time: u64,
    /// The frame at which the walk waits.
    pub frame: Frame,
    /// Where that starts.
    pub stack_pointer: u64,
    /// Its frame pointer, or 0 if that points nowhere near.
    pub frame_pointer: u64,
    /// The thread's stack at the moment of the sample.
    pub stack: &'a dyn Memory,
}

impl WaitingStack<'_> {
    /// No more than this is searched, since it is done for each sample that waits.
    const MAX_BYTES: u64 = 128 << 10;

    /// The word at `address`.
    pub fn word(&self, address: u64) -> Option<u64> {
        self.stack.read(RuntimeAddress(address)).ok()
    }

    /// The address and the value of each word. Many are left over from earlier calls.
    pub fn words(&self) -> impl Iterator<Item = (u64, u64)> {
        let start = self.stack_pointer & !7;
        let addresses = (start..start.saturating_add(Self::MAX_BYTES)).step_by(8);
        addresses.filter_map(|address| Some((address, self.word(address)?)))
    }
}

/// What a runtime is to read from.
pub enum Source<'a> {
    /// The frames that the user walker has stepped. The kernel walker has read all that does not
    /// lie in those frames.
    Walk(WalkedFrames<'a>),
    /// A thread that is waiting, and that the kernel walker has not seen. Its walk follows.
    StoppedThread {
        /// The memory of its process.
        memory: &'a dyn TargetMemory,
        /// The register that points to its thread-local storage.
        thread_pointer: u64,
        /// That of its innermost frame.
        stack_pointer: u64,
    },
    /// A thread that was sampled with no kernel walker, and has run on since. Its walk follows.
    RunningThread {
        /// Its id.
        tid: u32,
        /// When the sample was taken.
        time: u64,
        /// That of its innermost frame then.
        stack_pointer: u64,
    },
}

/// A walk that the user walker has finished.
pub struct WalkedFrames<'a> {
    /// Leaf first.
    pub frames: &'a [Frame],
    /// Of each frame; 0 where that is not known.
    pub stack_pointers: &'a [u64],
    /// The index of the first frame that the kernel walker has not stepped, and so has not read.
    pub first: usize,
    /// By DWARF number, as the walk has left them. One that no step has restored is the leaf's.
    pub registers: &'a [u64],
    /// The thread's stack at the moment of the sample.
    pub stack: &'a dyn Memory,
    /// When that was.
    pub time: u64,
    /// The code that the frames are in.
    pub code: &'a dyn NativeCode,
}

impl WalkedFrames<'_> {
    /// The indices of the frames to read: those from `first` on whose callers were found.
    pub fn unread(&self) -> Range<usize> {
        let count = self.frames.len().min(self.stack_pointers.len());
        self.first..count.saturating_sub(1)
    }

    /// The address that tells which code the frame with `index` is in.
    pub fn address(&self, index: usize) -> u64 {
        self.frames[index].lookup_address().0
    }

    /// The word of the stack at `address`.
    pub fn word(&self, address: u64) -> Option<u64> {
        self.stack.read(RuntimeAddress(address)).ok()
    }
}
