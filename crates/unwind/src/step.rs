//! Carries out one rule. `bpf/step.h` does the same in the kernel, and is tested against this.

use core::ops::Range;

use crate::abi::Abi;
use crate::architecture::Architecture;
use crate::end::{Cut, End, MAX_FRAMES};
use crate::frame::{Frame, RuntimeAddress};
use crate::memory::Memory;
use crate::registers::RegisterSet;
use crate::rule::{Base, Cfa, GoSwitch, Register, Rule, Saved, Step};

/// Offsets in Go's `g`, the same from Go 1.18 on: `stack.lo`, `stack.hi`, `m`, `sched.sp` and
/// `sched.pc`.
mod go {
    pub(super) const STACK_LOW: u64 = 0;
    pub(super) const STACK_HIGH: u64 = 8;
    pub(super) const THREAD: u64 = 48;
    pub(super) const SAVED_SP: u64 = 56;
    pub(super) const SAVED_PC: u64 = 64;
}

/// No code is mapped outside this.
const CODE: Range<u64> = 0x1000..1 << 56;

/// Finds the caller of `frame`, which has `rule`, and turns `registers` into the caller's. `depth`
/// is the number of frames so far, with this one. The error says how the walk ends at `frame`.
pub fn step<A: Architecture>(
    rule: &Rule,
    frame: Frame,
    depth: usize,
    registers: &mut RegisterSet<A>,
    memory: &impl Memory,
) -> Result<Frame, End> {
    let mut stepper = Stepper { registers, memory };
    let caller = match rule {
        Rule::Root => return Err(End::Root),
        _ if depth >= MAX_FRAMES => Err(Cut::TooDeep),
        Rule::Step(step) if stepper.is_new_thread(step) => return Err(End::Root),
        Rule::Step(step) => stepper.by_step(step, frame),
        Rule::Missing => stepper.by_frame_pointer(frame),
        Rule::Signal => stepper.through_signal(),
        Rule::Go(switch) => stepper.back_to_goroutine(*switch),
        Rule::NonLocalJump => Err(Cut::NonLocalJump),
        Rule::Unsupported => Err(Cut::UnsupportedRule),
        Rule::Invalid => Err(Cut::InvalidRule),
    };
    caller.map_err(End::Cut)
}

struct Stepper<'a, A: Architecture, M> {
    registers: &'a mut RegisterSet<A>,
    memory: &'a M,
}

/// Where a goroutine goes on once its thread is done on another stack.
struct Resumption {
    sp: u64,
    /// The address of the word that holds its pc.
    pc_slot: u64,
    link: Option<u64>,
}

impl<A: Architecture, M: Memory> Stepper<'_, A, M> {
    /// `clone` returns 0 in the thread that it has made.
    fn is_new_thread(&self, step: &Step) -> bool {
        step.may_be_new_thread && self.registers.get(Abi::RESULT) == Ok(0)
    }

    fn by_step(&mut self, step: &Step, frame: Frame) -> Result<Frame, Cut> {
        let cfa = self.cfa(self.cfa_without_sp(step).unwrap_or(step.cfa), frame)?;
        let pc = self.recover(step.pc, None, cfa)?;
        let mut sp = self.recover(step.sp, None, cfa)?;
        if let Cfa::Scalable { above, .. } = step.cfa {
            sp = sp.wrapping_add(self.vector_bytes(above)?);
        }
        // A frame that is its own caller would repeat for ever.
        if sp == self.registers.sp() && pc == frame.pc().0 {
            return Err(Cut::InvalidRule);
        }
        // Losing these two ends the walk only if a caller turns out to need them.
        let fp = self.recover(step.fp, Some(A::ABI.fp), cfa);
        let extra = self.recover(step.extra, Some(A::ABI.extra), cfa);
        if !step.keeps_others {
            self.registers.known = 0;
        }
        self.registers.set(A::ABI.sp, Ok(sp));
        self.registers.set(A::ABI.fp, fp);
        self.registers.set(A::ABI.extra, extra);

        let pc = self.code_address(pc)?;
        if step.interrupts_caller {
            Ok(Frame::interrupted_at(pc))
        } else {
            Ok(Frame::returning_to(pc))
        }
    }

    /// On arm64 a frame record can be anywhere in its frame, so a step by frame pointer loses sp.
    /// If the caller's rule counts from sp but it has a record of its own, the frame pointer gives
    /// its CFA instead.
    fn cfa_without_sp(&self, step: &Step) -> Option<Cfa> {
        let counts_from_sp = matches!(step.cfa, Cfa::Offset { base, .. } if base == A::ABI.sp);
        if !counts_from_sp || self.registers.get(A::ABI.sp).is_ok() {
            return None;
        }
        Some(Cfa::from_frame_record(A::ABI.fp, step.frame_record()?))
    }

    fn cfa(&self, cfa: Cfa, frame: Frame) -> Result<u64, Cut> {
        match cfa {
            Cfa::Offset { base, offset } => self.register_plus(base, offset),
            Cfa::Scalable {
                base,
                offset,
                below,
                ..
            } => {
                let fixed = self.register_plus(base, offset)?;
                Ok(fixed.wrapping_add(self.vector_bytes(below)?))
            }
            Cfa::Plt { offset, threshold } => {
                let has_pushed = frame.lookup_address().0 % 16 >= threshold.into();
                let pushed = if has_pushed { 8 } else { 0 };
                Ok(self.register_plus(A::ABI.sp, offset)?.wrapping_add(pushed))
            }
            Cfa::Loaded {
                base,
                offset,
                index,
                addend,
            } => {
                let scaled = match index {
                    Some((index, scale)) => self.registers.get(index)?.wrapping_mul(scale.into()),
                    None => 0,
                };
                let loaded = self.read(self.register_plus(base, offset)?, scaled)?;
                Ok(loaded.wrapping_add_signed(addend.into()))
            }
        }
    }

    fn register_plus(&self, register: Register, offset: i32) -> Result<u64, Cut> {
        let value = self.registers.get(register)?;
        Ok(value.wrapping_add_signed(offset.into()))
    }

    fn base_plus(&self, base: Base, offset: i32, cfa: u64) -> Result<u64, Cut> {
        match base {
            Base::Cfa => Ok(cfa.wrapping_add_signed(offset.into())),
            Base::Register(register) => self.register_plus(register, offset),
        }
    }

    fn vector_bytes(&self, per_granule: u16) -> Result<u64, Cut> {
        match self.registers.vector_granules {
            0 => Err(Cut::LostRegister),
            granules => Ok(granules.wrapping_mul(per_granule.into())),
        }
    }

    /// The caller's value of `register`. That is `None` for the pc and the stack pointer, which
    /// cannot be the same in both frames.
    fn recover(&self, saved: Saved, register: Option<Register>, cfa: u64) -> Result<u64, Cut> {
        match saved {
            Saved::Same => self.registers.get(register.ok_or(Cut::InvalidRule)?),
            Saved::Lost => Err(Cut::LostRegister),
            Saved::Value(base, offset) => self.base_plus(base, offset, cfa),
            Saved::At(base, offset) => {
                let slot = self.base_plus(base, offset, cfa)?;
                match (self.read(slot, 0), register) {
                    (Err(_), Some(register)) if self.is_popped(slot) => {
                        self.registers.get(register)
                    }
                    (word, _) => word,
                }
            }
        }
    }

    /// gcc does not say when an epilogue has popped a register, and perf's copy of a stack starts
    /// at the stack pointer. A slot just below it has been popped, so the register holds the value
    /// again.
    fn is_popped(&self, slot: u64) -> bool {
        (1..=A::ABI.red_zone).contains(&self.registers.sp().wrapping_sub(slot))
    }

    fn by_frame_pointer(&mut self, frame: Frame) -> Result<Frame, Cut> {
        // The frame pointer is only a guess, so its failure is put down to the missing rule, unless
        // a longer copy of the stack might have helped.
        let reason = |cut| match cut {
            Cut::StackNotCopied => cut,
            _ => Cut::NoRule,
        };
        self.registers.get(A::ABI.fp).map_err(reason)?;
        if self.registers.plausible_frame_pointer().is_none() {
            return Err(Cut::NoRule);
        }
        let caller = self.by_step(&A::ABI.frame_pointer, frame);
        if A::ABI.has_link_register {
            self.registers.set(A::ABI.sp, Err(Cut::LostRegister));
        }
        caller.map_err(reason)
    }

    fn through_signal(&mut self) -> Result<Frame, Cut> {
        let layout = &A::ABI.signal_frame;
        let mut slot = self.registers.get(A::ABI.sp)?.wrapping_add(layout.offset);
        let mut values = self.registers.values;
        for &number in layout.order {
            if let Some(value) = values.as_mut().get_mut(usize::from(number)) {
                *value = self.read(slot, 0)?;
            }
            slot = slot.wrapping_add(8);
        }
        self.registers.set_all(values);
        let pc = self.read(slot, 0)?;
        self.code_address(pc).map(Frame::interrupted_at)
    }

    fn back_to_goroutine(&mut self, switch: GoSwitch) -> Result<Frame, Cut> {
        let sp = self.registers.get(A::ABI.sp)?;
        let resumption = match switch {
            GoSwitch::Grow { curg, link } => self.after_morestack(sp, curg, link),
            GoSwitch::System { curg, frame } => self.after_systemstack(sp, curg, frame),
            GoSwitch::Cgo { slot, frame } => self.after_asmcgocall(sp, slot, frame),
        }?;
        self.registers.known = 0;
        self.registers.set(A::ABI.sp, Ok(resumption.sp));
        let link = resumption.link.ok_or(Cut::LostRegister);
        self.registers.set(A::ABI.extra, link);
        let pc = self.read(resumption.pc_slot, 0)?;
        self.code_address(pc).map(Frame::returning_to)
    }

    /// See [`GoSwitch::Grow`].
    fn after_morestack(&self, sp: u64, curg: u16, link: u16) -> Result<Resumption, Cut> {
        let goroutine = self.current_goroutine(sp, curg)?;
        let link = if A::ABI.has_link_register {
            Some(self.read(goroutine, link.into())?)
        } else {
            None
        };
        Ok(Resumption {
            sp: self.read(goroutine, go::SAVED_SP)?,
            pc_slot: goroutine.wrapping_add(go::SAVED_PC),
            link,
        })
    }

    /// See [`GoSwitch::System`].
    fn after_systemstack(&self, sp: u64, curg: u16, frame: u16) -> Result<Resumption, Cut> {
        let saved_sp = self.read(self.current_goroutine(sp, curg)?, go::SAVED_SP)?;
        Ok(Resumption {
            sp: saved_sp.wrapping_add(frame.into()),
            pc_slot: saved_sp,
            link: None,
        })
    }

    /// See [`GoSwitch::Cgo`].
    fn after_asmcgocall(&self, sp: u64, slot: u16, frame: u16) -> Result<Resumption, Cut> {
        let depth = self.read(sp, slot.into())?;
        let beside = if A::ABI.has_link_register { -8 } else { 8 };
        let goroutine = self.read(sp, u64::from(slot).wrapping_add_signed(beside))?;
        // With no goroutine, the slot holds the stack pointer itself.
        let saved_sp = match goroutine {
            0 => depth,
            _ => self.read(goroutine, go::STACK_HIGH)?.wrapping_sub(depth),
        };
        let caller_sp = saved_sp.wrapping_add(frame.into());
        // The return address is at the bottom of a frame on arm64, and at its top on x86-64.
        let pc_slot = if A::ABI.has_link_register {
            saved_sp
        } else {
            caller_sp.wrapping_sub(8)
        };
        Ok(Resumption {
            sp: caller_sp,
            pc_slot,
            link: None,
        })
    }

    /// The goroutine that the thread is working for while it runs on its own stack, that of `g0`.
    fn current_goroutine(&self, sp: u64, curg: u16) -> Result<u64, Cut> {
        // No rule restores this register, so it is believed only if the stack of the `g` that it
        // points to holds `sp`.
        let g0 = self.registers.last_value(A::ABI.goroutine);
        let stack = self.read(g0, go::STACK_LOW)?..self.read(g0, go::STACK_HIGH)?;
        if !stack.contains(&sp) {
            return Err(Cut::LostRegister);
        }
        let thread = self.read(g0, go::THREAD)?;
        self.read(thread, curg.into())
    }

    /// `word` without its authentication code, if code could be mapped there.
    fn code_address(&self, word: u64) -> Result<RuntimeAddress, Cut> {
        let address = word & self.registers.code_mask;
        if CODE.contains(&address) {
            Ok(RuntimeAddress(address))
        } else {
            Err(Cut::BadReturnAddress)
        }
    }

    fn read(&self, base: u64, offset: u64) -> Result<u64, Cut> {
        self.memory.read(RuntimeAddress(base.wrapping_add(offset)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Aarch64, X86_64};

    /// Has a return address everywhere from `RETURNS` up, and gives this reason for all below.
    struct Partial(Cut);
    const RETURNS: u64 = 0x8000;

    impl Memory for Partial {
        fn read(&self, address: RuntimeAddress) -> Result<u64, Cut> {
            if address.0 >= RETURNS {
                Ok(0x4000)
            } else {
                Err(self.0)
            }
        }
    }

    fn check_reasons_for_a_lost_frame_pointer<A: Architecture>() {
        let saves = Step {
            fp: Saved::At(Base::Cfa, -1024),
            ..A::ABI.frame_pointer
        };
        let keeps = Step {
            cfa: Cfa::Offset {
                base: A::ABI.sp,
                offset: 16,
            },
            fp: Saved::Same,
            ..A::ABI.frame_pointer
        };
        let needs = Rule::Step(A::ABI.frame_pointer);
        for (unread, last, reason) in [
            (Cut::StackNotCopied, needs, Cut::StackNotCopied),
            (Cut::StackNotCopied, Rule::Missing, Cut::StackNotCopied),
            (Cut::UnreadableStack, needs, Cut::LostRegister),
            (Cut::UnreadableStack, Rule::Missing, Cut::NoRule),
        ] {
            let mut values = A::Values::default();
            values.as_mut().fill(RETURNS);
            let mut registers = RegisterSet::<A>::all(values);
            let frame = Frame::returning_to(RuntimeAddress(0x2000));
            let ends = [Rule::Step(saves), Rule::Step(keeps), last]
                .map(|rule| step(&rule, frame, 1, &mut registers, &Partial(unread)).err());
            assert_eq!(ends, [None, None, Some(End::Cut(reason))]);
        }
    }

    #[test]
    fn a_register_that_was_saved_outside_the_copy_blames_the_copy_when_a_caller_needs_it() {
        check_reasons_for_a_lost_frame_pointer::<X86_64>();
        check_reasons_for_a_lost_frame_pointer::<Aarch64>();
    }
}
