//! What one instruction does to a function's frame.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register as Reg};
use unspool_unwind::x86_64::{ENTRY, FP, SP};
use unspool_unwind::{Base, Cfa, Register, Rule, Saved, Step};

use super::instruction::{by_name, immediate, written};

/// What is known of a frame just before an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Frame {
    /// `CFA - rsp`
    pub(super) height: Option<i32>,
    /// `CFA - rbp`
    pub(super) fp_height: Option<i32>,
    /// A scratch register and `CFA` less its value: the way back after rsp is aligned, or moved by
    /// a probing loop.
    anchor: Option<(Reg, i32)>,
    /// The caller's rbp and rbx.
    saved: [Saved; 2],
    /// The caller's rsp. It is the CFA unless the function has copied its return address to an
    /// aligned place, as gcc's code does, and everything counts from the copy.
    sp: Saved,
    /// The function has no caller.
    pub(super) is_root: bool,
    /// It is about to go on with whatever was suspended on another stack.
    has_switched: bool,
}

/// Why a path is not followed past an instruction.
pub(super) enum Stop {
    /// No register leads to the CFA any more.
    Untracked,
    /// Nor does the stack, since it has been exchanged for another.
    SwitchedStacks,
    /// The return address was popped or overwritten.
    ReturnAddressMoved,
    /// It ended a frame that this path never made, or began a second one.
    OtherFunction,
}

const TRACKED: [Reg; 2] = [Reg::RBP, Reg::RBX];

impl Frame {
    pub(super) const ENTRY: Self = Self {
        height: Some(8),
        fp_height: None,
        anchor: None,
        saved: [Saved::Same; 2],
        sp: ENTRY.sp,
        is_root: false,
        has_switched: false,
    };
    pub(super) const SWITCHED: Self = Self {
        height: None,
        has_switched: true,
        ..Self::ENTRY
    };
    pub(super) const ROOT: Self = Self {
        height: None,
        saved: [Saved::Lost; 2],
        is_root: true,
        ..Self::ENTRY
    };

    pub(super) fn rule(&self) -> Rule {
        let anchor = self
            .anchor
            .and_then(|(register, offset)| Some((by_name(register)?, offset)));
        let (base, offset) = match (self.fp_height, self.height, anchor) {
            _ if self.is_root => return Rule::Root,
            _ if self.has_switched => return Rule::NonLocalJump,
            (Some(offset), ..) => (FP, offset),
            (_, Some(offset), _) => (SP, offset),
            (.., Some(anchor)) => anchor,
            _ => return Rule::Missing,
        };
        let (cfa, [fp, extra]) = (Cfa::Offset { base, offset }, self.saved);
        Rule::Step(Step {
            cfa,
            sp: self.sp,
            fp,
            extra,
            keeps_others: false,
            inferred: true,
            ..ENTRY
        })
    }

    /// Whether rbp points to its own saved value, just below the return address.
    pub(super) fn has_frame_pointer(&self) -> bool {
        self.fp_height == Some(16) && self.saved[0] == Saved::At(Base::Cfa, -16)
    }

    /// Whether the stack has grown with no register destroyed unsaved, as it does in a prologue.
    pub(super) fn is_past_prologue(&self) -> bool {
        self.height.is_some_and(|height| height > 8) && !self.saved.contains(&Saved::Lost)
    }

    /// Whether another register holds what rsp once did.
    pub(super) fn has_anchor(&self) -> bool {
        self.anchor.is_some()
    }

    fn is_tracked(&self) -> bool {
        self.is_root || self.height.is_some() || self.fp_height.is_some() || self.anchor.is_some()
    }

    /// What holds on both of two paths to one instruction; `None` if they contradict each other.
    pub(super) fn meet(self, other: Self) -> Option<Self> {
        let same = |a: Option<i32>, b: Option<i32>| a.filter(|_| a == b);
        let both = Self {
            height: same(self.height, other.height),
            fp_height: same(self.fp_height, other.fp_height),
            anchor: self.anchor.filter(|_| self.anchor == other.anchor),
            saved: [0, 1].map(|index| {
                if self.saved[index] == other.saved[index] {
                    self.saved[index]
                } else {
                    Saved::Lost
                }
            }),
            sp: Some(self.sp).filter(|&sp| sp == other.sp)?,
            is_root: self.is_root && other.is_root,
            has_switched: false,
        };
        both.is_tracked().then_some(both)
    }

    /// A quick test that spares most instructions [`Frame::after`].
    #[inline]
    pub(super) fn is_kept_by(&self, instruction: &Instruction) -> bool {
        use Mnemonic::{Cmp, Cpuid, Lea, Leave, Mov, Mulx, Test, Xadd, Xchg};
        let target = instruction.op0_register().full_register();
        match instruction.mnemonic() {
            Cmp | Test => true,
            Cpuid | Leave | Mulx | Xadd | Xchg => false,
            Mov if target == Reg::None => !matches!(instruction.memory_base(), Reg::RSP | Reg::RBP),
            Mov if instruction.op1_register() == Reg::RSP => false,
            Lea if instruction.memory_base() == Reg::RSP => false,
            _ if instruction.is_stack_instruction() || self.anchor.is_some() => false,
            _ if target == Reg::RBX => self.saved[1] == Saved::Lost,
            _ => !matches!(target, Reg::RSP | Reg::RBP),
        }
    }

    /// The frame once `compare` has found its operands equal, if that tells where rsp is: the end
    /// of a probing loop.
    pub(super) fn when_equal(self, compare: &Instruction) -> Option<Self> {
        let (anchor, height) = self.anchor?;
        let operands = [compare.op0_register(), compare.op1_register()];
        (operands.contains(&Reg::RSP) && operands.contains(&anchor)).then_some(Self {
            height: Some(height),
            ..self
        })
    }

    /// The frame after `instruction`, where a call has returned.
    pub(super) fn after(
        mut self,
        instruction: &Instruction,
        info: &mut InstructionInfoFactory,
    ) -> Result<Self, Stop> {
        use Mnemonic::{Add, Call, Lea, Leave, Mov, Pop, Popfq, Push, Pushfq, Sub, Xor};
        if self.is_root {
            return Ok(self);
        }
        let (mnemonic, target, source) = (
            instruction.mnemonic(),
            instruction.op0_register(),
            instruction.op1_register(),
        );
        let moved =
            |height: Option<i32>, by: i64| i32::try_from(i64::from(height?).checked_sub(by)?).ok();
        // How far below the CFA the memory operand, or else the source register, points.
        let has_memory =
            instruction.op0_kind() == OpKind::Memory || instruction.op1_kind() == OpKind::Memory;
        let pointed = match has_memory {
            true if instruction.memory_index() != Reg::None => None,
            true => moved(
                self.height_of(instruction.memory_base()),
                instruction.memory_displacement64() as i64,
            ),
            false => self.height_of(source),
        };
        let constant = immediate(instruction).map(|constant| constant as i64);
        let added = constant.map(|constant| {
            if mnemonic == Sub {
                constant.wrapping_neg()
            } else {
                constant
            }
        });
        let copies_address =
            mnemonic == Lea || mnemonic == Mov && source != Reg::None && !has_memory;
        // OpenBLAS keeps rsp itself in a register that it has saved.
        let is_anchor = scratch(target).is_some()
            || source == Reg::RSP
                && self.anchor.is_none()
                && matches!(target, Reg::RBX | Reg::R12 | Reg::R14 | Reg::R15);

        match (mnemonic, target, added) {
            // The ABI marks the deepest frame with a zero rbp, and a function that destroys rbp
            // cannot return.
            (Xor, Reg::EBP | Reg::RBP, _) if source == target && self.saved[0] == Saved::Same => {
                return Ok(Self::ROOT);
            }
            (Leave, ..) if self.saved[0] == Saved::Same => return Err(Stop::OtherFunction),
            (Mov, Reg::RSP, _) if source == Reg::RBP && self.saved[0] == Saved::Same => {
                return Err(Stop::OtherFunction);
            }
            (Push, Reg::RBP, _) if self.has_frame_pointer() && self.height.is_none() => {
                return Err(Stop::OtherFunction);
            }
            (Mov, Reg::None, _) if pointed == Some(8) => return Err(Stop::ReturnAddressMoved),
            (Call, ..) if instruction.near_branch_target() != instruction.next_ip() => {
                // Outside the C convention a callee may pop its arguments, which code with a frame
                // pointer can ignore.
                self.height = self.height.filter(|_| !self.has_frame_pointer());
                self.anchor = None;
            }
            (Push, Reg::None, _)
                if pointed == Some(8) && self.height.or(self.fp_height).is_none() =>
            {
                let (anchor, height) = self.anchor.take().ok_or(Stop::Untracked)?;
                self.sp = Saved::value(
                    Base::Register(scratch(anchor).ok_or(Stop::Untracked)?),
                    height.into(),
                );
                self.height = Some(8);
            }
            (Lea, Reg::RSP, _) if self.sp != ENTRY.sp && self.height == Some(8) => {
                self.sp = ENTRY.sp
            }
            (Call | Push | Pushfq, ..) => {
                self.height = moved(self.height, instruction.stack_pointer_increment().into());
                self.store(target, self.height);
            }
            (Pop | Popfq, ..) if target != Reg::RSP => {
                if target == Reg::RBP && self.has_frame_pointer() {
                    self.height = self.height.or(self.fp_height);
                }
                self.load(target, self.height);
                self.height = moved(self.height, instruction.stack_pointer_increment().into());
            }
            (Leave, ..) => {
                self.height = moved(self.fp_height, 8);
                self.load(Reg::RBP, self.fp_height);
            }
            (Add | Sub, Reg::RSP, Some(bytes)) => self.height = moved(self.height, bytes),
            (Add | Sub, _, Some(bytes))
                if self.anchor.is_some_and(|(anchor, _)| anchor == target) =>
            {
                self.anchor = moved(self.height_of(target), bytes).map(|height| (target, height));
            }
            (_, Reg::RSP, _) if copies_address => self.height = pointed,
            (_, Reg::RBP, _) if copies_address => {
                self.load(target, None);
                self.fp_height = pointed;
            }
            _ if copies_address
                && self.height.is_some()
                && self.fp_height.is_none()
                && is_anchor =>
            {
                self.load(target, None);
                self.anchor = pointed.map(|height| (target, height)).or(self.anchor);
            }
            (Mov, Reg::None, None) => self.store(source, pointed),
            (Mov, Reg::RBP | Reg::RBX, None) if has_memory => self.load(target, pointed),
            _ => {
                for register in written(instruction, info) {
                    self.load(register, None);
                    self.height = self.height.filter(|_| register != Reg::RSP);
                }
            }
        }
        match self.height {
            Some(..8) => Err(Stop::ReturnAddressMoved),
            _ if self.is_tracked() => Ok(self),
            _ if mnemonic == Mov && target == Reg::RSP => Err(Stop::SwitchedStacks),
            _ => Err(Stop::Untracked),
        }
    }

    fn height_of(&self, register: Reg) -> Option<i32> {
        match register {
            Reg::RSP => self.height,
            Reg::RBP => self.fp_height,
            _ => self
                .anchor
                .filter(|&(anchor, _)| anchor == register)
                .map(|(_, height)| height),
        }
    }

    fn slot(&mut self, register: Reg) -> Option<&mut Saved> {
        Some(&mut self.saved[TRACKED.iter().position(|&tracked| tracked == register)?])
    }

    /// `register` is stored `depth` below the CFA.
    fn store(&mut self, register: Reg, depth: Option<i32>) {
        let Some(at) = depth.map(|depth| Saved::at(Base::Cfa, -i64::from(depth))) else {
            return;
        };
        if let Some(saved @ Saved::Same) = self.slot(register) {
            *saved = at;
        } else if scratch(register)
            .is_some_and(|register| self.sp == Saved::Value(Base::Register(register), 0))
        {
            self.sp = at;
        }
    }

    /// `register` is overwritten, from `depth` below the CFA if that is known.
    fn load(&mut self, register: Reg, depth: Option<i32>) {
        self.fp_height = self.fp_height.filter(|_| register != Reg::RBP);
        self.anchor = self.anchor.filter(|&(anchor, _)| anchor != register);
        let Some(saved) = self.slot(register) else {
            return;
        };
        *saved = match *saved {
            Saved::Same => Saved::Lost,
            Saved::At(_, offset) if Some(-i64::from(offset)) == depth.map(i64::from) => Saved::Same,
            other => other,
        };
    }
}

/// The registers that compilers and assembly use as anchors. They carry no argument.
fn scratch(register: Reg) -> Option<Register> {
    by_name(register).filter(|_| matches!(register, Reg::RAX | Reg::R10 | Reg::R11 | Reg::R13))
}
