//! Mends a walk that left its interrupted frame by a frame pointer which that frame had not set.

use unspool_unwind::{Cut, End, Frame, HOST, Memory, Registers, RuntimeAddress};
use unspool_unwind_build::{Slot, Unframed};

use crate::sample::NativeStack;
use unspool_linux::bpf::layout::{CLUE_WORDS, LEAF_WORDS, Leaf};

/// What is known of such a frame.
pub(crate) struct Interrupted {
    pub(crate) unframed: Option<Unframed>,
    words: [u64; LEAF_WORDS],
    link: u64,
}

impl Interrupted {
    pub(crate) fn sent(leaf: &Leaf) -> Self {
        let unframed = leaf
            .code
            .get(..leaf.code_bytes as usize)
            .and_then(Unframed::of);
        Self {
            unframed,
            words: leaf.words,
            link: leaf.link,
        }
    }

    pub(crate) fn copied(
        unframed: Option<Unframed>,
        registers: &Registers,
        stack: &impl Memory,
    ) -> Self {
        let word = |index| {
            stack
                .read(RuntimeAddress(
                    registers.sp().wrapping_add(8 * index as u64),
                ))
                .unwrap_or(0)
        };
        let link = registers.values[usize::from(HOST.extra.0)] & (HOST.code_mask)();
        Self {
            unframed,
            words: std::array::from_fn(word),
            link,
        }
    }

    /// Puts the skipped caller back. The rest of the walk was that caller's, if it
    /// `has_frame_pointer`; else the stack is cut, and the result is false.
    pub(crate) fn mend(
        &self,
        trace: &mut NativeStack,
        has_frame_pointer: impl FnOnce(Frame) -> Option<bool>,
    ) -> bool {
        let Some(unframed) = self.unframed else {
            return true;
        };
        let address = unframed.caller.and_then(|slot| match slot {
            Slot::Stack(index) => self.words.get(usize::from(index)).copied(),
            Slot::Link => Some(self.link),
        });
        let caller = address.map(|address| Frame::new(RuntimeAddress(address), false));
        let (caller, goes_on) = caller
            .and_then(|caller| Some((caller, has_frame_pointer(caller)?)))
            .unzip();
        trace.frames.splice(
            1..if goes_on == Some(true) {
                1
            } else {
                trace.frames.len()
            },
            caller,
        );
        if goes_on != Some(true) {
            trace.end = End::Cut(Cut::HalfBuiltFrame);
            return false;
        }
        if let Some(&own) = trace.stack_pointers.first() {
            trace.stack_pointers.insert(1, own);
        }
        trace
            .readings
            .clues
            .iter_mut()
            .filter(|clue| clue.kind == CLUE_WORDS)
            .for_each(|clue| clue.frame += 1);
        true
    }
}
