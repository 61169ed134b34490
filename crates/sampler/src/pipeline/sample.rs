//! What a sample is between the stages of the pipeline. It starts as a
//! [`RawSample`](crate::events::raw::RawSample).

use std::borrow::Cow;
use std::rc::Rc;

use unspool_profile::{LabelSetId, StackId, ThreadId, Values};
use unspool_runtimes::{Readings, RuntimeFrames};
use unspool_unwind::{End, Frame};

use super::labels::BYTES_PER_SET;
use crate::events::raw::KernelFrames;
use crate::heap;
use crate::processes::{AddressSpace, SharedRuntimes};
use crate::stats::FinishedBy;
use crate::waits::Ticket;

/// One sample.
#[derive(Clone, Debug)]
pub struct Sample {
    /// When it was taken or its wait began, in nanoseconds of `CLOCK_MONOTONIC`. Samples do not
    /// come in this order.
    pub time: u64,
    /// An index into [`crate::Recording::threads`], which has its pid, tid and name.
    pub thread: ThreadId,
    /// An index into [`crate::Recording::stacks`].
    pub stack: StackId,
    /// An index into [`crate::Recording::label_sets`].
    pub labels: LabelSetId,
    /// One for each measure of the recording's trigger: nanoseconds for time, or else a count.
    pub values: Values,
    /// For a wait, the stack of the thread that ended it, if that was taken.
    pub waker_stack: Option<StackId>,
}

/// Where a signal has killed a process. It is no sample, and is in no count.
#[derive(Clone, Copy, Debug)]
pub struct Crash {
    /// The signal's number.
    pub signal: i32,
    /// As in a [`Sample`].
    pub thread: ThreadId,
    /// Likewise.
    pub stack: StackId,
}

/// The part of a sample that no stage changes.
#[derive(Clone)]
pub(super) struct Header<'a> {
    pub(super) time: u64,
    pub(super) thread: ThreadId,
    pub(super) tid: u32,
    pub(super) purpose: Purpose,
    /// A signal is about to kill its process.
    pub(super) is_dying: bool,
    pub(super) kernel_frames: KernelFrames<'a>,
    /// The mappings of its process at that time, whatever has become of the process since.
    pub(super) space: Rc<AddressSpace>,
    pub(super) runtimes: SharedRuntimes,
}

/// What a sample's stack is wanted for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// To be counted, with this value in the measure that has this index.
    Count { measure: usize, value: u64 },
    /// To be the stack of a wait, whose length is yet to be known.
    Wait(Ticket),
    /// To show where a thread was when it ended another's wait.
    Waker(Ticket),
    /// To show where the signal with this number has killed a process.
    Crash(i32),
    /// To be the stack of an allocation. The preloaded library's own frames are to be left out of it.
    Allocation {
        ticket: heap::Ticket,
        is_preloaded: bool,
    },
}

/// The user's part of a stack, as native frames.
pub(super) struct UserFrames<'a> {
    /// Leaf first. They have not been checked against the code that they point into.
    pub(super) frames: Cow<'a, [Frame]>,
    pub(super) end: End,
    /// The serial number as of which the kernel walker knew the mappings, where that may matter.
    pub(super) generation: Option<u64>,
    pub(super) finished_by: FinishedBy,
}

/// What the runtimes need of a walk, besides its frames.
#[derive(Default)]
pub(super) struct RuntimeInput {
    /// Of each frame; 0 or absent where that is not known.
    pub(super) stack_pointers: Vec<u64>,
    pub(super) readings: Readings,
    /// From how many of the frames it was the kernel walker that found the caller.
    pub(super) stepped_in_kernel: usize,
}

/// A sample whose native frames have been found.
pub(super) struct WalkedSample<'a> {
    pub(super) header: Header<'a>,
    /// `None` if the thread had no user stack.
    pub(super) user: Option<UserFrames<'a>>,
    /// `None` if the runtimes could have nothing to add.
    pub(super) runtime_input: Option<Box<RuntimeInput>>,
}

/// A sample with the frames of its language runtimes among the native ones.
pub(super) struct MixedSample<'a> {
    pub(super) header: Header<'a>,
    pub(super) user: Option<UserFrames<'a>>,
    pub(super) runtime_frames: RuntimeFrames,
}

/// A sample whose stack has an id. It holds nothing of its process any more.
#[derive(Clone, Copy)]
pub(super) struct InternedSample {
    pub(super) time: u64,
    pub(super) thread: ThreadId,
    pub(super) purpose: Purpose,
    pub(super) stack: StackId,
    pub(super) labels: LabelSetId,
}

impl Header<'_> {
    /// Whether `frame` has crashed by a call or a jump to where no code is, as through a null pointer.
    /// Nothing has run there, so its caller is found as at any function's first instruction.
    pub(super) fn has_jumped_nowhere(&self, frame: Frame) -> bool {
        self.is_dying && frame.is_interrupted() && self.space.find(frame.pc()).is_none()
    }

    /// A copy that borrows nothing from a ring, so that it can wait.
    pub(super) fn into_owned(self) -> Header<'static> {
        Header {
            time: self.time,
            thread: self.thread,
            tid: self.tid,
            purpose: self.purpose,
            is_dying: self.is_dying,
            kernel_frames: self.kernel_frames.into_owned(),
            space: self.space,
            runtimes: self.runtimes,
        }
    }
}

impl MixedSample<'_> {
    /// A copy that borrows nothing from a ring, so that it can wait.
    pub(super) fn into_owned(self) -> MixedSample<'static> {
        MixedSample {
            header: self.header.into_owned(),
            user: self.user.map(|user| UserFrames {
                frames: user.frames.into_owned().into(),
                end: user.end,
                generation: user.generation,
                finished_by: user.finished_by,
            }),
            runtime_frames: self.runtime_frames,
        }
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        let user_frames = self.user.as_ref().map_or(0, |user| user.frames.len());
        let addresses = user_frames + self.header.kernel_frames.count();
        size_of::<Self>()
            + addresses * size_of::<u64>()
            + size_of_val(&self.runtime_frames.replacements[..])
            + usize::from(!self.runtime_frames.labels.is_empty()) * BYTES_PER_SET
    }
}
