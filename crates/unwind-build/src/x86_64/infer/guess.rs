//! Follows every path from a guessed frame.
//!
//! The guess stands if no path contradicts it and something confirms it: a return with exactly the
//! return address on the stack, a jump into code whose frame is known and equal, a call with the
//! stack aligned as the ABI demands, or a prologue or an epilogue.
//!
//! A call that never returns is followed by unrelated code. So what follows an aligned call is
//! taken up last, and a contradiction there undoes only that part.

use std::collections::VecDeque;

use iced_x86::{FlowControl, Instruction, Mnemonic};
use unspool_unwind::x86_64::{ABI, FP, SP};
use unspool_unwind::{Cfa, Rule, Step};

use super::Gap;
use super::marks::{Fact, Mark};
use crate::retrace::{Explorer, Listing};
use crate::x86_64::frame::{Frame, Stop};
use crate::x86_64::instruction::falls_through;

/// The most instructions of one function whose rules are worked out backwards.
const MAX_RETRACED: usize = 16_384;

/// Whether a function starts at a guess's address, going by what surrounds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    Unknown,
    /// It follows a whole function. That is enough for code that calls nothing and leaves the stack
    /// alone.
    Likely,
    Sure,
}

pub(super) struct Guess<'a, 'b> {
    gap: &'a mut Gap<'b>,
    /// The guess starts where a function surely does.
    is_entry: bool,
    is_likely_leaf: bool,
    confirmed: bool,
    branches: Vec<(u64, Frame)>,
    after_calls: VecDeque<(u64, Frame)>,
}

impl<'a, 'b> Guess<'a, 'b> {
    pub(super) fn new(gap: &'a mut Gap<'b>, start: Start) -> Self {
        let (is_entry, is_likely_leaf) = (start == Start::Sure, start == Start::Likely);
        Self {
            gap,
            is_entry,
            is_likely_leaf,
            confirmed: false,
            branches: Vec::new(),
            after_calls: VecDeque::new(),
        }
    }

    pub(super) fn stands(mut self, address: u64, frame: Frame) -> bool {
        if self.follow_all(address, frame, false).is_none() {
            return false;
        }
        while let Some((address, frame)) = self.after_calls.pop_front() {
            let (marks, calls, dispatch) = (
                self.gap.marks.guessed(),
                self.after_calls.len(),
                self.gap.dispatch,
            );
            if self.follow_all(address, frame, true).is_none() {
                self.gap.marks.reject_guess(marks);
                self.after_calls.truncate(calls);
                self.gap.dispatch = dispatch;
            }
        }
        self.confirmed || self.is_entry || self.is_likely_leaf
    }

    /// `None` on a contradiction.
    fn follow_all(&mut self, address: u64, frame: Frame, aligns_calls: bool) -> Option<()> {
        self.branches.clear();
        self.branches.push((address, frame));
        while let Some((address, frame)) = self.branches.pop() {
            self.follow(address, frame, aligns_calls)?;
        }
        Some(())
    }

    fn follow(&mut self, mut address: u64, mut frame: Frame, aligns_calls: bool) -> Option<()> {
        let (mut instruction, mut when_equal) = (Instruction::default(), None);
        let mut id = self.gap.marks.intern(Fact::Frame(frame))?;
        loop {
            match self.gap.mark(address) {
                Some(Mark::Open) => {}
                Some(Mark::GivenUp) => return None,
                Some(Mark::Guessed(before)) if before == id => return Some(()),
                Some(Mark::Guessed(before)) => {
                    frame = frame.meet(self.gap.marks.frame(before)?)?;
                    id = self.gap.marks.intern(Fact::Frame(frame))?;
                    if id == before {
                        return Some(());
                    }
                }
                Some(Mark::Settled(known)) => {
                    let height = self.gap.marks.frame(known).and_then(|known| known.height);
                    return self.arrive(frame, *self.gap.marks.rule(known), height);
                }
                None => return self.arrive(frame, (self.gap.outside)(address), None),
            }
            self.gap.code.decode(address, &mut instruction)?;
            self.gap
                .marks
                .guess(self.gap.code.position(address), instruction.len(), id);
            address = instruction.next_ip();
            if instruction.flow_control() != FlowControl::Next
                && !self.transfer(&instruction, frame, aligns_calls)?
            {
                return Some(());
            }
            let after = match (instruction.mnemonic(), when_equal.take()) {
                (Mnemonic::Hlt, _) => return Some(()),
                (Mnemonic::Jne, Some(equal)) => equal,
                (Mnemonic::Cmp, _) => {
                    when_equal = frame.when_equal(&instruction);
                    continue;
                }
                _ if frame.is_kept_by(&instruction) => continue,
                _ => match frame.after(&instruction, self.gap.info) {
                    Ok(after) if after == frame => continue,
                    Ok(after) => after,
                    Err(Stop::Untracked) if frame.has_anchor() => {
                        return self.retrace(instruction.ip());
                    }
                    Err(Stop::Untracked) => return Some(()),
                    Err(Stop::SwitchedStacks) => return self.follow_switch(address),
                    Err(Stop::ReturnAddressMoved) if self.is_entry => return Some(()),
                    Err(Stop::ReturnAddressMoved | Stop::OtherFunction) => return None,
                },
            };
            self.is_likely_leaf &= after.height == Some(8);
            self.is_entry |=
                frame.fp_height.is_none() && frame.height == Some(16) && after.has_frame_pointer();
            self.confirmed |= frame.height > Some(8) && after.height == Some(8);
            // It has saved its registers and now takes another stack, as a switch of fibers does.
            self.confirmed |= frame.is_past_prologue()
                && after.height.is_none()
                && instruction.mnemonic() == Mnemonic::Mov;
            (frame, id) = (after, self.gap.marks.intern(Fact::Frame(after))?);
        }
    }

    /// Code that aligns the stack keeps the old stack pointer in its frame, and from there no
    /// register leads to the CFA. Its epilogue shows where that is, so the rules from `start` on
    /// are worked out backwards.
    fn retrace(&mut self, start: u64) -> Option<()> {
        let mut explorer = Explorer::new(start);
        while explorer.found.len() < MAX_RETRACED
            && explorer.next(|at| self.gap.code.decoded(at)).is_some()
        {}
        let listing = Listing::new(&ABI, explorer.found);
        let is_loaded = |step: &Step| matches!(step.cfa, Cfa::Loaded { .. });
        let steps = listing.retrace(|instruction, step| !instruction.is_call() || is_loaded(step));
        if listing
            .index_of(start)
            .and_then(|index| steps[index])
            .is_some_and(|step| is_loaded(&step))
        {
            self.confirmed = true;
            for (instruction, step) in listing.instructions.iter().zip(steps) {
                if let Some(step) = step {
                    self.gap
                        .retraced
                        .push((instruction.address..instruction.end, step));
                }
            }
        }
        Some(())
    }

    /// Marks what runs between an exchange of stacks and the jump to the code that owns the new
    /// one. A frame pointer would lead to the callers of the one or the other, but never to this
    /// function's.
    fn follow_switch(&mut self, mut address: u64) -> Option<()> {
        let id = self.gap.marks.intern(Fact::Frame(Frame::SWITCHED))?;
        while self.gap.mark(address) == Some(Mark::Open) {
            let instruction = self.gap.code.instruction(address)?;
            self.gap
                .marks
                .guess(self.gap.code.position(address), instruction.len(), id);
            if instruction.flow_control() != FlowControl::Next {
                self.confirmed |= instruction.is_jmp_near_indirect()
                    || instruction.flow_control() == FlowControl::Return;
                break;
            }
            address = instruction.next_ip();
        }
        Some(())
    }

    /// Notes where `instruction` leads, and says whether this path goes on after it.
    fn transfer(
        &mut self,
        instruction: &Instruction,
        frame: Frame,
        aligns_calls: bool,
    ) -> Option<bool> {
        match instruction.flow_control() {
            FlowControl::Return => match frame.height {
                Some(8) => self.confirmed = true,
                None if !frame.is_root && !frame.has_frame_pointer() => {}
                _ => return None,
            },
            FlowControl::IndirectBranch if frame.height != Some(8) => {
                // With words left on the stack this is no tail call, so the code may not have been
                // called either.
                self.confirmed |= frame.is_past_prologue() || frame.has_frame_pointer();
                self.is_entry &= self.confirmed;
                self.gap.dispatch = Some(frame);
            }
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                let target = instruction.near_branch_target();
                // A function that is reached by a tail call gets a guess of its own.
                if frame.fp_height.is_some()
                    || frame.is_root
                    || !self.gap.code.follows_filler(target)
                {
                    self.branches.push((target, frame));
                }
            }
            _ if instruction.mnemonic() == Mnemonic::Call => {
                return self.call(instruction, frame, aligns_calls);
            }
            _ => {}
        }
        Some(falls_through(instruction))
    }

    fn call(&mut self, call: &Instruction, frame: Frame, aligns_calls: bool) -> Option<bool> {
        if call.near_branch_target() == call.next_ip() && !frame.is_root {
            return Some(true);
        }
        self.is_likely_leaf = false;
        self.gap
            .callees
            .extend(Some(call.near_branch_target()).filter(|&callee| self.gap.code.holds(callee)));
        let returns = !self.gap.code.ends_function(call, frame.is_root)
            && !self.gap.callees.contains(&call.next_ip());
        if !frame.has_frame_pointer() && frame.height.is_some_and(|height| height % 16 != 0) {
            // Compilers leave the stack unaligned for a callee that they know. After an aligned
            // call, it means that the path has run into the next function.
            return (!aligns_calls).then_some(returns);
        }
        self.confirmed |= frame.is_root || frame.height.is_some_and(|height| height % 16 == 0);
        if let Some(after) = frame.after(call, self.gap.info).ok().filter(|_| returns) {
            self.after_calls.push_back((call.next_ip(), after));
        }
        Some(false)
    }

    /// Arriving with `frame` at code that has `rule` confirms the guess, contradicts it, or says
    /// nothing.
    fn arrive(&mut self, frame: Frame, rule: Rule, height: Option<i32>) -> Option<()> {
        let (ours, theirs) = match rule {
            _ if frame.is_root => return Some(()),
            Rule::Step(Step {
                cfa: Cfa::Offset { base: FP, offset },
                ..
            }) => (Some(frame.fp_height?), Some(offset)),
            Rule::Step(Step {
                cfa: Cfa::Offset { base: SP, offset } | Cfa::Plt { offset, .. },
                ..
            }) => (frame.height, Some(offset)),
            _ => (frame.height, height),
        };
        let Some((ours, theirs)) = ours.zip(theirs) else {
            return Some(());
        };
        self.confirmed |= ours == theirs;
        (ours == theirs).then_some(())
    }
}
