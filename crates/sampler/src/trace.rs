//! From a finished walk to a stack, by way of the process's language runtimes.

use unspool_profile::StackId;
use unspool_unwind::{Cut, End, Frame, MAX_FRAMES, Rule};
use unspool_unwind_build::Deduction;

use crate::files::{Files, TableState};
use crate::generated::Interrupted;
use crate::process::AddressSpace;
use crate::runtime::{Evidence, FramePointers, Hosted, Overlay};
use crate::stacks::{Found, Stacks};
use unspool_linux::bpf::layout::Clue;

/// A finished walk, with what was read beside it.
pub(crate) struct Trace {
    pub(crate) frames: Vec<Frame>,
    pub(crate) end: End,
    pub(crate) stack_pointers: Vec<u64>,
    pub(crate) clues: Vec<Clue>,
    /// The first frame, if that was left by its frame pointer.
    pub(crate) leaf: Option<Interrupted>,
    /// From how many of the frames it was the kernel walker that found the caller.
    pub(crate) stepped_in_kernel: usize,
}

/// The rest of the sample.
pub(crate) struct Setting<'a> {
    pub(crate) time: u64,
    pub(crate) kernel_frames: &'a [u64],
    pub(crate) generation: Option<u64>,
    pub(crate) space: &'a AddressSpace,
    pub(crate) has_kernel_walker: bool,
}

impl Trace {
    /// The stack, and whether a runtime's frames had to be left out of it.
    pub(crate) fn intern(
        mut self,
        Setting {
            time,
            kernel_frames,
            generation,
            space,
            has_kernel_walker,
        }: Setting<'_>,
        mut hosted: Option<&mut Hosted>,
        stacks: &mut Stacks,
        files: &mut Files,
    ) -> (StackId, bool) {
        if let Some(hosted) = hosted
            .as_mut()
            .filter(|hosted| hosted.frame_pointers() == FramePointers::NotPromised)
        {
            self.check_frame_pointers(hosted, space, time);
        }
        if let Some(mut leaf) = self.leaf.take() {
            let known = hosted
                .as_mut()
                .and_then(|hosted| hosted.unframed(self.frames[0].pc().0, time));
            leaf.unframed = known.or(leaf.unframed);
            let is_whole = leaf.mend(&mut self, |caller| has_frame_pointer(caller, space));
            if let Some(hosted) = hosted.as_mut().filter(|_| !is_whole) {
                hosted.deductions.note_frame_pointer_is_not_enough();
            }
            if self.frames.len() > MAX_FRAMES {
                self.frames.truncate(MAX_FRAMES);
                self.end = End::Cut(Cut::TooDeep);
            }
        }
        let Self {
            frames,
            end,
            stack_pointers,
            clues,
            ..
        } = &self;
        let mut overlay = Overlay::default();
        if let Some(hosted) = hosted {
            let evidence = Evidence {
                time,
                frames,
                end: *end,
                stack_pointers,
                clues,
                has_kernel_walker,
            };
            hosted.rewrite(&evidence, &mut overlay, &mut stacks.names);
        }
        let (kept, end) = overlay.end.unwrap_or((frames.len(), *end));
        let user_frames: Vec<_> = frames.iter().take(kept).map(|frame| frame.0).collect();
        let found = Found {
            user_frames: &user_frames,
            kernel_frames,
            end: Some(end),
            generation,
            stand_ins: &overlay.stand_ins,
        };
        (stacks.intern(found, space, files), overlay.is_unread)
    }

    /// Cuts the stack where the kernel walker has left generated code by a frame pointer that the
    /// code does not keep, and has the process's later samples handed off.
    fn check_frame_pointers(&mut self, hosted: &mut Hosted, space: &AddressSpace, time: u64) {
        let is_mended = self
            .leaf
            .as_ref()
            .is_some_and(|leaf| leaf.unframed.is_some());
        for index in usize::from(is_mended)..self.stepped_in_kernel {
            let frame = self.frames[index];
            if space
                .find(frame.lookup_address())
                .is_none_or(|mapping| mapping.file().is_some())
            {
                continue;
            }
            // On arm64 a frame record does not give the stack pointer, which the caller's rule may
            // need.
            if self.end == End::Cut(Cut::LostRegister) {
                hosted.deductions.note_frame_pointer_is_not_enough();
            }
            if matches!(hosted.deduce(frame, time), Deduction::Rule(step) if !step.has_frame_record())
            {
                self.frames.truncate(index + 1);
                self.end = End::Cut(Cut::NoRule);
                return hosted.deductions.note_frame_pointer_is_not_enough();
            }
        }
    }
}

/// `None` if `frame` is not in code.
fn has_frame_pointer(frame: Frame, space: &AddressSpace) -> Option<bool> {
    let (address, mapping) = (frame.lookup_address(), space.find(frame.lookup_address())?);
    let rule = mapping
        .file()
        .map_or(Rule::Missing, |file| match &*file.table.borrow() {
            TableState::Ready(table, _) => *table.rule_at(mapping.offset_of(address)),
            _ => Rule::Unsupported,
        });
    Some(rule.agrees_with_frame_pointer())
}
