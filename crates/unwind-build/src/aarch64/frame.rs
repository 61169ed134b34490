//! What is known of a function's frame before an instruction, and what each instruction does to
//! that.

use unspool_unwind::aarch64::{ENTRY, FP, LINK, SP};
use unspool_unwind::{Base, Cfa, Register, Saved, Step};

use super::instruction::{Access, Instruction};
use crate::instructions::Flow;

/// Go saves the frame pointer just below the stack pointer.
const BELOW_SP: i32 = 8;

/// A height is how far the CFA is above a register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Frame {
    pub(super) height: Option<i32>,
    fp_height: Option<i32>,
    /// The last other register that was derived from those two.
    copy: Option<(Register, i32)>,
    /// A constant that one of the registers for temporaries holds, which compilers move sp by.
    constant: Option<(Register, i32)>,
    link: Kept,
    fp: Kept,
}

/// Where the value is that a register had on entry.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Kept {
    is_in_register: bool,
    /// From the CFA.
    slot: Option<i32>,
}

impl Kept {
    const UNTOUCHED: Self = Self {
        is_in_register: true,
        slot: None,
    };

    fn saved(self, in_register: Saved) -> Saved {
        match self.slot {
            Some(slot) => Saved::at(Base::Cfa, slot.into()),
            None if self.is_in_register => in_register,
            None => Saved::Lost,
        }
    }
}

impl Frame {
    pub(super) const ENTRY: Self = Self {
        height: Some(0),
        fp_height: None,
        copy: None,
        constant: None,
        link: Kept::UNTOUCHED,
        fp: Kept::UNTOUCHED,
    };

    /// The step to the caller, unless the CFA or the return address has been lost.
    pub(super) fn step(&self) -> Option<Step> {
        let (base, offset) = self
            .height
            .map(|height| (SP, height))
            .or(self.fp_height.map(|height| (FP, height)))?;
        let pc = Some(self.link.saved(ENTRY.pc)).filter(|&pc| pc != Saved::Lost && offset >= 0)?;
        let (cfa, fp, keeps_others) = (
            Cfa::Offset { base, offset },
            self.fp.saved(Saved::Same),
            self.height == Some(0),
        );
        Some(Step {
            cfa,
            pc,
            fp,
            keeps_others,
            ..ENTRY
        })
    }

    /// Whether a function can return, or make a tail call, from here.
    pub(super) fn is_gone(&self) -> bool {
        self.height.is_none_or(|height| height == 0) && self.link.is_in_register
    }

    pub(super) fn has_saved_link(&self) -> bool {
        self.link.slot.is_some()
    }

    pub(super) fn has_called(&self) -> bool {
        !self.link.is_in_register
    }

    pub(super) fn has_frame_pointer(&self) -> bool {
        self.fp_height.is_some()
    }

    /// What holds where two paths join; `None` if they cannot be of one function.
    pub(super) fn meet(self, other: Self) -> Option<Self> {
        let fp_height = self.fp_height.filter(|_| self.fp_height == other.fp_height);
        let heights_agree = self
            .height
            .zip(other.height)
            .is_none_or(|(ours, theirs)| ours == theirs);
        let kept = |ours: Kept, theirs: Kept| Kept {
            is_in_register: ours.is_in_register && theirs.is_in_register,
            slot: ours.slot.filter(|_| ours.slot == theirs.slot),
        };
        let link = kept(self.link, other.link);
        // A loop can move sp, under a frame pointer or while it probes the stack.
        let is_sound =
            (heights_agree || fp_height.is_some()) && (link.is_in_register || link.slot.is_some());
        (is_sound || self == other).then(|| Self {
            height: self.height.filter(|_| self.height == other.height),
            fp_height,
            copy: self.copy.filter(|_| self.copy == other.copy),
            constant: self.constant.filter(|_| self.constant == other.constant),
            link,
            fp: kept(self.fp, other.fp),
        })
    }

    pub(super) fn after(mut self, instruction: Instruction) -> Self {
        match instruction {
            Instruction::Add { to, from, amount } => self.add(to, from, amount),
            Instruction::MoveSp { by, sign } => {
                match self.constant.take().filter(|constant| constant.0 == by) {
                    Some((_, value)) => self.add(SP, SP, sign * value),
                    None => self.set(SP, None),
                }
            }
            Instruction::Constant { to, value } => {
                self.set(to, None);
                self.constant = (12..=17)
                    .contains(&to.0)
                    .then_some((to, value))
                    .or(self.constant);
            }
            Instruction::Access(access) => self.access(access),
            Instruction::Write(register) => self.set(register, None),
            Instruction::Transfer(Flow::Call(_)) => {
                self.copy = self.copy.filter(|(register, _)| register.0 >= 19);
                self.constant = None;
                self.set(LINK, None);
            }
            Instruction::Transfer(_) | Instruction::SystemCall | Instruction::Other => {}
        }
        self
    }

    fn height_of(&self, register: Register) -> Option<i32> {
        match register {
            SP => self.height,
            FP => self.fp_height,
            _ => self
                .copy
                .filter(|copy| copy.0 == register)
                .map(|copy| copy.1),
        }
    }

    fn add(&mut self, to: Register, from: Register, amount: i32) {
        self.set(
            to,
            self.height_of(from)
                .and_then(|height| height.checked_sub(amount)),
        );
    }

    fn set(&mut self, register: Register, height: Option<i32>) {
        self.constant.take_if(|constant| constant.0 == register);
        match register {
            SP => {
                if let Some(height) = height.filter(|_| height < self.height) {
                    self.link.slot.take_if(|slot| *slot < -height);
                    self.fp
                        .slot
                        .take_if(|slot| slot.saturating_add(BELOW_SP) < -height || height == 0);
                }
                self.height = height;
            }
            FP => (self.fp_height, self.fp.is_in_register) = (height, false),
            LINK => self.link.is_in_register = false,
            _ => {
                self.copy = height
                    .map(|height| (register, height))
                    .or(self.copy.filter(|copy| copy.0 != register))
            }
        }
    }

    fn access(
        &mut self,
        Access {
            is_load,
            registers,
            is_whole,
            base,
            offset,
            advance,
        }: Access,
    ) {
        let moved = || {
            registers
                .into_iter()
                .zip([offset, offset + 8])
                .filter_map(|(register, at)| Some((register?, at)))
        };
        // An epilogue reloads a register from where it was saved, which says where a lost stack
        // pointer is.
        if is_load && is_whole && base == SP && self.height.is_none() {
            self.height =
                moved().find_map(|(register, at)| at.checked_sub(self.kept(register)?.slot?));
        }
        let height = self.height_of(base).filter(|_| is_whole);
        for (register, at) in moved() {
            let slot = height.and_then(|height| at.checked_sub(height));
            if is_load {
                self.set(register, None);
            } else if let Some(place) = self
                .height_of(base)
                .and_then(|height| at.checked_sub(height))
            {
                // A leaf in Go's assembly may use the slot of a link register that it never
                // reloads.
                self.link
                    .slot
                    .take_if(|slot| *slot == place && register != LINK);
            }
            match self.kept(register) {
                Some(kept) if is_load && slot.is_some() && kept.slot == slot => {
                    *kept = Kept::UNTOUCHED
                }
                Some(kept) if !is_load && *kept == Kept::UNTOUCHED => kept.slot = slot,
                _ => {}
            }
        }
        if advance != 0 {
            self.add(base, base, advance);
        }
    }

    fn kept(&mut self, register: Register) -> Option<&mut Kept> {
        match register {
            FP => Some(&mut self.fp),
            LINK => Some(&mut self.link),
            _ => None,
        }
    }
}
