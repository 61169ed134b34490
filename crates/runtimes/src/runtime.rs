//! The seam for language runtimes. A runtime is one module with a [`Program`] and a [`Runtime`],
//! and a line in [`recognise`]. It may ask the kernel walker for clues, and then says which frames
//! stand in for native ones.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use unspool_elf::{Dynamic, Elf, FileOffset, Segment, SegmentKind};
use unspool_unwind::{Cut, End, Frame, HOST, Memory, Registers, RuntimeAddress};
use unspool_unwind_build::Unframed;

use crate::generated::{Dialect, Log};
use crate::names::{NameId, Names};
use crate::{greenlet, hotspot, python, v8};
use unspool_linux::bpf::RuntimeMessage;
use unspool_linux::bpf::layout::{
    CLUE_RETURN, CLUE_WORDS, Clue, RETURN_IN_REGISTER, RETURN_WORDS, Request, Words,
};
use unspool_linux::process_memory::ProcessMemory;

/// A runtime's library or executable.
pub(crate) trait Program: Send + Sync {
    /// Its runtime in a process where its link-time addresses are `bias` below the real ones.
    fn start(&self, pid: u32, bias: u64) -> Box<dyn Runtime>;
}

/// One runtime in one process.
pub(crate) trait Runtime {
    /// Fills in its part of what the kernel walker is to read. It is asked again with every sample.
    fn request(&mut self, request: &mut Request, log: Option<&Log>);

    /// Says what stands in for the sample's native frames.
    fn rewrite(&mut self, sample: &Evidence<'_>, overlay: &mut Overlay, names: &mut Names);

    /// Takes a text that the kernel walker has sent.
    fn take_message(&mut self, _: &RuntimeMessage<'_>) {}

    /// The clues that the kernel walker would leave for a thread that is waiting, but for
    /// [`Words`].
    fn read_stopped(
        &mut self,
        _memory: &ProcessMemory,
        _thread_pointer: u64,
        _stack_pointer: u64,
    ) -> Vec<Clue> {
        Vec::new()
    }

    /// Its own code, if it is the greenlet module.
    fn greenlet_code(&self) -> Option<Range<u64>> {
        None
    }

    /// Tells it where the process has the greenlet module.
    fn set_greenlet_code(&mut self, _code: Range<u64>) {}

    /// Forgets every [`NameId`].
    fn forget_names(&mut self) {}

    /// What it knows of an interrupted frame at `pc`, beyond what the instructions there show.
    fn unframed(&mut self, _pc: u64, _time: u64) -> Option<Unframed> {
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

/// Whether a process's generated code keeps frame pointers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FramePointers {
    /// It comes from a compiler that we do not know, so its instructions must tell.
    NotPromised,
    /// It does, but a stub that was written by hand may borrow the register.
    InAllButStubs,
    /// Where it does not, its instructions would not help either.
    OnlyChoice,
}

/// A file that holds a runtime.
pub struct RuntimeFile {
    pub(crate) program: Box<dyn Program>,
    /// Its first segment of code, by whose mapping a process gets the runtime.
    code: Segment,
}

/// The runtime that `file` holds, going by what it exports.
pub fn recognise(file: &Elf) -> Option<Arc<RuntimeFile>> {
    let tags = Dynamic::read(file).ok().filter(|_| file.is_64())?;
    let runtimes = [
        python::recognise,
        greenlet::recognise,
        hotspot::recognise,
        v8::recognise,
    ];
    let program = runtimes.iter().find_map(|each| each(file, &tags))?;
    Some(Arc::new(RuntimeFile {
        program,
        code: *file.segments(SegmentKind::Code).next()?,
    }))
}

/// Whether a file is worth [`recognise`] as soon as it is mapped. Any other waits for its first
/// sample.
pub fn is_likely(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    ["python", "_greenlet", "jvm", "node"].iter().any(|start| {
        name.strip_prefix(b"lib")
            .unwrap_or(name)
            .starts_with(start.as_bytes())
    })
}

impl RuntimeFile {
    /// The load bias, if a mapping at `addresses` that starts at `offset` in the file holds the
    /// start of its code.
    pub fn bias(&self, addresses: &Range<u64>, offset: FileOffset) -> Option<u64> {
        let into = self
            .code
            .offset
            .0
            .checked_sub(offset.0)
            .filter(|&into| into < addresses.end - addresses.start)?;
        Some((addresses.start + into).wrapping_sub(self.code.address.0))
    }
}

/// A finished walk, with what was read for the runtimes.
pub(crate) struct Evidence<'a> {
    pub(crate) time: u64,
    pub(crate) frames: &'a [Frame],
    pub(crate) end: End,
    /// Of each frame; 0 or absent where that is not known.
    pub(crate) stack_pointers: &'a [u64],
    pub(crate) clues: &'a [Clue],
    pub(crate) has_kernel_walker: bool,
}

impl Evidence<'_> {
    /// The clues of [`Words`], with the index of each one's frame.
    pub(crate) fn words(&self) -> impl Iterator<Item = (usize, &Clue)> {
        self.clues
            .iter()
            .filter(|clue| clue.kind == CLUE_WORDS)
            .map(|clue| (clue.frame.into(), clue))
    }
}

/// Changes to the frames of a walk.
#[derive(Default)]
pub(crate) struct Overlay {
    /// The index of a native frame, and one that takes its place. Several for one index are
    /// innermost first.
    pub(crate) stand_ins: Vec<(u16, RuntimeFrame)>,
    /// How many native frames are left, and how the stack ends there.
    pub(crate) end: Option<(usize, End)>,
    /// There were frames to read, but they did not fit the native stack.
    pub(crate) is_unread: bool,
}

/// A frame of a runtime.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RuntimeFrame {
    /// It has its name.
    Named(NameId),
    /// An interpreter runs the bytecode in the object at this address, of this length, which a perf
    /// map may name.
    Bytecode(u64, u32),
}

impl Overlay {
    pub(crate) fn name(&mut self, frame: usize, name: NameId) {
        self.stand_ins
            .push((frame as u16, RuntimeFrame::Named(name)));
    }

    pub(crate) fn cut_after(&mut self, frame: usize, cut: Cut) {
        self.end_after(frame, End::Cut(cut));
    }

    pub(crate) fn end_after(&mut self, frame: usize, end: End) {
        if self.end.is_none_or(|(kept, _)| frame + 1 < kept) {
            self.end = Some((frame + 1, end));
        }
    }
}

pub(crate) trait ReadWords {
    fn covers(&self, frame: Frame) -> bool;
    fn watches(&self, address: u64) -> bool;
    fn is_exposed(&self, frames: &[Frame], index: usize) -> bool;
    fn returns(&self, sp: u64, registers: Option<&Registers>, stack: &impl Memory) -> Vec<Clue>;
    fn read(
        &self,
        index: usize,
        above: u64,
        stack: &impl Memory,
        heap: impl FnOnce(u64) -> Option<u32>,
    ) -> Option<Clue>;
}

impl ReadWords for Words {
    fn covers(&self, frame: Frame) -> bool {
        frame.lookup_address().0.wrapping_sub(self.start) < self.bytes.into()
    }

    fn watches(&self, address: u64) -> bool {
        address.wrapping_sub(self.watched_start) < self.watched_bytes.into()
    }

    /// Whether the frame with `index` may have its caller's frame pointer: it is the leaf, or it is
    /// watched code that has called other code.
    fn is_exposed(&self, frames: &[Frame], index: usize) -> bool {
        let is_watched = |index: usize| self.watches(frames[index].lookup_address().0);
        index == 0 || (is_watched(index) && !is_watched(index - 1))
    }

    /// What may be the return address of a frame with the stack pointer `sp`. A leaf has
    /// `registers`.
    /// Twin of `read_returns` in `bpf/runtime.h`.
    fn returns(&self, sp: u64, registers: Option<&Registers>, stack: &impl Memory) -> Vec<Clue> {
        /// The register in which HotSpot passes on where an exception was thrown: x3 or rdx.
        const EXCEPTION_PC: usize = if cfg!(target_arch = "aarch64") { 3 } else { 1 };

        let mut words = Vec::new();
        for place in 0..RETURN_WORDS {
            if let Ok(word) = stack.read(RuntimeAddress(sp.wrapping_add(8 * u64::from(place)))) {
                words.push((place, word));
            }
        }
        if let Some(registers) = registers {
            words.push((RETURN_IN_REGISTER, registers.values[EXCEPTION_PC]));
        }
        let clue = |(frame, word)| Clue {
            kind: CLUE_RETURN,
            frame,
            small: sp as u32,
            value: word & (HOST.code_mask)(),
        };
        words
            .into_iter()
            .map(clue)
            .filter(|clue| self.watches(clue.value))
            .collect()
    }

    /// The clue for the frame with `index`, whose caller has the stack pointer `above`, from a copy
    /// of the stack.
    /// Twin of `read_frame` in `bpf/runtime.h`.
    fn read(
        &self,
        index: usize,
        above: u64,
        stack: &impl Memory,
        heap: impl FnOnce(u64) -> Option<u32>,
    ) -> Option<Clue> {
        let at = |base: u64, offset: i16| base.wrapping_add_signed(offset.into());
        let fp = above.wrapping_sub(16);
        let value = stack.read(RuntimeAddress(at(fp, self.value_at))).ok()?;
        let small = match self.small_follows_value {
            0 => stack.read(RuntimeAddress(at(fp, self.small_at))).ok()? as u32,
            _ => heap(at(value, self.small_at))?,
        };
        Some(Clue {
            kind: CLUE_WORDS,
            frame: index as u16,
            small,
            value,
        })
    }
}
