//! Mends a walk that left its interrupted frame by a frame pointer which that frame had not set.
//!
//! The pointer was then the caller's, so the walk went on correctly from that caller, but never
//! listed it.

use unspool_linux::bpf::layout::{LEAF_WORDS, Leaf};
use unspool_unwind::{Frame, HOST, Memory, Registers, RuntimeAddress};
use unspool_unwind_build::{Slot, Unframed};

use crate::native_code::{CodeKind, NativeCode};

/// What is kept of a leaf that was stepped by its frame pointer.
pub(crate) struct InterruptedFrame {
    /// `None` if nothing shows that the frame pointer was not its own.
    pub(crate) unframed: Option<Unframed>,
    /// The top of its stack.
    words: [u64; LEAF_WORDS],
    /// The link register.
    link: u64,
}

/// What has been done to a walk.
#[derive(Clone, Copy)]
pub(crate) enum Mended {
    NotNeeded,
    /// The leaf's caller has been put in at the index 1.
    CallerRestored,
    /// The frames that cannot be trusted have been dropped.
    Cut,
}

impl InterruptedFrame {
    pub(crate) fn from_kernel(leaf: &Leaf) -> Self {
        let code = leaf.code.get(..leaf.code_bytes as usize);
        Self {
            unframed: code.and_then(Unframed::of),
            words: leaf.words,
            link: leaf.link,
        }
    }

    pub(crate) fn from_stack(
        unframed: Option<Unframed>,
        registers: &Registers,
        stack: &impl Memory,
    ) -> Self {
        let mut words = [0; LEAF_WORDS];
        for (index, word) in words.iter_mut().enumerate() {
            let address = registers.sp().wrapping_add(8 * index as u64);
            *word = stack.read(RuntimeAddress(address)).unwrap_or(0);
        }
        Self {
            unframed,
            words,
            link: registers.values[usize::from(HOST.extra.0)] & (HOST.code_mask)(),
        }
    }

    /// Corrects the `frames` of the walk.
    pub(crate) fn mend(&self, frames: &mut Vec<Frame>, code: &dyn NativeCode) -> Mended {
        let Some(unframed) = self.unframed else {
            return Mended::NotNeeded;
        };
        let caller = self.caller(unframed);
        let Some(caller) = caller.filter(|&caller| code.kind_of(caller).is_some()) else {
            frames.truncate(1);
            return Mended::Cut;
        };
        frames.insert(1, caller);
        if has_frame_pointer(caller, code) {
            return Mended::CallerRestored;
        }
        frames.truncate(2);
        Mended::Cut
    }

    fn caller(&self, unframed: Unframed) -> Option<Frame> {
        let address = match unframed.caller? {
            Slot::Stack(index) => *self.words.get(usize::from(index))?,
            Slot::Link => self.link,
        };
        Some(Frame::returning_to(RuntimeAddress(address)))
    }
}

fn has_frame_pointer(frame: Frame, code: &dyn NativeCode) -> bool {
    if code.kind_of(frame) == Some(CodeKind::Generated) {
        return true;
    }
    matches!(code.rule_of(frame), Ok(Some(rule)) if rule.agrees_with_frame_pointer())
}
