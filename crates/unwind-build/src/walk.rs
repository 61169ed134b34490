//! A walk that keeps its frames, and can be suspended while a table is built.

use unspool_unwind::{
    Architecture, Cut, End, Frame, Host, Memory, RegisterSet, Rule, RuntimeAddress,
};

/// A walk in progress on the host's architecture.
pub type Walk = GrowingWalk<Host>;

/// A walk in progress on the architecture `A`. It finishes what the kernel walker hands off, and
/// replaces that where BPF is not allowed.
#[derive(Clone, Debug)]
pub struct GrowingWalk<A: Architecture> {
    /// The frames so far, leaf first.
    pub frames: Vec<Frame>,
    /// The stack pointer of each, as [`RegisterSet::sp`] gives it.
    pub stack_pointers: Vec<u64>,
    /// The registers of the last of them.
    pub registers: RegisterSet<A>,
}

impl<A: Architecture> GrowingWalk<A> {
    /// A walk of a thread that was interrupted at `pc`.
    pub fn new(pc: RuntimeAddress, registers: RegisterSet<A>) -> Self {
        Self {
            frames: vec![Frame::interrupted_at(pc)],
            stack_pointers: vec![registers.sp()],
            registers,
        }
    }

    /// Walks to the end. `rule_at` gives the rule at an address, or why the walk ends there. Its
    /// outer error, such as a table that is not built yet, suspends the walk, which can be run
    /// again later. The frames still need [`vet`](crate::vet()).
    pub fn run<E>(
        &mut self,
        memory: &impl Memory,
        mut rule_at: impl FnMut(RuntimeAddress) -> Result<Result<Rule, Cut>, E>,
    ) -> Result<End, E> {
        while let Some(&frame) = self.frames.last() {
            let rule = match rule_at(frame.lookup_address())? {
                Ok(rule) => rule,
                Err(cut) => return Ok(End::Cut(cut)),
            };
            if let Err(end) = self.step(&rule, memory) {
                return Ok(end);
            }
        }
        Ok(End::Cut(Cut::UnknownMapping))
    }

    /// Adds the caller of the last frame, which has `rule`, or says how the walk ends there.
    pub fn step(&mut self, rule: &Rule, memory: &impl Memory) -> Result<(), End> {
        let &frame = self.frames.last().ok_or(End::Cut(Cut::UnknownMapping))?;
        let depth = self.frames.len();
        let caller = unspool_unwind::step(rule, frame, depth, &mut self.registers, memory)?;
        self.frames.push(caller);
        self.stack_pointers.push(self.registers.sp());
        Ok(())
    }
}
