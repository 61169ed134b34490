//! The true call stack, kept from the calls, returns and signals that a thread is seen to make. No
//! unwind information enters it. It does not follow `longjmp` or exceptions.

use unspool_unwind::{Frame, RuntimeAddress};

use super::live_memory::LiveMemory;
use crate::machine::{Machine, ThreadState};

const AARCH64_LINK_REGISTER: usize = 30;
const X86_64_LONGEST_INSTRUCTION: u64 = 15;

pub(super) struct ShadowStack {
    machine: Machine,
    /// Root first.
    waiting: Vec<Waiting>,
}

/// A frame that has made a call or been interrupted by a signal.
struct Waiting {
    frame: Frame,
    /// The stack pointer with which it will go on.
    sp: u64,
}

impl ShadowStack {
    /// The stack at a program's entry point.
    pub(super) fn new(machine: Machine) -> Self {
        Self {
            machine,
            waiting: Vec::new(),
        }
    }

    /// Notes that one instruction has led from `before` to `now`.
    pub(super) fn follow(&mut self, before: &ThreadState, now: &ThreadState, memory: &LiveMemory) {
        let sp = now.registers[self.machine.sp()];
        let goes_on = |last: &mut Waiting| last.frame.pc().0 == now.pc && last.sp == sp;
        if self.waiting.pop_if(goes_on).is_none() && self.was_call(before, now, memory) {
            self.waiting.push(self.caller_at_entry(now, memory));
        }
    }

    /// Notes that a signal has stopped the thread at `before`, and that `now` is the first
    /// instruction of its handler, which will return to a trampoline.
    pub(super) fn enter_handler(
        &mut self,
        before: &ThreadState,
        now: &ThreadState,
        memory: &LiveMemory,
    ) {
        self.waiting.push(Waiting {
            frame: Frame::interrupted_at(RuntimeAddress(before.pc)),
            sp: before.registers[self.machine.sp()],
        });
        self.waiting.push(self.caller_at_entry(now, memory));
    }

    /// If the thread is in a signal's trampoline, where it will go on.
    pub(super) fn resumption(&self) -> Option<u64> {
        let frame = self.waiting.last()?.frame;
        frame.is_interrupted().then_some(frame.pc().0)
    }

    /// How many frames are waiting.
    pub(super) fn depth(&self) -> usize {
        self.waiting.len()
    }

    /// The stack of the thread, which is at `pc`, leaf first.
    pub(super) fn frames(&self, pc: u64) -> Vec<Frame> {
        let mut frames = vec![Frame::interrupted_at(RuntimeAddress(pc))];
        frames.extend(self.waiting.iter().rev().map(|waiting| waiting.frame));
        frames
    }

    /// The stack pointers of the frames that signals have interrupted, perhaps on another stack.
    pub(super) fn interrupted_stack_pointers(&self) -> Vec<u64> {
        let interrupted = self.waiting.iter().filter(|it| it.frame.is_interrupted());
        interrupted.map(|waiting| waiting.sp).collect()
    }

    /// A call is known by its effect: it jumps, and leaves the address that follows it where
    /// return addresses are kept.
    fn was_call(&self, before: &ThreadState, now: &ThreadState, memory: &LiveMemory) -> bool {
        let sp = self.machine.sp();
        if self.machine == Machine::X86_64 && now.registers[sp] != before.registers[sp] - 8 {
            return false;
        }
        let return_address = self.caller_at_entry(now, memory).frame.pc().0;
        let length = return_address.wrapping_sub(before.pc);
        let follows = match self.machine {
            Machine::X86_64 => (1..=X86_64_LONGEST_INSTRUCTION).contains(&length),
            Machine::Aarch64 => length == 4,
        };
        follows && now.pc != return_address
    }

    /// The caller, if `now` is the first instruction of a function.
    fn caller_at_entry(&self, now: &ThreadState, memory: &LiveMemory) -> Waiting {
        let sp = now.registers[self.machine.sp()];
        match self.machine {
            Machine::X86_64 => Waiting {
                frame: Frame::returning_to(RuntimeAddress(memory.word(sp))),
                sp: sp + 8,
            },
            Machine::Aarch64 => Waiting {
                frame: Frame::returning_to(RuntimeAddress(now.registers[AARCH64_LINK_REGISTER])),
                sp,
            },
        }
    }
}
