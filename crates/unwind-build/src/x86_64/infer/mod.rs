//! Deduces rules for code that has no unwind information, by following its control flow.
//!
//! Each run of instructions that nothing has reached yet is tried as a function's entry, and then
//! as a case of the last `switch`. [`guess`] says when such a guess stands.

mod code;
mod guess;
mod marks;
mod stubs;

use std::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic};
use rustc_hash::FxHashSet;
use unspool_unwind::{Rule, Step};

use super::frame::Frame;
use super::instruction::{falls_through, padding_length};
use crate::instructions::Infer;
use code::Code;
use guess::{Guess, Start};
use marks::{Fact, Mark, Marks};

/// How many instructions are decoded for one file. Samples wait for its table. OpenBLAS's kernels
/// take half of this.
const BUDGET: usize = 8_000_000;

pub(super) fn start(entry_point: u64) -> Box<dyn Infer> {
    Box::new(Inference {
        entry_point,
        budget: BUDGET,
        marks: Marks::default(),
        info: InstructionInfoFactory::new(),
    })
}

struct Inference {
    entry_point: u64,
    budget: usize,
    marks: Marks,
    info: InstructionInfoFactory,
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
        self.marks.reset(code.len());
        let (code, marks, info) = (
            Code::new(code, start, self.budget),
            &mut self.marks,
            &mut self.info,
        );
        let mut gap = Gap {
            code,
            marks,
            info,
            outside,
            dispatch: None,
            is_in_step: false,
            callees: FxHashSet::default(),
            retraced: Vec::new(),
        };
        if stubs::starts_process(gap.code.from(self.entry_point)) {
            gap.try_guess(self.entry_point, Frame::ROOT, Start::Unknown);
        }
        let mut address = start;
        while gap.code.holds(address) && gap.code.budget > 0 {
            address = gap.examine(address);
        }
        for callee in gap.callees.clone() {
            if gap.mark(callee) == Some(Mark::Open) {
                gap.try_guess(callee, Frame::ENTRY, Start::Sure);
            }
        }
        self.budget = gap.code.budget;
        self.marks
            .rows()
            .into_iter()
            .map(|(at, rule)| (start + at as u64, rule))
            .collect()
    }
}

struct Gap<'a> {
    code: Code<'a>,
    marks: &'a mut Marks,
    info: &'a mut InstructionInfoFactory,
    outside: &'a dyn Fn(u64) -> Rule,
    /// The frame at the last indirect jump, which the cases of a `switch` share.
    dispatch: Option<Frame>,
    /// The last guess stood, so the next code is not the rest of a function that was given up.
    is_in_step: bool,
    /// The targets of calls, within this stretch.
    callees: FxHashSet<u64>,
    /// The rules that the current guess has worked out backwards.
    retraced: Vec<(Range<u64>, Step)>,
}

impl Gap<'_> {
    /// Settles what it can of the code that starts at `address`, and returns where to look next.
    fn examine(&mut self, address: u64) -> u64 {
        let (at, rest) = (self.code.position(address), self.code.from(address));
        match self.marks.settled_length(at) {
            0 if padding_length(&rest[..rest.len().min(16)]) > 0 => {
                return address + padding_length(rest) as u64;
            }
            0 => {}
            length => return address + length as u64,
        }
        let Some(mut last) = self.code.instruction(address) else {
            return self.code.past_data(address);
        };
        if let Some(length) = stubs::signal_trampoline(rest) {
            // A handler returns to the first byte, and the lookup is for the byte before. A thread
            // in the system call is stopped on the byte after, unless that starts a function.
            let after =
                usize::from(padding_length(&rest[length..]) > 0 || rest.get(length) == Some(&0xf4));
            self.marks.settle(
                at.saturating_sub(1),
                at.min(1) + length + after,
                Fact::Stub(Rule::Signal),
            );
            return address + length as u64;
        } else if let Some(stub) = stubs::plt(rest, address).or_else(|| stubs::vfork(rest, address))
        {
            for (instruction, rule) in stub {
                self.marks.settle(
                    self.code.position(instruction.ip()),
                    instruction.len(),
                    Fact::Stub(rule),
                );
            }
            self.is_in_step = true;
            return last.next_ip();
        }
        if last.mnemonic() == Mnemonic::Nop || self.try_entry_or_case(&last) {
            return last.next_ip();
        }
        while falls_through(&last)
            && !(last.mnemonic() == Mnemonic::Call && self.code.ends_function(&last, false))
            && matches!(self.mark(last.next_ip()), Some(Mark::Open | Mark::GivenUp))
        {
            let Some(next) = self.code.instruction(last.next_ip()) else {
                return self.code.past_data(last.next_ip());
            };
            last = next;
        }
        last.next_ip()
    }

    fn try_entry_or_case(&mut self, first: &Instruction) -> bool {
        let (address, dispatch) = (first.ip(), self.dispatch.take());
        let start = match dispatch {
            _ if self.code.follows_filler(address) => Start::Sure,
            // No case of a `switch` knows where to jump without computing it.
            _ if self.is_in_step && first.is_jmp_near_indirect() => Start::Likely,
            None if self.is_in_step => Start::Likely,
            _ => Start::Unknown,
        };
        self.is_in_step = self.try_guess(address, Frame::ENTRY, start) || {
            self.dispatch = dispatch.filter(|_| start != Start::Sure);
            self.dispatch
                .is_some_and(|frame| self.try_guess(address, frame, Start::Unknown))
        };
        self.is_in_step
    }

    fn try_guess(&mut self, address: u64, frame: Frame, start: Start) -> bool {
        let dispatch = self.dispatch;
        let stands = Guess::new(self, start).stands(address, frame);
        let retraced = std::mem::take(&mut self.retraced);
        if stands {
            self.marks.accept_guess();
            // They hold on every path, whereas the guess has seen only those on which it could
            // follow the CFA.
            for (addresses, step) in retraced {
                let at = self.code.position(addresses.start);
                self.marks.settle(
                    at,
                    (addresses.end - addresses.start) as usize,
                    Fact::Stub(Rule::Step(step)),
                );
            }
        } else {
            self.marks.reject_guess(0);
            self.dispatch = dispatch;
        }
        stands
    }

    fn mark(&self, address: u64) -> Option<Mark> {
        self.marks.get(self.code.position(address))
    }
}
