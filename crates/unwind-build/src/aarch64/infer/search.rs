//! Goes through a gap, and makes a guess wherever nothing is known yet.

use unspool_unwind::Rule;

use super::code::Code;
use super::gap::{Gap, Mark};
use super::guess::Guess;
use super::stubs;
use crate::aarch64::frame::Frame;
use crate::instructions::Infer;

/// How many instructions are followed for one file. Samples wait for its table.
const BUDGET: usize = 8_000_000;

pub(crate) fn start(entry_point: u64) -> Box<dyn Infer> {
    Box::new(Inference {
        entry_point,
        budget: BUDGET,
    })
}

struct Inference {
    entry_point: u64,
    budget: usize,
}

impl Infer for Inference {
    fn is_spent(&self) -> bool {
        self.budget == 0
    }

    fn rules(
        &mut self,
        code: &[u8],
        start: u64,
        outside: &dyn Fn(u64) -> Rule,
    ) -> Vec<(u64, Rule)> {
        if !start.is_multiple_of(4) || start.checked_add(code.len() as u64).is_none() {
            return Vec::new();
        }
        let mut gap = Gap::new(Code::new(code, start), outside);
        if let Some(indices) = stubs::process_entry(&gap.code, self.entry_point) {
            gap.marks[indices].fill(Mark::Root);
        }
        for indices in stubs::signal_trampolines(&gap.code) {
            gap.marks[indices].fill(Mark::Signal);
        }

        for index in 0..gap.marks.len() {
            if gap.marks[index] != Mark::Open || !gap.code.could_start(index) {
                continue;
            }
            let is_entry = self.try_guess(&mut gap, index, Frame::ENTRY);
            if !is_entry
                && !gap.code.is_called(index)
                && let Some(frame) = gap.switch_frame
            {
                self.try_guess(&mut gap, index, frame);
            }
        }
        gap.rows()
    }
}

impl Inference {
    /// Guesses that the instruction at `index` has `frame`. If that stands, what follows from it is
    /// settled.
    fn try_guess(&mut self, gap: &mut Gap<'_>, index: usize, frame: Frame) -> bool {
        let Some(findings) = Guess::new(gap, &mut self.budget).check(index, frame) else {
            return false;
        };
        gap.settle(index, findings.frames);
        // A function's `switch` ends with it, whereas one case may be followed by another.
        if findings.switch_frame.is_some() || frame == Frame::ENTRY {
            gap.switch_frame = findings.switch_frame;
        }
        true
    }
}
