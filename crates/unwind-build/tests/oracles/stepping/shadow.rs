//! The true call stack, kept from the calls, returns and signals that a thread is seen to make. No
//! unwind information enters it.

use std::collections::HashSet;

use unspool_unwind::{Frame, Memory, RuntimeAddress};

use super::process::Process;
use super::tally::Tally;
use super::tracer::{Arrival, Observer};
use super::{Instruction, Kind, State};

#[derive(Clone, Default)]
pub(crate) struct Shadow {
    /// Each waiting frame, root first, with the address of the stack slot that it waits on.
    frames: Vec<(Frame, u64)>,
    /// Every return address that was ever pushed, and where.
    calls: HashSet<(u64, u64)>,
}

impl Shadow {
    fn push(&mut self, frame: Frame, slot: u64) {
        self.calls.insert((frame.pc().0, slot));
        self.frames.push((frame, slot));
    }

    /// A return, a `longjmp` or an exception ends the frames below the new stack pointer. That
    /// holds across stacks as long as an alternate signal stack lies below the thread's own.
    fn leave_to(&mut self, sp: u64) {
        while self.frames.pop_if(|&mut (_, slot)| slot < sp).is_some() {}
    }
}

impl Observer for Tally {
    type Thread = Shadow;

    fn before_instruction(
        &mut self,
        shadow: &mut Shadow,
        process: &Process,
        how: Arrival,
        now: &State,
    ) {
        let read = |address| process.read(RuntimeAddress(address)).unwrap();
        let interrupted_at = |pc| Frame::interrupted_at(RuntimeAddress(pc));
        let returning_to = |pc| Frame::returning_to(RuntimeAddress(pc));
        let slot = now.slot();
        match how {
            Arrival::Unseen => {}
            Arrival::Handler => {
                // The kernel knows where the thread resumes, which for a restarted system call is
                // not where it was.
                let (trampoline, resumes) = now.after_handler(process);
                shadow.push(interrupted_at(resumes), slot + 8);
                shadow.push(returning_to(trampoline), slot);
            }
            Arrival::SignalReturn => assert_eq!(
                shadow.frames.pop().map(|(frame, _)| frame.pc().0),
                Some(now.pc())
            ),
            Arrival::Executed(Instruction { end, kind }) => match kind {
                Kind::Call(_) => shadow.push(returning_to(end), slot),
                // musl's `sigsetjmp` keeps its return address elsewhere while it makes a call, and
                // then puts it back.
                Kind::PushFromMemory => {
                    let is_waiting = shadow.frames.last().is_some_and(|last| last.1 == slot);
                    if !is_waiting && shadow.calls.contains(&(read(slot), slot)) {
                        shadow.push(returning_to(read(slot)), slot);
                    }
                }
                // With a link register, a function can make a call and have no frame.
                Kind::Return if shadow.frames.last() == Some(&(returning_to(now.pc()), slot)) => {
                    shadow.frames.pop();
                }
                Kind::Return => shadow.leave_to(now.sp()),
                Kind::JumpIndirect { .. } => shadow.leave_to(slot),
                _ => {}
            },
        }
        let mut truth = vec![interrupted_at(now.pc())];
        truth.extend(shadow.frames.iter().rev().map(|&(frame, _)| frame));
        self.judge(process, now, truth);
    }
}
