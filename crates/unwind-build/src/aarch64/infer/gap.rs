//! Code that no unwind information describes, and what inference has learned about it so far.

use rustc_hash::FxHashMap;
use unspool_unwind::{Rule, Step};

use super::code::Code;
use crate::aarch64::frame::Frame;
use crate::aarch64::instruction::NOP;

/// What is known before one instruction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    /// Nothing yet.
    Open,
    /// An index into [`Gap::frames`].
    Frame(u32),
    Root,
    Signal,
}

pub(super) struct Gap<'a> {
    pub(super) code: Code,
    /// One for each instruction.
    pub(super) marks: Vec<Mark>,
    pub(super) frames: Vec<Frame>,
    /// The rules of the rest of the file.
    pub(super) outside: &'a dyn Fn(u64) -> Rule,
    /// The frame at the last indirect jump, which the cases of a `switch` share.
    pub(super) switch_frame: Option<Frame>,
}

impl<'a> Gap<'a> {
    pub(super) fn new(code: Code, outside: &'a dyn Fn(u64) -> Rule) -> Self {
        Self {
            marks: vec![Mark::Open; code.words.len()],
            code,
            frames: Vec::new(),
            outside,
            switch_frame: None,
        }
    }

    /// Takes in the `frames` of the instructions that a guess has reached from the one at `first`.
    pub(super) fn settle(&mut self, first: usize, frames: FxHashMap<usize, Frame>) {
        // Neighbours mostly have the same frame, and in order they can share it.
        let mut frames: Vec<_> = frames.into_iter().collect();
        frames.sort_unstable_by_key(|&(index, _)| index);
        for (index, frame) in frames {
            if self.frames.last() != Some(&frame) {
                self.frames.push(frame);
            }
            self.marks[index] = Mark::Frame(self.frames.len() as u32 - 1);
        }
        // A function may start with a no-op in place of a landing pad.
        if let Some(pad) = first.checked_sub(1)
            && self.code.words[pad] == NOP
            && self.marks[pad] == Mark::Open
        {
            self.marks[pad] = self.marks[first];
        }
    }

    /// Each address where the rule changes; none if nothing has been learned.
    pub(super) fn rows(&self) -> Vec<(u64, Rule)> {
        let mut rows = Vec::new();
        let mut in_force = None;
        for (index, &mark) in self.marks.iter().enumerate() {
            let rule = self.rule(mark);
            if in_force != Some(rule) {
                rows.push((self.code.address(index), rule));
                in_force = Some(rule);
            }
        }
        if matches!(rows[..], [(_, Rule::Missing)]) {
            rows.clear();
        }
        rows
    }

    fn rule(&self, mark: Mark) -> Rule {
        match mark {
            Mark::Open => Rule::Missing,
            Mark::Root => Rule::Root,
            Mark::Signal => Rule::Signal,
            Mark::Frame(frame) => match self.frames[frame as usize].step() {
                Some(step) => Rule::Step(Step {
                    inferred: true,
                    ..step
                }),
                // With no rule a walker would try the frame pointer, which would mislead here.
                None => Rule::Unsupported,
            },
        }
    }
}
