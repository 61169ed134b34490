//! What is known of a function's frame before an instruction, and what each instruction does to
//! that.
//!
//! A register's height is how far the CFA is above the address that it holds.

use std::ops::RangeInclusive;

use unspool_unwind::aarch64::{ENTRY, FP, LINK, SP};
use unspool_unwind::{Base, Cfa, Register, Saved, Step};

use super::instruction::{Access, Instruction};
use crate::instructions::{Flow, if_equal};

/// Go saves the frame pointer just below the stack pointer.
const BELOW_SP: i32 = 8;

/// The registers into which compilers load the size of a large frame.
const TEMPORARIES: RangeInclusive<u8> = 12..=17;

/// A callee gives back the registers from this one up.
const FIRST_CALLEE_SAVED: u8 = 19;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Frame {
    /// The height of sp.
    pub(super) height: Option<i32>,
    fp_height: Option<i32>,
    /// The last other register that was derived from those two, and its height.
    copy: Option<(Register, i32)>,
    /// The last of the [`TEMPORARIES`] that was given a constant, and that constant.
    constant: Option<(Register, i32)>,
    link: Kept,
    fp: Kept,
}

/// Where the value is that a register had on entry.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Kept {
    is_in_register: bool,
    /// The offset from the CFA at which it has been saved.
    slot: Option<i32>,
}

impl Kept {
    const UNTOUCHED: Self = Self {
        is_in_register: true,
        slot: None,
    };

    /// `in_register` is how a rule says that the value has not moved.
    fn saved(self, in_register: Saved) -> Saved {
        match self.slot {
            Some(slot) => Saved::at(Base::Cfa, slot.into()),
            None if self.is_in_register => in_register,
            None => Saved::Lost,
        }
    }

    fn meet(self, other: Self) -> Self {
        Self {
            is_in_register: self.is_in_register && other.is_in_register,
            slot: if_equal(self.slot, other.slot),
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
        let (base, offset) = match self.height {
            Some(height) => (SP, height),
            None => (FP, self.fp_height?),
        };
        let pc = self.link.saved(ENTRY.pc);
        if pc == Saved::Lost || offset < 0 {
            return None;
        }
        Some(Step {
            cfa: Cfa::Offset { base, offset },
            pc,
            fp: self.fp.saved(Saved::Same),
            keeps_others: self.height == Some(0),
            ..ENTRY
        })
    }

    /// Whether a function can return, or make a tail call, from here.
    pub(super) fn can_return(&self) -> bool {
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
        if self == other {
            return Some(self);
        }
        let both = Self {
            height: if_equal(self.height, other.height),
            fp_height: if_equal(self.fp_height, other.fp_height),
            copy: if_equal(self.copy, other.copy),
            constant: if_equal(self.constant, other.constant),
            link: self.link.meet(other.link),
            fp: self.fp.meet(other.fp),
        };
        // A loop can move sp, which does no harm under a frame pointer.
        let heights_differ =
            self.height.is_some() && other.height.is_some() && both.height.is_none();
        if heights_differ && !both.has_frame_pointer() {
            return None;
        }
        let keeps_return_address = both.link.is_in_register || both.has_saved_link();
        keeps_return_address.then_some(both)
    }

    /// The frame once sp points into another stack.
    pub(super) fn on_other_stack(mut self) -> Self {
        self.set(SP, None);
        self
    }

    /// The frame after `instruction`, where a call has returned.
    pub(super) fn after(mut self, instruction: Instruction) -> Self {
        match instruction {
            Instruction::Add { to, from, amount } => self.add(to, from, amount),
            Instruction::MoveSp { by, sign } => match self.constant.take() {
                Some((holder, value)) if holder == by => self.add(SP, SP, sign * value),
                _ => self.set(SP, None),
            },
            Instruction::Constant { to, value } => {
                self.set(to, None);
                if TEMPORARIES.contains(&to.0) {
                    self.constant = Some((to, value));
                }
            }
            Instruction::Access(access) => self.access(access),
            Instruction::Write(register) => self.set(register, None),
            Instruction::Transfer(Flow::Call(_)) => {
                self.copy
                    .take_if(|(holder, _)| holder.0 < FIRST_CALLEE_SAVED);
                self.constant = None;
                self.set(LINK, None);
            }
            Instruction::Transfer(_) | Instruction::SystemCall | Instruction::Other => {}
        }
        self
    }

    fn height_of(&self, register: Register) -> Option<i32> {
        match (register, self.copy) {
            (SP, _) => self.height,
            (FP, _) => self.fp_height,
            (_, Some((holder, height))) if holder == register => Some(height),
            _ => None,
        }
    }

    /// `to = from + amount`
    fn add(&mut self, to: Register, from: Register, amount: i32) {
        let height = self
            .height_of(from)
            .and_then(|height| height.checked_sub(amount));
        self.set(to, height);
    }

    /// `register` is overwritten, and has this height if that is known.
    fn set(&mut self, register: Register, height: Option<i32>) {
        self.constant.take_if(|(holder, _)| *holder == register);
        match (register, height) {
            (SP, _) => self.set_sp(height),
            (FP, _) => {
                self.fp_height = height;
                self.fp.is_in_register = false;
            }
            (LINK, _) => self.link.is_in_register = false,
            (_, Some(height)) => self.copy = Some((register, height)),
            (_, None) => {
                self.copy.take_if(|(holder, _)| *holder == register);
            }
        }
    }

    /// A slot that sp rises past is forgotten, since a signal handler may overwrite it.
    fn set_sp(&mut self, height: Option<i32>) {
        if let (Some(before), Some(after)) = (self.height, height)
            && after < before
        {
            self.link.slot.take_if(|slot| *slot < -after);
            self.fp
                .slot
                .take_if(|slot| slot.saturating_add(BELOW_SP) < -after || after == 0);
        }
        self.height = height;
    }

    fn access(&mut self, access: Access) {
        if access.is_load {
            self.load(access);
        } else {
            self.store(access);
        }
        if access.advance != 0 {
            self.add(access.base, access.base, access.advance);
        }
    }

    fn load(&mut self, load: Access) {
        // An epilogue reloads a register from where it was saved, which says where a lost stack
        // pointer is.
        if load.is_whole && load.base == SP && self.height.is_none() {
            self.height = load
                .moved()
                .find_map(|(register, offset)| offset.checked_sub(self.kept(register)?.slot?));
        }
        let base_height = self.height_of(load.base);
        for (register, offset) in load.moved() {
            self.set(register, None);
            if load.is_whole
                && let Some(slot) = base_height.and_then(|height| offset.checked_sub(height))
                && let Some(kept) = self.kept(register)
                && kept.slot == Some(slot)
            {
                *kept = Kept::UNTOUCHED;
            }
        }
    }

    fn store(&mut self, store: Access) {
        let base_height = self.height_of(store.base);
        for (register, offset) in store.moved() {
            let Some(slot) = base_height.and_then(|height| offset.checked_sub(height)) else {
                continue;
            };
            // A leaf in Go's assembly may use the slot of a link register that it never reloads.
            if register != LINK && self.link.slot == Some(slot) {
                self.link.slot = None;
            }
            if store.is_whole
                && let Some(kept) = self.kept(register)
                && *kept == Kept::UNTOUCHED
            {
                kept.slot = Some(slot);
            }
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
