//! Carries out one rule. `bpf/step.h` does the same in the kernel.

use crate::{
    Abi, Base, Cfa, Cut, End, Frame, GoSwitch, HOST, Memory, Register, Registers, Rule,
    RuntimeAddress, Saved, Step,
};

const SP: Register = HOST.sp;
const FP: Register = HOST.fp;
const EXTRA: Register = HOST.extra;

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
const CODE: std::ops::Range<u64> = 0x1000..1 << 56;

/// Turns the registers of `frame` into its caller's, and returns the caller.
pub(super) fn step(
    rule: &Rule,
    frame: Frame,
    registers: &mut Registers,
    memory: &impl Memory,
) -> Result<Frame, End> {
    let mut stepper = Stepper { registers, memory };
    let caller = match rule {
        Rule::Root => return Err(End::Root),
        Rule::Step(step)
            if step.may_be_new_thread && stepper.registers.get(Abi::RESULT) == Ok(0) =>
        {
            return Err(End::Root);
        }
        Rule::NonLocalJump => Err(Cut::NonLocalJump),
        Rule::Unsupported => Err(Cut::UnsupportedRule),
        Rule::Invalid => Err(Cut::InvalidRule),
        Rule::Missing => stepper.by_frame_pointer(frame),
        Rule::Step(step) => stepper.by_step(step, frame),
        Rule::Signal => stepper.through_signal(),
        Rule::Go(switch) => stepper.back_to_goroutine(*switch),
    };
    caller.map_err(End::Cut)
}

struct Stepper<'a, M> {
    registers: &'a mut Registers,
    memory: &'a M,
}

impl<M: Memory> Stepper<'_, M> {
    fn by_step(&mut self, step: &Step, frame: Frame) -> Result<Frame, Cut> {
        let cfa = self.cfa(self.by_frame_record(step).unwrap_or(step.cfa), frame)?;
        let pc = self.recover(step.pc, None, cfa)?;
        let mut sp = self.recover(step.sp, None, cfa)?;
        if let Cfa::Scalable { above, .. } = step.cfa {
            sp = sp.wrapping_add(self.vector_bytes(above)?);
        }
        if sp == self.registers.sp() && pc == frame.pc().0 {
            return Err(Cut::InvalidRule);
        }
        let [fp, extra] = [(step.fp, FP), (step.extra, EXTRA)]
            .map(|(saved, own)| self.recover(saved, Some(own), cfa));
        if !step.keeps_others {
            self.registers.known = 0;
        }
        self.registers.set(SP, Ok(sp));
        self.registers.set(FP, fp);
        self.registers.set(EXTRA, extra);
        caller(pc, step.interrupts_caller)
    }

    /// On arm64 a frame record can be anywhere in its frame, so a step by frame pointer loses sp. A
    /// caller that has a record of its own is found by that.
    fn by_frame_record(&self, step: &Step) -> Option<Cfa> {
        let (Cfa::Offset { base: SP, .. }, Saved::At(Base::Cfa, record)) = (step.cfa, step.fp)
        else {
            return None;
        };
        (self.registers.get(SP).is_err() && step.pc == Saved::At(Base::Cfa, record.wrapping_add(8)))
            .then_some(Cfa::Offset {
                base: FP,
                offset: record.wrapping_neg(),
            })
    }

    fn cfa(&self, cfa: Cfa, frame: Frame) -> Result<u64, Cut> {
        let at =
            |base, offset: i32| Ok(self.registers.get(base)?.wrapping_add_signed(offset.into()));
        match cfa {
            Cfa::Offset { base, offset } => at(base, offset),
            Cfa::Scalable {
                base,
                offset,
                below,
                ..
            } => Ok(at(base, offset)?.wrapping_add(self.vector_bytes(below)?)),
            Cfa::Plt { offset, threshold } => Ok(at(SP, offset)?
                .wrapping_add(8 * u64::from(frame.lookup_address().0 % 16 >= threshold.into()))),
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
                Ok(self
                    .read(at(base, offset)?, scaled)?
                    .wrapping_add_signed(addend.into()))
            }
        }
    }

    fn vector_bytes(&self, per_granule: u16) -> Result<u64, Cut> {
        match self.registers.vector_granules {
            0 => Err(Cut::LostRegister),
            granules => Ok(granules.wrapping_mul(per_granule.into())),
        }
    }

    fn recover(&self, saved: Saved, own: Option<Register>, cfa: u64) -> Result<u64, Cut> {
        let unchanged = || self.registers.get(own.ok_or(Cut::InvalidRule)?);
        let at = |base, offset: i32| match base {
            Base::Cfa => Ok(cfa.wrapping_add_signed(offset.into())),
            Base::Register(register) => Ok(self
                .registers
                .get(register)?
                .wrapping_add_signed(offset.into())),
        };
        match saved {
            Saved::Same => unchanged(),
            Saved::Lost => Err(Cut::LostRegister),
            Saved::Value(base, offset) => at(base, offset),
            Saved::At(base, offset) => {
                let address = at(base, offset)?;
                // gcc does not say when an epilogue has popped a register, and perf's copy of a
                // stack starts at the stack pointer. A slot below it has been popped, so the
                // register holds the value again.
                let popped = own.is_some()
                    && (1..=HOST.red_zone).contains(&self.registers.sp().wrapping_sub(address));
                self.read(address, 0)
                    .or_else(|cut| if popped { unchanged() } else { Err(cut) })
            }
        }
    }

    fn by_frame_pointer(&mut self, frame: Frame) -> Result<Frame, Cut> {
        let blame = |cut| {
            if cut == Cut::StackNotCopied {
                cut
            } else {
                Cut::NoRule
            }
        };
        self.registers.get(FP).map_err(blame)?;
        self.registers
            .plausible_frame_pointer()
            .ok_or(Cut::NoRule)?;
        let caller = self.by_step(&HOST.frame_pointer, frame);
        if HOST.has_link_register {
            self.registers.set(SP, Err(Cut::LostRegister));
        }
        caller.map_err(blame)
    }

    fn through_signal(&mut self) -> Result<Frame, Cut> {
        let saved = self
            .registers
            .get(SP)?
            .wrapping_add(HOST.signal_registers.0);
        let mut values = self.registers.values;
        for (slot, &register) in (0..).zip(HOST.signal_registers.1) {
            values[usize::from(register)] = self.read(saved, 8 * slot)?;
        }
        let vector_granules = self.registers.vector_granules;
        *self.registers = Registers::all(values);
        self.registers.vector_granules = vector_granules;
        caller(self.read(saved, size_of_val(&values) as u64)?, true)
    }

    fn back_to_goroutine(&mut self, switch: GoSwitch) -> Result<Frame, Cut> {
        let sp = self.registers.get(SP)?;
        let (sp, pc_at, link) = match switch {
            GoSwitch::Grow { curg, link } => {
                let g = self.current_goroutine(sp, curg)?;
                let link = HOST
                    .has_link_register
                    .then(|| self.read(g, link.into()))
                    .transpose()?;
                (
                    self.read(g, go::SAVED_SP)?,
                    g.wrapping_add(go::SAVED_PC),
                    link,
                )
            }
            GoSwitch::System { curg, frame } => {
                let saved = self.read(self.current_goroutine(sp, curg)?, go::SAVED_SP)?;
                (saved.wrapping_add(frame.into()), saved, None)
            }
            GoSwitch::Cgo { slot, frame } => {
                let beside = u64::from(slot).wrapping_add_signed(if HOST.has_link_register {
                    -8
                } else {
                    8
                });
                let (depth, g) = (self.read(sp, slot.into())?, self.read(sp, beside)?);
                let saved = if g == 0 {
                    depth
                } else {
                    self.read(g, go::STACK_HIGH)?.wrapping_sub(depth)
                };
                let sp = saved.wrapping_add(frame.into());
                (
                    sp,
                    if HOST.has_link_register {
                        saved
                    } else {
                        sp.wrapping_sub(8)
                    },
                    None,
                )
            }
        };
        self.registers.known = 0;
        self.registers.set(SP, Ok(sp));
        self.registers.set(EXTRA, link.ok_or(Cut::LostRegister));
        caller(self.read(pc_at, 0)?, false)
    }

    /// The goroutine that the thread's own, whose stack must hold `sp`, is working for.
    fn current_goroutine(&self, sp: u64, curg: u16) -> Result<u64, Cut> {
        let own = self.registers.goroutine();
        if !(self.read(own, go::STACK_LOW)?..self.read(own, go::STACK_HIGH)?).contains(&sp) {
            return Err(Cut::LostRegister);
        }
        self.read(self.read(own, go::THREAD)?, curg.into())
    }

    fn read(&self, base: u64, offset: u64) -> Result<u64, Cut> {
        self.memory.read(RuntimeAddress(base.wrapping_add(offset)))
    }
}

fn caller(pc: u64, interrupted: bool) -> Result<Frame, Cut> {
    let pc = pc & (HOST.code_mask)();
    CODE.contains(&pc)
        .then(|| Frame::new(RuntimeAddress(pc), interrupted))
        .ok_or(Cut::BadReturnAddress)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has a return address above `RETURNS`, and gives this reason for all below.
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

    #[test]
    fn a_register_that_was_saved_outside_the_copy_blames_the_copy_when_a_caller_needs_it() {
        let saves = Step {
            fp: Saved::At(Base::Cfa, -1024),
            ..HOST.frame_pointer
        };
        let keeps = Step {
            cfa: Cfa::Offset {
                base: SP,
                offset: 16,
            },
            fp: Saved::Same,
            ..HOST.frame_pointer
        };
        let needs = Rule::Step(HOST.frame_pointer);
        for (unread, last, reason) in [
            (Cut::StackNotCopied, needs, Cut::StackNotCopied),
            (Cut::StackNotCopied, Rule::Missing, Cut::StackNotCopied),
            (Cut::UnreadableStack, needs, Cut::LostRegister),
            (Cut::UnreadableStack, Rule::Missing, Cut::NoRule),
        ] {
            let mut registers = Registers::all([RETURNS; Registers::COUNT]);
            let frame = Frame::new(RuntimeAddress(0x2000), false);
            let ends = [Rule::Step(saves), Rule::Step(keeps), last]
                .map(|rule| step(&rule, frame, &mut registers, &Partial(unread)).err());
            assert_eq!(ends, [None, None, Some(End::Cut(reason))]);
        }
    }
}
