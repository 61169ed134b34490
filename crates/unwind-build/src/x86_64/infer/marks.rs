//! What inference has learned about each byte of a stretch of code.
//!
//! Each byte has a cell of 16 bits. It counts the guesses that have failed there, until one of them
//! reaches it and leaves the id of a fact. The top bit is set as long as that guess may still fail.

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
    /// A rule that does not come from following a frame.
    Rule(Rule),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FactId(u16);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    /// Nothing is known yet.
    Open,
    /// Too many guesses have failed here.
    GivenUp,
    /// The guess being followed has reached the instruction that starts here.
    Guessed(FactId),
    Settled(FactId),
}

/// An instruction that the current guess has reached.
struct Guessed {
    position: u32,
    length: u8,
    cell_before: u16,
}

#[derive(Default)]
pub(super) struct Marks {
    cells: Vec<u16>,
    guessed: Vec<Guessed>,
    /// Each fact and its rule, in order of their ids.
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
        let id = FactId(FIRST_FACT + self.facts.len() as u16);
        if id.0 >= GUESSED {
            return None;
        }
        let rule = match fact {
            Fact::Frame(frame) => frame.rule(),
            Fact::Rule(rule) => rule,
        };
        self.facts.push((fact, rule));
        self.ids.insert(fact, id);
        Some(id)
    }

    pub(super) fn rule(&self, id: FactId) -> &Rule {
        let (_, rule) = &self.facts[usize::from(id.0 - FIRST_FACT)];
        rule
    }

    pub(super) fn frame(&self, id: FactId) -> Option<Frame> {
        let (fact, _) = self.facts[usize::from(id.0 - FIRST_FACT)];
        match fact {
            Fact::Frame(frame) => Some(frame),
            Fact::Rule(_) => None,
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
        self.guessed.push(Guessed {
            position: at as u32,
            length: length as u8,
            cell_before: self.cells[at],
        });
        self.cells[at] = id.0 + GUESSED;
    }

    /// How many marks the current guess has made.
    pub(super) fn guessed(&self) -> usize {
        self.guessed.len()
    }

    pub(super) fn accept_guess(&mut self) {
        for guessed in self.guessed.drain(..) {
            let cells = &mut self.cells[guessed.position as usize..][..guessed.length.into()];
            let id = cells[0] & !GUESSED;
            cells[0] = id;
            // A jump can land inside an instruction, past a prefix. That byte keeps its own fact.
            for cell in &mut cells[1..] {
                if *cell < FIRST_FACT {
                    *cell = id;
                }
            }
        }
    }

    /// Takes back all but the first `kept` marks of the current guess, and counts their failure.
    pub(super) fn reject_guess(&mut self, kept: usize) {
        for guessed in self.guessed.drain(kept..).rev() {
            self.cells[guessed.position as usize] = match guessed.cell_before {
                failures @ ..MAX_FAILURES => failures + 1,
                other => other,
            };
        }
    }

    /// Settles `length` bytes from `at`, or as many as there are.
    pub(super) fn settle(&mut self, at: usize, length: usize, fact: Fact) {
        if let Some(id) = self.intern(fact) {
            for cell in self.cells.iter_mut().skip(at).take(length) {
                *cell = id.0;
            }
        }
    }

    /// Each address where the settled rule changes, from [`Rule::Missing`] at first. The stretch
    /// lies at `start`.
    pub(super) fn rows(&self, start: u64) -> Vec<(u64, Rule)> {
        let mut rows = Vec::new();
        let mut in_force = &Rule::Missing;
        let mut position = 0;
        for run in self.cells.chunk_by(|a, b| a == b) {
            let rule = match run[0] {
                ..FIRST_FACT => &Rule::Missing,
                id => self.rule(FactId(id)),
            };
            if rule != in_force {
                rows.push((start + position as u64, *rule));
                in_force = rule;
            }
            position += run.len();
        }
        rows
    }
}
