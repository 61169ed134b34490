//! What is known of a function's frame before an instruction, and what each instruction does to
//! that.
//!
//! The height of an address, or of a register that holds it, is how far the CFA is above it.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register as Reg};
use unspool_unwind::x86_64::{ENTRY, FP, SP};
use unspool_unwind::{Base, Cfa, Register, Rule, Saved, Step};

use super::instruction::{general_register, immediate, written};
use crate::instructions::if_equal;

/// The height of the return address, and so that of rsp at a function's entry.
const RETURN_ADDRESS: i32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Frame {
    /// The height of rsp.
    pub(super) height: Option<i32>,
    /// That of rbp.
    pub(super) fp_height: Option<i32>,
    anchor: Option<Anchor>,
    /// Where the caller's rbp and rbx are.
    rbp: Saved,
    rbx: Saved,
    /// The caller's rsp. It is the CFA unless the function has copied its return address to an
    /// aligned place, as gcc's code does, and everything counts from the copy.
    sp: Saved,
    /// The function has no caller.
    pub(super) is_root: bool,
    /// It is about to go on with whatever was suspended on another stack.
    has_switched: bool,
}

/// Another register whose height is known: the way back after rsp is aligned, or moved by a loop
/// that probes the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Anchor {
    register: Reg,
    height: i32,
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

impl Frame {
    pub(super) const ENTRY: Self = Self {
        height: Some(RETURN_ADDRESS),
        fp_height: None,
        anchor: None,
        rbp: Saved::Same,
        rbx: Saved::Same,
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
        rbp: Saved::Lost,
        rbx: Saved::Lost,
        is_root: true,
        ..Self::ENTRY
    };

    pub(super) fn rule(&self) -> Rule {
        if self.is_root {
            return Rule::Root;
        }
        if self.has_switched {
            return Rule::NonLocalJump;
        }
        let Some(cfa) = self.cfa() else {
            return Rule::Missing;
        };
        Rule::Step(Step {
            cfa,
            sp: self.sp,
            fp: self.rbp,
            extra: self.rbx,
            keeps_others: false,
            inferred: true,
            ..ENTRY
        })
    }

    fn cfa(&self) -> Option<Cfa> {
        if let Some(offset) = self.fp_height {
            return Some(Cfa::Offset { base: FP, offset });
        }
        if let Some(offset) = self.height {
            return Some(Cfa::Offset { base: SP, offset });
        }
        let anchor = self.anchor?;
        Some(Cfa::Offset {
            base: general_register(anchor.register)?,
            offset: anchor.height,
        })
    }

    /// Whether the return address is on top of the stack.
    pub(super) fn is_empty(&self) -> bool {
        self.height == Some(RETURN_ADDRESS)
    }

    /// Whether the stack is known to hold more than the return address.
    pub(super) fn has_pushed(&self) -> bool {
        self.height.is_some_and(|height| height > RETURN_ADDRESS)
    }

    /// Whether rbp points to its own saved value, just below the return address.
    pub(super) fn has_frame_pointer(&self) -> bool {
        self.fp_height == Some(16) && self.rbp == Saved::At(Base::Cfa, -16)
    }

    /// Whether the stack has grown with no register destroyed unsaved, as it does in a prologue.
    pub(super) fn is_past_prologue(&self) -> bool {
        self.has_pushed() && self.rbp != Saved::Lost && self.rbx != Saved::Lost
    }

    /// Whether another register holds what rsp once did.
    pub(super) fn has_anchor(&self) -> bool {
        self.anchor.is_some()
    }

    fn is_tracked(&self) -> bool {
        self.is_root || self.height.is_some() || self.fp_height.is_some() || self.anchor.is_some()
    }

    /// What holds where two paths join; `None` if they contradict each other.
    pub(super) fn meet(self, other: Self) -> Option<Self> {
        if self.sp != other.sp {
            return None;
        }
        let saved = |ours, theirs| if ours == theirs { ours } else { Saved::Lost };
        let both = Self {
            height: if_equal(self.height, other.height),
            fp_height: if_equal(self.fp_height, other.fp_height),
            anchor: if_equal(self.anchor, other.anchor),
            rbp: saved(self.rbp, other.rbp),
            rbx: saved(self.rbx, other.rbx),
            sp: self.sp,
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
            // These write more than their first operand.
            Cpuid | Leave | Mulx | Xadd | Xchg => false,
            Mov if target == Reg::None => !matches!(instruction.memory_base(), Reg::RSP | Reg::RBP),
            Mov if instruction.op1_register() == Reg::RSP => false,
            Lea if instruction.memory_base() == Reg::RSP => false,
            _ if instruction.is_stack_instruction() || self.anchor.is_some() => false,
            _ if target == Reg::RBX => self.rbx == Saved::Lost,
            _ => !matches!(target, Reg::RSP | Reg::RBP),
        }
    }

    /// The frame once `compare` has found its operands equal, if that tells where rsp is: the end
    /// of a probing loop.
    pub(super) fn when_equal(mut self, compare: &Instruction) -> Option<Self> {
        let anchor = self.anchor?;
        let operands = [compare.op0_register(), compare.op1_register()];
        if !operands.contains(&Reg::RSP) || !operands.contains(&anchor.register) {
            return None;
        }
        self.height = Some(anchor.height);
        Some(self)
    }

    /// The frame after `instruction`, where a call has returned.
    pub(super) fn after(
        mut self,
        instruction: &Instruction,
        info: &mut InstructionInfoFactory,
    ) -> Result<Self, Stop> {
        if self.is_root {
            return Ok(self);
        }
        // The ABI marks the outermost frame with a zero rbp, and a function that destroys rbp
        // cannot return.
        if self.rbp == Saved::Same && clears_rbp(instruction) {
            return Ok(Self::ROOT);
        }
        if self.is_of_other_function(instruction) {
            return Err(Stop::OtherFunction);
        }
        self.apply(instruction, info)?;

        if self.height.is_some_and(|height| height < RETURN_ADDRESS) {
            Err(Stop::ReturnAddressMoved)
        } else if self.is_tracked() {
            Ok(self)
        } else if instruction.mnemonic() == Mnemonic::Mov && instruction.op0_register() == Reg::RSP
        {
            Err(Stop::SwitchedStacks)
        } else {
            Err(Stop::Untracked)
        }
    }

    /// See [`Stop::OtherFunction`].
    fn is_of_other_function(&self, instruction: &Instruction) -> bool {
        let has_made_no_frame = self.rbp == Saved::Same;
        match (instruction.mnemonic(), instruction.op0_register()) {
            (Mnemonic::Leave, _) => has_made_no_frame,
            (Mnemonic::Mov, Reg::RSP) => {
                has_made_no_frame && instruction.op1_register() == Reg::RBP
            }
            (Mnemonic::Push, Reg::RBP) => self.has_frame_pointer() && self.height.is_none(),
            _ => false,
        }
    }

    fn apply(
        &mut self,
        instruction: &Instruction,
        info: &mut InstructionInfoFactory,
    ) -> Result<(), Stop> {
        use Mnemonic::{Call, Lea, Leave, Mov, Pop, Popfq, Push, Pushfq};
        let mnemonic = instruction.mnemonic();
        // Each is `Reg::None` where the operand is not a register.
        let target = instruction.op0_register();
        let source = instruction.op1_register();
        let has_memory = has_memory_operand(instruction);
        let operand_height = self.operand_height(instruction);
        let is_at_return_address = operand_height == Some(RETURN_ADDRESS);
        let copies_address =
            mnemonic == Lea || (mnemonic == Mov && source != Reg::None && !has_memory);

        match (mnemonic, target, added_constant(instruction)) {
            (Mov, Reg::None, _) if is_at_return_address => return Err(Stop::ReturnAddressMoved),
            (Call, ..) if instruction.near_branch_target() != instruction.next_ip() => self.call(),
            (Push, Reg::None, _)
                if is_at_return_address && self.height.is_none() && self.fp_height.is_none() =>
            {
                self.copy_return_address().ok_or(Stop::Untracked)?;
            }
            // The epilogue goes back from the copy of the return address to the original.
            (Lea, Reg::RSP, _) if self.sp != ENTRY.sp && self.is_empty() => self.sp = ENTRY.sp,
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
            (_, Reg::RSP, Some(bytes)) => self.height = moved(self.height, bytes),
            (_, _, Some(bytes)) if self.anchor.is_some_and(|anchor| anchor.register == target) => {
                self.anchor = moved(self.height_of(target), bytes).map(|height| Anchor {
                    register: target,
                    height,
                });
            }
            (_, Reg::RSP, _) if copies_address => self.height = operand_height,
            (_, Reg::RBP, _) if copies_address => {
                self.load(target, None);
                self.fp_height = operand_height;
            }
            _ if copies_address && self.could_anchor(target, source) => {
                self.load(target, None);
                if let Some(height) = operand_height {
                    self.anchor = Some(Anchor {
                        register: target,
                        height,
                    });
                }
            }
            (Mov, Reg::None, _) => self.store(source, operand_height),
            (Mov, Reg::RBP | Reg::RBX, _) if has_memory => self.load(target, operand_height),
            _ => {
                for register in written(instruction, info) {
                    self.load(register, None);
                    if register == Reg::RSP {
                        self.height = None;
                    }
                }
            }
        }
        Ok(())
    }

    fn call(&mut self) {
        // Outside the C convention a callee may pop its arguments, which code with a frame pointer
        // can ignore.
        if self.has_frame_pointer() {
            self.height = None;
        }
        self.anchor = None;
    }

    /// Having aligned rsp, the function pushes a copy of its return address by way of the anchor.
    /// From here on heights count from the copy, and the anchor gives the caller's rsp.
    fn copy_return_address(&mut self) -> Option<()> {
        let anchor = self.anchor.take()?;
        self.sp = Saved::value(
            Base::Register(scratch(anchor.register)?),
            anchor.height.into(),
        );
        self.height = Some(RETURN_ADDRESS);
        Some(())
    }

    /// Whether a copy from `source` to `target` is of the kind that sets up an [`Anchor`].
    fn could_anchor(&self, target: Reg, source: Reg) -> bool {
        if self.height.is_none() || self.fp_height.is_some() {
            return false;
        }
        // OpenBLAS keeps rsp itself in a register that it has saved.
        let is_callee_saved = matches!(target, Reg::RBX | Reg::R12 | Reg::R14 | Reg::R15);
        scratch(target).is_some()
            || (source == Reg::RSP && is_callee_saved && self.anchor.is_none())
    }

    /// The height of the operand in memory, or else of the source register.
    fn operand_height(&self, instruction: &Instruction) -> Option<i32> {
        if !has_memory_operand(instruction) {
            return self.height_of(instruction.op1_register());
        }
        if instruction.memory_index() != Reg::None {
            return None;
        }
        let base = self.height_of(instruction.memory_base());
        moved(base, instruction.memory_displacement64() as i64)
    }

    fn height_of(&self, register: Reg) -> Option<i32> {
        match (register, self.anchor) {
            (Reg::RSP, _) => self.height,
            (Reg::RBP, _) => self.fp_height,
            (_, Some(anchor)) if anchor.register == register => Some(anchor.height),
            _ => None,
        }
    }

    /// Where the caller's value of `register` is, for the two that rules give back.
    fn saved(&mut self, register: Reg) -> Option<&mut Saved> {
        match register {
            Reg::RBP => Some(&mut self.rbp),
            Reg::RBX => Some(&mut self.rbx),
            _ => None,
        }
    }

    /// `register` is stored, at `height` if that is known.
    fn store(&mut self, register: Reg, height: Option<i32>) {
        let Some(height) = height else {
            return;
        };
        let slot = Saved::at(Base::Cfa, -i64::from(height));
        if let Some(saved @ Saved::Same) = self.saved(register) {
            *saved = slot;
        } else if let Some(register) = scratch(register)
            && self.sp == Saved::Value(Base::Register(register), 0)
        {
            self.sp = slot;
        }
    }

    /// `register` is overwritten, with the word at `height` if that is known.
    fn load(&mut self, register: Reg, height: Option<i32>) {
        if register == Reg::RBP {
            self.fp_height = None;
        }
        self.anchor.take_if(|anchor| anchor.register == register);
        let Some(saved) = self.saved(register) else {
            return;
        };
        match *saved {
            Saved::Same => *saved = Saved::Lost,
            Saved::At(_, offset) if height == Some(-offset) => *saved = Saved::Same,
            _ => {}
        }
    }
}

/// The height of an address once `bytes` have been added to it.
fn moved(height: Option<i32>, bytes: i64) -> Option<i32> {
    i64::from(height?).checked_sub(bytes)?.try_into().ok()
}

fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op0_kind() == OpKind::Memory || instruction.op1_kind() == OpKind::Memory
}

/// What an `add` or a `sub` of a constant adds to its first operand.
fn added_constant(instruction: &Instruction) -> Option<i64> {
    match instruction.mnemonic() {
        Mnemonic::Add => Some(immediate(instruction)? as i64),
        Mnemonic::Sub => Some((immediate(instruction)? as i64).wrapping_neg()),
        _ => None,
    }
}

fn clears_rbp(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Xor
        && matches!(instruction.op0_register(), Reg::EBP | Reg::RBP)
        && instruction.op0_register() == instruction.op1_register()
}

/// The registers that compilers and assembly use as anchors. They carry no argument.
fn scratch(register: Reg) -> Option<Register> {
    match register {
        Reg::RAX | Reg::R10 | Reg::R11 | Reg::R13 => general_register(register),
        _ => None,
    }
}
