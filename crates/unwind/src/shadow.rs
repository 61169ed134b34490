//! The processor's own list of a thread's return addresses: x86-64's shadow stack, or arm64's guarded
//! control stack. A call pushes an entry and a return pops it, and no ordinary store can change one.
//!
//! So the list is right where a walk cannot be: beyond code with no unwind information, and in a stack
//! that has been overwritten. But it lacks any instruction that a signal has interrupted, and the calls
//! that were made before the thread turned it on.

use crate::architecture::Architecture;
use crate::end::Cut;
use crate::frame::RuntimeAddress;
use crate::memory::Memory;

/// One word of the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShadowEntry {
    /// Where a call returns to. For a signal's handler that is the trampoline.
    Return(RuntimeAddress),
    /// Linux puts this after the trampoline, where a trace has the interrupted instruction.
    Signal,
    /// There are no more. Only arm64 is sure to mark that: on x86-64 the list just ends with a page, and
    /// any other memory may follow.
    End,
}

impl ShadowEntry {
    /// What `word` is, if it lies in the page of `address` in a list of the architecture `A`.
    #[inline(always)]
    pub fn of<A: Architecture>(word: u64, address: u64) -> Self {
        // arm64's token is the number of its own page, and x86-64's has the top bit set.
        let is_token = if A::ABI.has_link_register {
            word == address & !0xfff
        } else {
            word.cast_signed() < 0
        };
        if word == 0 {
            Self::End
        } else if is_token {
            Self::Signal
        } else {
            Self::Return(RuntimeAddress(word))
        }
    }

    /// Whether it is a [`ShadowEntry::Return`].
    #[inline(always)]
    pub fn is_return(self) -> bool {
        matches!(self, Self::Return(_))
    }
}

/// A place in such a list. It moves from the innermost entry outwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShadowStack {
    /// The address of the next entry.
    pub pointer: u64,
}

impl ShadowStack {
    /// Whether the list may have the rest of a walk that has ended with `cut`. In the middle of a
    /// `longjmp` it has the callers of the jump's target.
    pub fn can_mend(cut: Cut) -> bool {
        !matches!(cut, Cut::TooDeep | Cut::NonLocalJump)
    }

    /// Reads an entry, and moves past it.
    pub fn pop<A: Architecture>(&mut self, memory: &impl Memory) -> ShadowEntry {
        let address = self.pointer;
        self.pointer = address.wrapping_add(8);
        let word = memory.read(RuntimeAddress(address)).unwrap_or(0);
        ShadowEntry::of::<A>(word, address)
    }

    /// Moves past the entries that a walk has found too, and says how many those are. `callers` are the
    /// addresses of the walk's frames, without a leaf that was interrupted.
    pub fn pop_agreeing<A: Architecture>(
        &mut self,
        callers: impl IntoIterator<Item = RuntimeAddress>,
        memory: &impl Memory,
    ) -> usize {
        let mut count = 0;
        for caller in callers {
            let mut rest = *self;
            match rest.pop::<A>(memory) {
                ShadowEntry::Return(pc) if pc == caller => {}
                ShadowEntry::Signal => {}
                _ => break,
            }
            *self = rest;
            count += 1;
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::architecture::{Aarch64, X86_64};

    const START: u64 = 0x7000_0fd0;

    struct Words([u64; 5]);

    impl Memory for Words {
        fn read(&self, RuntimeAddress(address): RuntimeAddress) -> Result<u64, Cut> {
            let word = self.0.get((address - START) as usize / 8);
            word.copied().ok_or(Cut::UnreadableStack)
        }
    }

    /// How many of `callers` agree with a handler's list that has `token`, and the entry after those.
    fn compare<A: Architecture>(token: u64, callers: &[u64]) -> (usize, ShadowEntry) {
        let words = Words([0x1010, 0x2020, token, 0x3030, 0x4040]);
        let mut list = ShadowStack { pointer: START };
        let callers = callers.iter().copied().map(RuntimeAddress);
        let count = list.pop_agreeing::<A>(callers, &words);
        (count, list.pop::<A>(&words))
    }

    fn check<A: Architecture>(token: u64) {
        let returns_to = |pc| ShadowEntry::Return(RuntimeAddress(pc));
        let whole = [0x1010, 0x2020, 0x9999, 0x3030, 0x4040, 0x5050];
        assert_eq!(compare::<A>(token, &whole), (5, ShadowEntry::End));
        assert_eq!(compare::<A>(token, &whole[..3]), (3, returns_to(0x3030)));
        assert_eq!(compare::<A>(token, &whole[..2]), (2, ShadowEntry::Signal));
        let overwritten = [0x1010, 0x4141, 0x9999];
        assert_eq!(compare::<A>(token, &overwritten), (1, returns_to(0x2020)));
    }

    #[test]
    fn a_walk_agrees_up_to_its_first_wrong_caller_and_across_a_signal() {
        check::<X86_64>(1 << 63 | (START + 24));
        check::<Aarch64>(0x7000_0000);
    }
}
