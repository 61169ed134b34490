//! A finished walk, and the frames that runtimes put into it.

use std::ops::Range;

use unspool_profile::{Labels, is_reserved_label};
use unspool_unwind::{Cut, End, Frame};

use crate::names::NameId;
use crate::native_code::NativeCode;
use crate::readings::{Items, Readings};

/// The frames that the walkers found, with what was read beside them.
pub struct NativeStack {
    /// When the sample was taken.
    pub time: u64,
    /// Leaf first.
    pub frames: Vec<Frame>,
    /// How the walk ended.
    pub end: End,
    /// Of each frame; 0 or absent where that is not known.
    pub stack_pointers: Vec<u64>,
    /// What was read for the runtimes.
    pub readings: Readings,
    /// Whether the recording has a kernel walker at all.
    pub has_kernel_walker: bool,
    /// From how many of the frames it was the kernel walker that found the caller.
    pub stepped_in_kernel: usize,
}

/// A finished walk, as one runtime is given it to name.
pub struct Sample<'a> {
    /// The walk.
    pub stack: &'a NativeStack,
    /// What this runtime has read.
    pub items: &'a Items,
    /// The code that the frames are in.
    pub code: &'a dyn NativeCode,
    /// How many callers of the leaf were skipped by its frame pointer, and have been put back.
    pub(crate) restored_callers: usize,
    pub(crate) modules: &'a [Module],
}

/// A library that has no frames of its own to name, but that a runtime must recognise in a stack.
#[derive(Clone)]
pub(crate) struct Module {
    pub(crate) name: &'static str,
    pub(crate) code: Range<u64>,
}

impl Sample<'_> {
    /// The index of the frame that owns the frame pointer which the walker had at the frame `index`.
    /// The two differ where a caller that the walker skipped has been put back.
    pub fn owner_of_frame_pointer(&self, index: usize) -> usize {
        index + self.restored_callers
    }

    /// Where the process has the code of the [`Contents::Module`](crate::Contents) with `name`.
    pub fn module(&self, name: &str) -> Option<&Range<u64>> {
        let module = self.modules.iter().find(|module| module.name == name)?;
        Some(&module.code)
    }
}

/// A runtime's frame that takes the place of a native one.
#[derive(Clone, Copy)]
pub struct Replacement {
    /// The index of the native frame.
    pub index: u16,
    /// What stands there instead.
    pub by: NameId,
    /// What becomes of the native frame.
    pub native: NativeFrame,
}

/// What becomes of a native frame that a runtime has a frame for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NativeFrame {
    /// It is left out.
    Dropped,
    /// It is left out, and is true even if no call has made it.
    DroppedUnchecked,
    /// It stays, as the callee.
    Kept,
    /// It is left out, and the runtime's frame is in the stack already.
    Merged,
}

/// What the runtimes change in a native stack, and add to its sample.
#[derive(Default)]
pub struct RuntimeFrames {
    /// In the order of the native frames. Several for one of them are innermost first.
    pub replacements: Vec<Replacement>,
    /// There were frames to read, but they could not be read or did not fit the native stack.
    pub is_unread: bool,
    /// Those that the program has given its thread.
    pub labels: Labels,
    /// For a wait, the thread that had Python's GIL as it began, by its id in its own pid namespace.
    pub gil_holder: Option<u32>,
    /// The index of the last native frame to keep, and how the stack ends there.
    pub(crate) end: Option<(usize, End)>,
}

impl RuntimeFrames {
    /// Gives the sample one of the program's labels. It must not pass for one of ours, such as `state`.
    pub fn add_label(&mut self, name: &str, value: &str) {
        let name = match name {
            "" => "_".into(),
            _ => name.replace(char::is_control, "_"),
        };
        // So that `pid` does not take the place of the program's own `exported_pid`, that moves too.
        let prefix = if is_reserved_label(name.trim_start_matches("exported_")) {
            "exported_"
        } else {
            ""
        };
        self.labels.insert(format!("{prefix}{name}"), value.into());
    }

    /// Puts a frame in place of the native one with `index`, outside any that is there already.
    pub fn replace(&mut self, index: usize, by: NameId) {
        self.replacements.push(Replacement {
            index: index as u16,
            by,
            native: NativeFrame::Dropped,
        });
    }

    /// The same for a frame that no call need have made, as when V8 has deoptimised its function.
    pub fn replace_uncalled(&mut self, index: usize, by: NameId) {
        self.replacements.push(Replacement {
            index: index as u16,
            by,
            native: NativeFrame::DroppedUnchecked,
        });
    }

    /// Leaves out the native frame with `index`, which the frame `into` stands for.
    pub fn merge(&mut self, index: usize, into: NameId) {
        self.replacements.push(Replacement {
            index: index as u16,
            by: into,
            native: NativeFrame::Merged,
        });
    }

    /// Puts a frame between the native one with `index` and the next.
    pub fn add_caller(&mut self, index: usize, by: NameId) {
        self.replacements.push(Replacement {
            index: index as u16,
            by,
            native: NativeFrame::Kept,
        });
    }

    /// Drops the native frames beyond the one with `index`, whose callers cannot be trusted.
    pub fn cut_after(&mut self, index: usize, cut: Cut) {
        self.end_after(index, End::Cut(cut));
    }

    /// Ends the stack with the native frame at `index`, unless it ends sooner already.
    pub fn end_after(&mut self, index: usize, end: End) {
        if self.end.is_none_or(|(last, _)| index < last) {
            self.end = Some((index, end));
        }
    }
}
