//! Follows every path from a guessed frame.
//!
//! The guess stands if no path contradicts it and something confirms it: a return with exactly the
//! return address on the stack, a jump into code whose frame is known and equal, a call with the
//! stack aligned as the ABI demands, or a prologue or an epilogue.
//!
//! A call that never returns is followed by unrelated code. So what follows an aligned call is
//! taken up last, as a part of its own, and a contradiction there undoes only that part.
//!
//! The functions that follow code give `None` on a contradiction.

use std::collections::VecDeque;
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic};
use unspool_unwind::x86_64::{ABI, FP, SP};
use unspool_unwind::{Cfa, Rule, Step};

use super::gap::Gap;
use super::marks::{Fact, Mark};
use crate::retrace::{Explorer, Listing};
use crate::x86_64::frame::{Frame, Stop};
use crate::x86_64::instruction::falls_through;

/// The most instructions of one function whose rules are worked out backwards.
const MAX_RETRACED: usize = 16_384;

/// The ABI has the stack pointer at a multiple of this before every call.
const STACK_ALIGNMENT: i32 = 16;

/// Whether a function starts at a guess's address, going by what surrounds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    Unknown,
    /// It follows a whole function. That is enough for code that calls nothing and leaves the stack
    /// alone.
    Likely,
    Sure,
}

/// What becomes of a path at an instruction that may lead elsewhere.
#[derive(PartialEq, Eq)]
enum Path {
    GoesOn,
    Ends,
}

impl Path {
    fn past(instruction: &Instruction) -> Self {
        if falls_through(instruction) {
            Self::GoesOn
        } else {
            Self::Ends
        }
    }
}

pub(super) struct Guess<'a, 'b> {
    gap: &'a mut Gap<'b>,
    /// The guess starts where a function surely does.
    is_entry: bool,
    /// It is [`Start::Likely`], and so far has called nothing and left the stack alone.
    is_likely_leaf: bool,
    is_confirmed: bool,
    /// The current part starts after an aligned call.
    is_past_aligned_call: bool,
    /// The addresses that the current part has yet to follow, each with its frame.
    pending: Vec<(u64, Frame)>,
    /// Those where further parts start.
    after_calls: VecDeque<(u64, Frame)>,
    /// The rules that have been worked out backwards.
    retraced: Vec<(Range<u64>, Step)>,
}

impl<'a, 'b> Guess<'a, 'b> {
    pub(super) fn new(gap: &'a mut Gap<'b>, start: Start) -> Self {
        Self {
            gap,
            is_entry: start == Start::Sure,
            is_likely_leaf: start == Start::Likely,
            is_confirmed: false,
            is_past_aligned_call: false,
            pending: Vec::new(),
            after_calls: VecDeque::new(),
            retraced: Vec::new(),
        }
    }

    /// Guesses that the instruction at `address` has `frame`, and says whether that stands.
    pub(super) fn settle_if_it_stands(mut self, address: u64, frame: Frame) -> bool {
        let switch_frame_before = self.gap.switch_frame;
        if !self.stands(address, frame) {
            self.gap.marks.reject_guess(0);
            self.gap.switch_frame = switch_frame_before;
            return false;
        }
        self.gap.marks.accept_guess();
        // These hold on every path, whereas the guess has seen only those on which it could follow
        // the CFA.
        for (addresses, step) in self.retraced {
            self.gap.settle(addresses, Rule::Step(step));
        }
        true
    }

    fn stands(&mut self, address: u64, frame: Frame) -> bool {
        if self.follow_part(address, frame).is_none() {
            return false;
        }
        self.is_past_aligned_call = true;
        while let Some((address, frame)) = self.after_calls.pop_front() {
            let marks_before = self.gap.marks.guessed();
            let calls_before = self.after_calls.len();
            let switch_frame_before = self.gap.switch_frame;
            if self.follow_part(address, frame).is_none() {
                self.gap.marks.reject_guess(marks_before);
                self.after_calls.truncate(calls_before);
                self.gap.switch_frame = switch_frame_before;
            }
        }
        self.is_confirmed || self.is_entry || self.is_likely_leaf
    }

    /// Follows every path from `address` as far as its next aligned call.
    fn follow_part(&mut self, address: u64, frame: Frame) -> Option<()> {
        self.pending.clear();
        self.pending.push((address, frame));
        while let Some((address, frame)) = self.pending.pop() {
            self.follow_path(address, frame)?;
        }
        Some(())
    }

    /// Follows the instructions that the one at `address` falls through to.
    fn follow_path(&mut self, mut address: u64, mut frame: Frame) -> Option<()> {
        let mut id = self.gap.marks.intern(Fact::Frame(frame))?;
        let mut instruction = Instruction::default();
        // After a comparison with rsp, the frame if the two are equal.
        let mut frame_if_equal = None;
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
            self.gap.mark_guessed(&instruction, id);
            address = instruction.next_ip();
            if instruction.flow_control() != FlowControl::Next
                && self.transfer(&instruction, frame)? == Path::Ends
            {
                return Some(());
            }

            let after = match (instruction.mnemonic(), frame_if_equal.take()) {
                (Mnemonic::Hlt, _) => return Some(()),
                (Mnemonic::Jne, Some(equal)) => equal,
                (Mnemonic::Cmp, _) => {
                    frame_if_equal = frame.when_equal(&instruction);
                    continue;
                }
                _ if frame.is_kept_by(&instruction) => continue,
                _ => match frame.after(&instruction, self.gap.info) {
                    Ok(after) if after == frame => continue,
                    Ok(after) => after,
                    Err(stop) => return self.stop(stop, &instruction, frame),
                },
            };
            self.weigh_change(&instruction, &frame, &after);
            frame = after;
            id = self.gap.marks.intern(Fact::Frame(frame))?;
        }
    }

    /// Notes what a change of the frame says for or against the guess.
    fn weigh_change(&mut self, instruction: &Instruction, before: &Frame, after: &Frame) {
        if !after.is_empty() {
            self.is_likely_leaf = false;
        }
        // `push %rbp; mov %rsp, %rbp` is how a function starts.
        if before.fp_height.is_none() && before.height == Some(16) && after.has_frame_pointer() {
            self.is_entry = true;
        }
        let ends_epilogue = before.has_pushed() && after.is_empty();
        // It has saved its registers and now takes another stack, as a switch of fibers does.
        let switches_fibers = before.is_past_prologue()
            && after.height.is_none()
            && instruction.mnemonic() == Mnemonic::Mov;
        if ends_epilogue || switches_fibers {
            self.is_confirmed = true;
        }
    }

    /// Ends a path whose `frame` cannot be followed past `instruction`.
    fn stop(&mut self, stop: Stop, instruction: &Instruction, frame: Frame) -> Option<()> {
        match stop {
            Stop::Untracked => {
                if frame.has_anchor() {
                    self.retrace(instruction.ip());
                }
                Some(())
            }
            Stop::SwitchedStacks => self.follow_stack_switch(instruction.next_ip()),
            Stop::ReturnAddressMoved if self.is_entry => Some(()),
            Stop::ReturnAddressMoved | Stop::OtherFunction => None,
        }
    }

    /// Code that aligns the stack keeps the old stack pointer in its frame, and from there no
    /// register leads to the CFA. Its epilogue shows where that is, so the rules from `start` on
    /// are worked out backwards.
    fn retrace(&mut self, start: u64) {
        let mut explorer = Explorer::new(start);
        while explorer.instructions.len() < MAX_RETRACED {
            if explorer.next(|at| self.gap.code.decoded(at)).is_none() {
                break;
            }
        }
        let listing = Listing::new(&ABI, explorer.instructions);
        let is_loaded = |step: &Step| matches!(step.cfa, Cfa::Loaded { .. });
        let steps = listing.retrace(|instruction, step| !instruction.is_call() || is_loaded(step));
        let step_at_start = listing.index_of(start).and_then(|index| steps[index]);
        if !step_at_start.is_some_and(|step| is_loaded(&step)) {
            return;
        }
        self.is_confirmed = true;
        for (instruction, step) in listing.instructions.iter().zip(steps) {
            if let Some(step) = step {
                self.retraced
                    .push((instruction.address..instruction.end, step));
            }
        }
    }

    /// Marks what runs between an exchange of stacks and the jump to the code that owns the new
    /// one. A frame pointer would lead to the callers of the one or the other, but never to this
    /// function's.
    fn follow_stack_switch(&mut self, mut address: u64) -> Option<()> {
        let id = self.gap.marks.intern(Fact::Frame(Frame::SWITCHED))?;
        while self.gap.mark(address) == Some(Mark::Open) {
            let instruction = self.gap.code.instruction(address)?;
            self.gap.mark_guessed(&instruction, id);
            let flow = instruction.flow_control();
            if flow != FlowControl::Next {
                self.is_confirmed |=
                    instruction.is_jmp_near_indirect() || flow == FlowControl::Return;
                break;
            }
            address = instruction.next_ip();
        }
        Some(())
    }

    /// Notes where `instruction` leads, other than to the next.
    fn transfer(&mut self, instruction: &Instruction, frame: Frame) -> Option<Path> {
        match instruction.flow_control() {
            FlowControl::Return if frame.is_empty() => self.is_confirmed = true,
            FlowControl::Return => {
                let has_frame = frame.height.is_some() || frame.has_frame_pointer();
                if has_frame || frame.is_root {
                    return None;
                }
            }
            FlowControl::IndirectBranch if !frame.is_empty() => {
                // With words left on the stack this is no tail call, so the code may not have been
                // called either.
                self.is_confirmed |= frame.is_past_prologue() || frame.has_frame_pointer();
                self.is_entry &= self.is_confirmed;
                self.gap.switch_frame = Some(frame);
            }
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                let target = instruction.near_branch_target();
                // A function that is reached by a tail call gets a guess of its own.
                let is_tail_call = frame.fp_height.is_none()
                    && !frame.is_root
                    && self.gap.code.follows_filler(target);
                if !is_tail_call {
                    self.pending.push((target, frame));
                }
            }
            _ if instruction.mnemonic() == Mnemonic::Call => return self.call(instruction, frame),
            _ => {}
        }
        Some(Path::past(instruction))
    }

    fn call(&mut self, call: &Instruction, frame: Frame) -> Option<Path> {
        let target = call.near_branch_target();
        // A call of the next instruction only pushes its address.
        if target == call.next_ip() && !frame.is_root {
            return Some(Path::GoesOn);
        }
        self.is_likely_leaf = false;
        if self.gap.code.holds(target) {
            self.gap.call_targets.insert(target);
        }
        let is_last = if frame.is_root {
            self.gap.code.ends_root_function(call)
        } else {
            self.gap.code.ends_function(call)
        };
        let returns = !is_last && !self.gap.call_targets.contains(&call.next_ip());

        let misalignment = frame.height.map(|height| height % STACK_ALIGNMENT);
        if !frame.has_frame_pointer() && misalignment.is_some_and(|bytes| bytes != 0) {
            // Compilers leave the stack unaligned for a callee that they know. After an aligned
            // call, it means that the path has run into the next function.
            if self.is_past_aligned_call {
                return None;
            }
            return Some(if returns { Path::GoesOn } else { Path::Ends });
        }
        self.is_confirmed |= frame.is_root || misalignment == Some(0);
        if returns && let Ok(after) = frame.after(call, self.gap.info) {
            self.after_calls.push_back((call.next_ip(), after));
        }
        Some(Path::Ends)
    }

    /// Arriving with `frame` at code that has `rule` confirms the guess, contradicts it, or says
    /// nothing. `height` is that of the frame there, if a guess has found it.
    fn arrive(&mut self, frame: Frame, rule: Rule, height: Option<i32>) -> Option<()> {
        if frame.is_root {
            return Some(());
        }
        let cfa = match rule {
            Rule::Step(step) => Some(step.cfa),
            _ => None,
        };
        let heights = match cfa {
            Some(Cfa::Offset { base: FP, offset }) => (Some(frame.fp_height?), Some(offset)),
            Some(Cfa::Offset { base: SP, offset } | Cfa::Plt { offset, .. }) => {
                (frame.height, Some(offset))
            }
            _ => (frame.height, height),
        };
        if let (Some(ours), Some(theirs)) = heights {
            if ours != theirs {
                return None;
            }
            self.is_confirmed = true;
        }
        Some(())
    }
}
