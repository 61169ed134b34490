//! What inference has learned about each byte of a stretch of code.

use rustc_hash::FxHashMap;
use unspool_unwind::Rule;

use crate::x86_64::frame::Frame;

/// An instruction is given up after this many failed guesses have reached it, which keeps the work
/// linear.
const MAX_FAILURES: u16 = 6;
const FIRST_FACT: u16 = MAX_FAILURES + 1;
const GUESSED: u16 = 1 << 15;

/// What holds before an instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Fact {
    Frame(Frame),
    Stub(Rule),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FactId(u16);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    Open,
    GivenUp,
    /// The guess being followed has reached the instruction that starts here.
    Guessed(FactId),
    Settled(FactId),
}

#[derive(Default)]
pub(super) struct Marks {
    /// For each byte, a count of failures or a fact's id.
    cells: Vec<u16>,
    /// The current guess's instructions: position, length, and the cell that was there.
    guessed: Vec<(u32, u8, u16)>,
    facts: Vec<(Fact, Rule)>,
    ids: FxHashMap<Fact, FactId>,
}

impl Marks {
    /// Starts on another stretch. The facts keep their ids.
    pub(super) fn reset(&mut self, length: usize) {
        self.cells = vec![0; length];
    }

    /// `None` once the ids have run out.
    pub(super) fn intern(&mut self, fact: Fact) -> Option<FactId> {
        if let Some(&id) = self.ids.get(&fact) {
            return Some(id);
        }
        let id = Some(FIRST_FACT + self.facts.len() as u16)
            .filter(|&id| id < GUESSED)
            .map(FactId)?;
        let rule = match fact {
            Fact::Frame(frame) => frame.rule(),
            Fact::Stub(rule) => rule,
        };
        self.facts.push((fact, rule));
        self.ids.insert(fact, id);
        Some(id)
    }

    pub(super) fn rule(&self, id: FactId) -> &Rule {
        &self.facts[usize::from(id.0 - FIRST_FACT)].1
    }

    pub(super) fn frame(&self, id: FactId) -> Option<Frame> {
        match self.facts[usize::from(id.0 - FIRST_FACT)].0 {
            Fact::Frame(frame) => Some(frame),
            Fact::Stub(_) => None,
        }
    }

    #[inline]
    pub(super) fn get(&self, at: usize) -> Option<Mark> {
        Some(match *self.cells.get(at)? {
            ..MAX_FAILURES => Mark::Open,
            MAX_FAILURES => Mark::GivenUp,
            cell @ GUESSED.. => Mark::Guessed(FactId(cell - GUESSED)),
            cell => Mark::Settled(FactId(cell)),
        })
    }

    /// How many bytes from `at` on are settled.
    pub(super) fn settled_length(&self, at: usize) -> usize {
        self.cells
            .iter()
            .skip(at)
            .take_while(|&&cell| cell >= FIRST_FACT)
            .count()
    }

    #[inline]
    pub(super) fn guess(&mut self, at: usize, length: usize, id: FactId) {
        let before = std::mem::replace(&mut self.cells[at], id.0 + GUESSED);
        self.guessed.push((at as u32, length as u8, before));
    }

    /// How many marks the current guess has made.
    pub(super) fn guessed(&self) -> usize {
        self.guessed.len()
    }

    pub(super) fn accept_guess(&mut self) {
        for (at, length, _) in self.guessed.drain(..) {
            let instruction = &mut self.cells[at as usize..][..length.into()];
            let id = instruction[0] & !GUESSED;
            instruction[0] = id;
            // A jump can land inside an instruction, past a prefix.
            instruction[1..]
                .iter_mut()
                .for_each(|cell| *cell = if *cell < FIRST_FACT { id } else { *cell });
        }
    }

    /// Takes back all but the first `kept` marks of the current guess.
    pub(super) fn reject_guess(&mut self, kept: usize) {
        for (at, _, before) in self.guessed.drain(kept..).rev() {
            self.cells[at as usize] = before + u16::from(before < MAX_FAILURES);
        }
    }

    /// Settles `length` bytes from `at`, or as many as there are.
    pub(super) fn settle(&mut self, at: usize, length: usize, fact: Fact) {
        if let Some(id) = self.intern(fact) {
            self.cells
                .iter_mut()
                .skip(at)
                .take(length)
                .for_each(|cell| *cell = id.0);
        }
    }

    /// Each position where the settled rule changes, from [`Rule::Missing`] at first.
    pub(super) fn rows(&self) -> Vec<(usize, Rule)> {
        let (mut rows, mut at) = (Vec::<(usize, Rule)>::new(), 0);
        for run in self.cells.chunk_by(|a, b| a == b) {
            let rule = if run[0] < FIRST_FACT {
                &Rule::Missing
            } else {
                self.rule(FactId(run[0]))
            };
            if rule != rows.last().map_or(&Rule::Missing, |(_, last)| last) {
                rows.push((at, *rule));
            }
            at += run.len();
        }
        rows
    }
}
