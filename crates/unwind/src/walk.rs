//! A whole walk, as an iterator that needs no memory but its own.

use crate::architecture::Architecture;
use crate::end::{Cut, End};
use crate::frame::{Frame, RuntimeAddress};
use crate::memory::Memory;
use crate::registers::RegisterSet;
use crate::rule::Rule;
use crate::step::step;

/// The frames of a stack, leaf first.
///
/// It does not allocate, lock or panic. So it is safe in a signal handler if its [`Memory`] and its
/// function for rules are.
pub struct Frames<'a, A: Architecture, M, R> {
    memory: &'a M,
    rule_at: R,
    /// The last frame that was given out, or the leaf before the first.
    frame: Frame,
    registers: RegisterSet<A>,
    /// How many frames have been given out.
    depth: usize,
    end: Option<End>,
}

impl<'a, A, M, R> Frames<'a, A, M, R>
where
    A: Architecture,
    M: Memory,
    R: FnMut(RuntimeAddress) -> Result<Rule, Cut>,
{
    /// Starts at `leaf`, which has `registers`. `rule_at` gives the rule at an address, or why the
    /// walk ends there.
    pub fn new(leaf: Frame, registers: RegisterSet<A>, memory: &'a M, rule_at: R) -> Self {
        Self {
            memory,
            rule_at,
            frame: leaf,
            registers,
            depth: 0,
            end: None,
        }
    }

    /// Writes the next frames to `buffer` until it is full or the walk ends, and returns how many.
    pub fn fill(&mut self, buffer: &mut [Frame]) -> usize {
        for (count, place) in buffer.iter_mut().enumerate() {
            match self.next() {
                Some(frame) => *place = frame,
                None => return count,
            }
        }
        buffer.len()
    }

    /// The registers of the last frame that was given out, until the walk ends.
    pub fn registers(&self) -> &RegisterSet<A> {
        &self.registers
    }

    /// How the walk ended; `None` as long as there may be more frames.
    pub fn end(&self) -> Option<End> {
        self.end
    }

    fn caller(&mut self) -> Result<Frame, End> {
        let rule = (self.rule_at)(self.frame.lookup_address()).map_err(End::Cut)?;
        step(
            &rule,
            self.frame,
            self.depth,
            &mut self.registers,
            self.memory,
        )
    }
}

impl<A, M, R> Iterator for Frames<'_, A, M, R>
where
    A: Architecture,
    M: Memory,
    R: FnMut(RuntimeAddress) -> Result<Rule, Cut>,
{
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        if self.end.is_some() {
            return None;
        }
        if self.depth > 0 {
            match self.caller() {
                Ok(caller) => self.frame = caller,
                Err(end) => {
                    self.end = Some(end);
                    return None;
                }
            }
        }
        self.depth = self.depth.saturating_add(1);
        Some(self.frame)
    }
}
