//! Goes through a gap, and makes a guess wherever nothing is known yet.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic};
use rustc_hash::FxHashSet;
use unspool_unwind::Rule;

use super::code::Code;
use super::gap::Gap;
use super::guess::{Guess, Start};
use super::marks::{Fact, Mark, Marks};
use super::stubs;
use crate::instructions::Infer;
use crate::x86_64::frame::Frame;
use crate::x86_64::instruction::{falls_through, padding_length, starts_with_padding};

/// How many instructions are decoded for one file. Samples wait for its table. OpenBLAS's kernels
/// take half of this.
const BUDGET: usize = 8_000_000;

const HLT: u8 = 0xf4;

pub(crate) fn start(entry_point: u64) -> Box<dyn Infer> {
    Box::new(Inference {
        entry_point,
        budget: BUDGET,
        marks: Marks::default(),
        info: InstructionInfoFactory::new(),
    })
}

/// What is kept from one gap of a file to the next.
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
        let gap = Gap {
            code: Code::new(code, start, self.budget),
            marks: &mut self.marks,
            info: &mut self.info,
            outside,
            switch_frame: None,
            call_targets: FxHashSet::default(),
        };
        let mut search = Search {
            gap,
            follows_known_code: false,
        };
        search.run(start, self.entry_point);
        self.budget = search.gap.code.budget;
        self.marks.rows(start)
    }
}

struct Search<'a> {
    gap: Gap<'a>,
    /// The last guess stood, so the next code is not the rest of a function that was given up.
    follows_known_code: bool,
}

impl Search<'_> {
    fn run(&mut self, start: u64, entry_point: u64) {
        if stubs::starts_process(self.gap.code.from(entry_point)) {
            self.try_guess(entry_point, Frame::ROOT, Start::Unknown);
        }
        let mut address = start;
        while self.gap.code.holds(address) && self.gap.code.budget > 0 {
            address = self.examine(address);
        }
        // A function that is called needs nothing else to confirm it.
        for target in self.gap.call_targets.clone() {
            if self.gap.mark(target) == Some(Mark::Open) {
                self.try_guess(target, Frame::ENTRY, Start::Sure);
            }
        }
    }

    /// Settles what it can of the code that starts at `address`, and returns where to look next.
    fn examine(&mut self, address: u64) -> u64 {
        let position = self.gap.code.position(address);
        let settled = self.gap.marks.settled_length(position);
        if settled > 0 {
            return address + settled as u64;
        }
        let rest = self.gap.code.from(address);
        if starts_with_padding(rest) {
            return address + padding_length(rest) as u64;
        }
        let Some(first) = self.gap.code.instruction(address) else {
            return self.gap.code.past_data(address);
        };

        if let Some(length) = stubs::signal_trampoline(rest) {
            self.settle_signal_trampoline(position, length, &rest[length..]);
            return address + length as u64;
        }
        if let Some(stub) = stubs::plt(rest, address).or_else(|| stubs::vfork(rest, address)) {
            for (instruction, rule) in stub {
                self.gap
                    .settle(instruction.ip()..instruction.next_ip(), rule);
            }
            self.follows_known_code = true;
            return first.next_ip();
        }
        if first.mnemonic() == Mnemonic::Nop {
            return first.next_ip();
        }
        self.follows_known_code = self.try_entry_or_case(&first);
        if self.follows_known_code {
            first.next_ip()
        } else {
            self.skip_run(first)
        }
    }

    /// A handler returns to the trampoline's first byte, and the lookup is for the byte before. A
    /// thread in the system call is stopped on the byte after, unless that starts a function.
    fn settle_signal_trampoline(&mut self, position: usize, length: usize, following: &[u8]) {
        let start = position.saturating_sub(1);
        let mut end = position + length;
        if padding_length(following) > 0 || following.starts_with(&[HLT]) {
            end += 1;
        }
        self.gap
            .marks
            .settle(start, end - start, Fact::Rule(Rule::Signal));
    }

    /// The end of the instructions that `last` falls through to. No function starts among them.
    fn skip_run(&mut self, mut last: Instruction) -> u64 {
        loop {
            let next = last.next_ip();
            let never_returns =
                last.mnemonic() == Mnemonic::Call && self.gap.code.ends_function(&last);
            let is_unsettled = matches!(self.gap.mark(next), Some(Mark::Open | Mark::GivenUp));
            if !falls_through(&last) || never_returns || !is_unsettled {
                return next;
            }
            match self.gap.code.instruction(next) {
                Some(instruction) => last = instruction,
                None => return self.gap.code.past_data(next),
            }
        }
    }

    /// Whether `first` has proved to start a function, or a case of the last `switch`.
    fn try_entry_or_case(&mut self, first: &Instruction) -> bool {
        let address = first.ip();
        let switch_frame = self.gap.switch_frame.take();
        // A case does not start with an indirect jump, whose target it would have to compute first.
        let may_be_case = switch_frame.is_some() && !first.is_jmp_near_indirect();
        let start = if self.gap.code.follows_filler(address) {
            Start::Sure
        } else if self.follows_known_code && !may_be_case {
            Start::Likely
        } else {
            Start::Unknown
        };
        if self.try_guess(address, Frame::ENTRY, start) {
            return true;
        }
        match switch_frame {
            Some(frame) if start != Start::Sure => {
                self.gap.switch_frame = switch_frame;
                self.try_guess(address, frame, Start::Unknown)
            }
            _ => false,
        }
    }

    fn try_guess(&mut self, address: u64, frame: Frame, start: Start) -> bool {
        Guess::new(&mut self.gap, start).settle_if_it_stands(address, frame)
    }
}
