//! Deduces rules for code that has no unwind information, by following its control flow: PLTs, the
//! vDSO, start files, and whole programs built without it.
//!
//! Each instruction that nothing has reached yet is tried as a function's entry, and then as a case
//! of the last `switch`. The guess stands if no path contradicts it. A call that never returns is
//! followed by unrelated code, so what follows a call is taken up last, and a contradiction there
//! undoes only that part.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_unwind::aarch64::{ENTRY, FP, LINK, SP};
use unspool_unwind::{Rule, Step};

use super::frame::Frame;
use super::instruction::{Access, Instruction, NOP, decode, words};
use crate::instructions::{Flow, Infer};

/// How many instructions are followed for one file. Samples wait for its table.
const BUDGET: usize = 8_000_000;

/// `mov x8, #139` (`rt_sigreturn`), `svc #0`
const SIGNAL_TRAMPOLINE: [u32; 2] = [0xd280_1168, 0xd400_0001];
/// `mov x30, #0` and `mov x0, sp`
const STARTS_PROCESS: [u32; 2] = [0xd280_001e, 0x9100_03e0];
/// `paciasp`, `pacibsp` and `bti c`
const STARTS_FUNCTION: [u32; 3] = [0xd503_233f, 0xd503_237f, 0xd503_245f];

pub(super) fn start(entry_point: u64) -> Box<dyn Infer> {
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
        let mut gap = Gap::new(code, start, outside);
        gap.settle_stubs(self.entry_point);
        for index in 0..gap.words.len() {
            if gap.marks[index] == Mark::Open && gap.could_start(index) {
                let dispatch = gap
                    .dispatch
                    .filter(|_| !gap.callees.contains(&gap.address(index)));
                let mut guesses = [Frame::ENTRY].into_iter().chain(dispatch);
                guesses.any(|frame| gap.try_guess(index, frame, &mut self.budget));
            }
        }
        gap.rows()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Open,
    /// An index into [`Gap::frames`].
    Frame(u32),
    Root,
    Signal,
}

#[derive(Default)]
struct Guess {
    /// The frame before each instruction that it has reached.
    found: FxHashMap<usize, Frame>,
    /// What the last part has replaced there.
    changes: Vec<(usize, Option<Frame>)>,
    after_calls: VecDeque<(usize, Frame)>,
    dispatch: Option<Frame>,
}

struct Gap<'a> {
    start: u64,
    words: Vec<u32>,
    marks: Vec<Mark>,
    frames: Vec<Frame>,
    outside: &'a dyn Fn(u64) -> Rule,
    /// The targets of calls.
    callees: FxHashSet<u64>,
    /// Those of conditional branches, which are inside functions.
    labels: FxHashSet<u64>,
    /// The frame at the last indirect jump, which the cases of a `switch` share.
    dispatch: Option<Frame>,
}

impl<'a> Gap<'a> {
    fn new(code: &[u8], start: u64, outside: &'a dyn Fn(u64) -> Rule) -> Self {
        let (mut callees, mut labels) = (FxHashSet::default(), FxHashSet::default());
        for (_, instruction) in decode(code, start) {
            match instruction.flow() {
                Flow::Call(target) => callees.extend(target),
                Flow::Branch(target) => _ = labels.insert(target),
                _ => {}
            }
        }
        let (words, marks) = (words(code).collect(), vec![Mark::Open; code.len() / 4]);
        Self {
            start,
            words,
            marks,
            frames: Vec::new(),
            outside,
            callees,
            labels,
            dispatch: None,
        }
    }

    /// Whether a function or a case could start here.
    fn could_start(&self, index: usize) -> bool {
        let before = (0..index).rev().take(16).find(|&at| self.words[at] != NOP);
        let follows_end = match before.map_or(Flow::Trap, |before| self.instruction(before).flow())
        {
            Flow::Next | Flow::Branch(_) => STARTS_FUNCTION.contains(&self.words[index]),
            Flow::Call(_) => self.starts_function(index),
            _ => self.instruction(index).flow() != Flow::Trap,
        };
        let address = self.address(index);
        ![0, NOP].contains(&self.words[index])
            && (self.callees.contains(&address) || follows_end && !self.labels.contains(&address))
    }

    fn address(&self, index: usize) -> u64 {
        self.start + 4 * index as u64
    }

    fn index(&self, address: u64) -> Option<usize> {
        Some((address.wrapping_sub(self.start) / 4) as usize)
            .filter(|&index| index < self.words.len())
    }

    fn instruction(&self, index: usize) -> Instruction {
        Instruction::decode(self.words[index], self.address(index))
    }

    fn settle_stubs(&mut self, entry_point: u64) {
        if let Some(first) = self.index(entry_point) {
            let is_straight = |&index: &usize| {
                matches!(self.instruction(index).flow(), Flow::Next | Flow::Call(_))
            };
            let end = (first..self.words.len())
                .take(32)
                .find(|index| !is_straight(index))
                .map_or(first, |last| last + 1);
            // The entry point of a shared library is often just its first function.
            if self.words[first..end]
                .iter()
                .take(6)
                .any(|word| STARTS_PROCESS.contains(word))
            {
                self.marks[first..end].fill(Mark::Root);
            }
        }
        for index in (0..self.words.len())
            .filter(|&index| self.words[index..].starts_with(&SIGNAL_TRAMPOLINE))
        {
            // A handler returns to the first instruction, and the lookup is for the one before. A
            // thread in the system call is stopped on the one after.
            let is_filler = |at: usize| {
                self.words
                    .get(at)
                    .is_some_and(|word| [0, NOP].contains(word))
            };
            let first = index
                .checked_sub(1)
                .filter(|&before| is_filler(before))
                .unwrap_or(index);
            self.marks[first..index + 2 + usize::from(is_filler(index + 2))].fill(Mark::Signal);
        }
    }

    fn try_guess(&mut self, index: usize, frame: Frame, budget: &mut usize) -> bool {
        let mut guess = Guess::default();
        if self.follow(&mut guess, index, frame, budget).is_none() {
            return false;
        }
        while let Some((index, frame)) = guess.after_calls.pop_front() {
            let (calls, dispatch) = (guess.after_calls.len(), guess.dispatch);
            if self.follow(&mut guess, index, frame, budget).is_none() {
                for (index, before) in guess.changes.drain(..).rev() {
                    guess.found.remove(&index);
                    guess.found.extend(before.map(|before| (index, before)));
                }
                guess.after_calls.truncate(calls);
                guess.dispatch = dispatch;
            }
        }
        let Guess {
            found, dispatch, ..
        } = guess;
        let mut found: Vec<_> = found.into_iter().collect();
        found.sort_unstable_by_key(|&(index, _)| index);
        for (index, frame) in found {
            if self.frames.last() != Some(&frame) {
                self.frames.push(frame);
            }
            self.marks[index] = Mark::Frame(self.frames.len() as u32 - 1);
        }
        // A function may start with a no-op in place of a landing pad.
        if let Some(pad) = index
            .checked_sub(1)
            .filter(|&at| self.words[at] == NOP && self.marks[at] == Mark::Open)
        {
            self.marks[pad] = self.marks[index];
        }
        self.dispatch = dispatch.or(self.dispatch.filter(|_| frame != Frame::ENTRY));
        true
    }

    /// Follows every path from `first` as far as its next call. `None` on a contradiction.
    fn follow(
        &self,
        guess: &mut Guess,
        first: usize,
        frame: Frame,
        budget: &mut usize,
    ) -> Option<()> {
        let Guess {
            found,
            changes,
            after_calls,
            dispatch,
        } = guess;
        changes.clear();
        let mut pending = vec![(self.address(first), frame)];
        while let Some((address, mut frame)) = pending.pop() {
            *budget = budget.checked_sub(1)?;
            let Some(index) = self.index(address) else {
                agrees(&frame, (self.outside)(address)).then_some(())?;
                continue;
            };
            match (self.marks[index], found.get(&index)) {
                (Mark::Frame(known), _) => drop(frame.meet(self.frames[known as usize])?),
                (Mark::Root | Mark::Signal, _) => {}
                (Mark::Open, Some(&before)) if frame.meet(before)? == before => {}
                (Mark::Open, before) => {
                    frame = before.map_or(Some(frame), |&before| frame.meet(before))?;
                    changes.push((index, found.insert(index, frame)));
                    let instruction = self.instruction(index);
                    let next = (address + 4, frame.after(instruction));
                    match instruction.flow() {
                        Flow::Next
                            if frame.has_saved_link() && starts_frame(instruction, &frame) =>
                        {
                            return None;
                        }
                        Flow::Next => pending.push(next),
                        Flow::Call(_) if !frame.has_saved_link() => return None,
                        Flow::Call(_) => after_calls.extend(
                            (!self.starts_function(index + 1)).then_some((index + 1, next.1)),
                        ),
                        Flow::Jump(target) => pending.push((target, frame)),
                        Flow::Branch(target) => pending.extend([(target, frame), next]),
                        Flow::Return if !frame.is_gone() => return None,
                        Flow::JumpIndirect if !frame.is_gone() => *dispatch = Some(frame),
                        Flow::JumpIndirect | Flow::Return | Flow::Trap => {}
                    }
                }
            }
        }
        Some(())
    }

    /// Whether another function plainly starts here, so that the call before it never returns.
    fn starts_function(&self, index: usize) -> bool {
        let first = (index..self.words.len())
            .take(16)
            .find(|&at| self.words[at] != NOP);
        let Some(first) = first else { return true };
        let has_prologue = (first..self.words.len())
            .take(8)
            .map(|at| self.instruction(at))
            .find_map(|next| match next {
                Instruction::Access(access) if access.registers.contains(&Some(LINK)) => {
                    Some(!access.is_load)
                }
                Instruction::Access(Access {
                    base: SP,
                    advance: ..0,
                    ..
                })
                | Instruction::Add {
                    to: SP,
                    from: SP,
                    amount: ..0,
                } => Some(true),
                Instruction::Transfer(_) => Some(false),
                _ => None,
            });
        has_prologue == Some(true)
            || STARTS_FUNCTION.contains(&self.words[first])
            || self.callees.contains(&self.address(first))
    }

    fn rows(&self) -> Vec<(u64, Rule)> {
        let rule = |mark: &Mark| match *mark {
            Mark::Open => Rule::Missing,
            Mark::Root => Rule::Root,
            Mark::Signal => Rule::Signal,
            // A frame pointer would mislead where the frame was followed and lost.
            Mark::Frame(frame) => {
                (self.frames[frame as usize].step()).map_or(Rule::Unsupported, |step| {
                    Rule::Step(Step {
                        inferred: true,
                        ..step
                    })
                })
            }
        };
        let mut rows: Vec<_> = self
            .marks
            .iter()
            .enumerate()
            .map(|(index, mark)| (self.address(index), rule(mark)))
            .collect();
        rows.dedup_by_key(|row| row.1);
        if matches!(rows[..], [(_, Rule::Missing)]) {
            Vec::new()
        } else {
            rows
        }
    }
}

/// Whether an instruction belongs to a prologue that `frame` is past.
fn starts_frame(instruction: Instruction, frame: &Frame) -> bool {
    match instruction {
        Instruction::Access(store)
            if !store.is_load && store.registers == [Some(FP), Some(LINK)] =>
        {
            true
        }
        Instruction::Access(store) => frame.has_called() && store.base == SP && store.advance < 0,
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
