//! Follows every path from a guessed frame. The guess stands if no path contradicts it.
//!
//! A call that never returns is followed by unrelated code. So what follows a call is taken up
//! last, as a part of its own, and a contradiction there undoes only that part.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use unspool_unwind::Rule;
use unspool_unwind::aarch64::{ENTRY, FP, LINK, SP};

use super::gap::{Gap, Mark};
use crate::aarch64::frame::Frame;
use crate::aarch64::instruction::Instruction;
use crate::instructions::Flow;

/// What follows from a guess.
#[derive(Default)]
pub(super) struct Findings {
    /// The frame before each instruction that it has reached, by the instruction's index.
    pub(super) frames: FxHashMap<usize, Frame>,
    /// The frame at its last indirect jump that is no tail call.
    pub(super) switch_frame: Option<Frame>,
}

pub(super) struct Guess<'a> {
    gap: &'a Gap<'a>,
    /// How many more instructions may be followed.
    budget: &'a mut usize,
    findings: Findings,
    /// The entries of [`Findings::frames`] as they were before the current part changed them.
    replaced: Vec<(usize, Option<Frame>)>,
    /// The addresses that the current part has yet to follow, each with its frame.
    pending: Vec<(u64, Frame)>,
    /// The indices of the instructions where further parts start, each with its frame.
    after_calls: VecDeque<(usize, Frame)>,
}

impl<'a> Guess<'a> {
    pub(super) fn new(gap: &'a Gap<'a>, budget: &'a mut usize) -> Self {
        Self {
            gap,
            budget,
            findings: Findings::default(),
            replaced: Vec::new(),
            pending: Vec::new(),
            after_calls: VecDeque::new(),
        }
    }

    /// What follows if the instruction at `index` has `frame`; `None` on a contradiction.
    pub(super) fn check(mut self, index: usize, frame: Frame) -> Option<Findings> {
        self.follow_part(index, frame)?;
        while let Some((index, frame)) = self.after_calls.pop_front() {
            let calls_before = self.after_calls.len();
            let switch_frame_before = self.findings.switch_frame;
            if self.follow_part(index, frame).is_none() {
                self.restore_frames();
                self.after_calls.truncate(calls_before);
                self.findings.switch_frame = switch_frame_before;
            }
        }
        Some(self.findings)
    }

    fn restore_frames(&mut self) {
        while let Some((index, before)) = self.replaced.pop() {
            match before {
                Some(frame) => self.findings.frames.insert(index, frame),
                None => self.findings.frames.remove(&index),
            };
        }
    }

    /// Follows every path from `first` as far as its next call. `None` on a contradiction.
    fn follow_part(&mut self, first: usize, frame: Frame) -> Option<()> {
        self.replaced.clear();
        self.pending.clear();
        self.pending.push((self.gap.code.address(first), frame));
        while let Some((address, frame)) = self.pending.pop() {
            *self.budget = self.budget.checked_sub(1)?;
            let Some(index) = self.gap.code.index(address) else {
                if !agrees(&frame, (self.gap.outside)(address)) {
                    return None;
                }
                continue;
            };
            match self.gap.marks[index] {
                Mark::Open => self.visit(index, frame)?,
                Mark::Frame(settled) => {
                    frame.meet(self.gap.frames[settled as usize])?;
                }
                Mark::Root | Mark::Signal => {}
            }
        }
        Some(())
    }

    /// Notes that the instruction at `index` is reached with `frame`, and where that leads.
    fn visit(&mut self, index: usize, mut frame: Frame) -> Option<()> {
        let before = self.findings.frames.get(&index).copied();
        if let Some(before) = before {
            frame = frame.meet(before)?;
            if frame == before {
                return Some(());
            }
        }
        self.findings.frames.insert(index, frame);
        self.replaced.push((index, before));

        let code = &self.gap.code;
        let instruction = code.instruction(index);
        let next = code.address(index + 1);
        match instruction.flow() {
            Flow::Next if starts_second_frame(instruction, &frame) => return None,
            Flow::Next => self.pending.push((next, frame.after(instruction))),
            Flow::Call(_) if !frame.has_saved_link() => return None,
            Flow::Call(_) if code.starts_function(index + 1) => {}
            Flow::Call(_) => self
                .after_calls
                .push_back((index + 1, frame.after(instruction))),
            Flow::Jump(target) => self.pending.push((target, frame)),
            Flow::Branch(target) => {
                self.pending.push((target, frame));
                self.pending.push((next, frame));
            }
            Flow::Return if !frame.can_return() => return None,
            Flow::JumpIndirect if !frame.can_return() => self.findings.switch_frame = Some(frame),
            Flow::JumpIndirect | Flow::Return | Flow::Trap => {}
        }
        Some(())
    }
}

/// Whether `instruction` belongs to a prologue, although `frame` is past its own. Then the path has
/// run into the next function.
fn starts_second_frame(instruction: Instruction, frame: &Frame) -> bool {
    if !frame.has_saved_link() {
        return false;
    }
    match instruction {
        Instruction::Access(access) => {
            let stores_record = !access.is_load && access.registers == [Some(FP), Some(LINK)];
            let pushes = access.base == SP && access.advance < 0;
            stores_record || (pushes && frame.has_called())
        }
        Instruction::Add {
            to: SP,
            from: SP,
            amount: ..0,
        } => frame.has_called() && !frame.has_frame_pointer(),
        _ => false,
    }
}

/// Whether code with `rule` can be reached with `frame`.
fn agrees(frame: &Frame, rule: Rule) -> bool {
    match (frame.step(), rule) {
        (Some(ours), Rule::Step(theirs)) if theirs.cfa == ENTRY.cfa => ours.cfa == theirs.cfa,
        _ => true,
    }
}
