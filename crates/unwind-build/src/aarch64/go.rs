//! Go's frames on arm64, and the stack switches of `runtime/asm_arm64.s`.

use rustc_hash::FxHashMap;
use unspool_unwind::aarch64::{ABI, ENTRY, SP};
use unspool_unwind::{Aarch64, Base, Cfa, GoSwitch, Register, Rule, Saved, Step};

use super::frame::Frame;
use super::instruction::{Access, Instruction, decode};
use crate::instructions::Flow;
use crate::instructions::go::{self, Emit, Entered, FrameSizes, GoCode, Switch};

/// A function that calls `morestack` has its own return address here.
const LINK_OF_GROWING: Register = Register(3);

impl GoCode for Aarch64 {
    /// `systemstack` loads `g.m`, and from that `gsignal`, `g0` and `curg`.
    fn current_goroutine_offset(&self, systemstack: &[u8]) -> Option<u16> {
        let mut loads = accesses(systemstack).filter(|access| access.is_load && access.is_whole);
        let [thread, _] = loads.find(|load| load.base == ABI.goroutine)?.registers;
        let thread = thread?;
        let load_of_curg = loads.filter(|load| load.base == thread).nth(2)?;
        load_of_curg.offset.try_into().ok()
    }

    fn labels_offset(&self, setter: &[u8]) -> Option<u16> {
        accesses(setter)
            .filter(|access| !access.is_load && access.is_whole)
            .filter_map(|store| store.offset.try_into().ok())
            .find(|offset| go::LABELS_OFFSETS.contains(offset))
    }

    /// A frame that has any size starts with the return address, and has the caller's x29 just
    /// below. Go keeps no other register across a call.
    fn plain_rules(&self, sizes: &FrameSizes, entered: Entered, emit: Emit<'_>) {
        let frameless = match entered {
            Entered::ByCall => Step {
                keeps_others: false,
                ..ENTRY
            },
            // A signal handler fakes a call by pushing the link register, in 16 bytes.
            Entered::BySignal => Step {
                sp: Saved::Value(Base::Cfa, 16),
                extra: Saved::At(Base::Cfa, 0),
                keeps_others: false,
                interrupts_caller: true,
                ..ENTRY
            },
        };
        for (index, &(ref addresses, size)) in sizes.iter().enumerate() {
            match size {
                ..0 => emit(addresses.start, Rule::Unsupported),
                0 => emit(addresses.start, Rule::Step(frameless)),
                1.. => {
                    let mut step = Step {
                        cfa: Cfa::Offset {
                            base: SP,
                            offset: size,
                        },
                        pc: Saved::at(Base::Cfa, -i64::from(size)),
                        ..frameless
                    };
                    emit(addresses.start, Rule::Step(step));
                    // The prologue makes room first, and stores x29 with its next instruction.
                    let stored_from = if index == 1 {
                        addresses.start + 4
                    } else {
                        addresses.start
                    };
                    step.fp = Saved::at(Base::Cfa, -8 - i64::from(size));
                    emit(stored_from, Rule::Step(step));
                }
            }
        }
    }

    /// One pass follows the branches that go forward.
    fn switching_rules(&self, code: &[u8], sizes: &FrameSizes, switch: Switch, emit: Emit<'_>) {
        let mut pass = Pass {
            switch,
            link_field: link_field(code),
            depth_slot: None,
            has_cloned: false,
            falling_through: Some(Frame::ENTRY),
            branches: FxHashMap::default(),
            by_height: FxHashMap::default(),
        };
        let mut end = go::entry(sizes);
        for (address, instruction) in decode(code, end) {
            let Some(size) = go::frame_size_at(sizes, address) else {
                break;
            };
            end = address + 4;
            match pass.frame_at(address, size) {
                Some(frame) => {
                    emit(address, pass.rule(instruction, frame, size as u16));
                    pass.advance(instruction, frame);
                }
                None => emit(address, Rule::Unsupported),
            }
        }
        emit(end, Rule::Unsupported);
    }
}

fn accesses(code: &[u8]) -> impl Iterator<Item = Access> {
    decode(code, 0).filter_map(|(_, instruction)| match instruction {
        Instruction::Access(access) => Some(access),
        _ => None,
    })
}

/// The offset in `g` at which `morestack` keeps [`LINK_OF_GROWING`].
fn link_field(code: &[u8]) -> Option<u16> {
    let store = accesses(code).find(|access| {
        access.base == ABI.goroutine && matches!(access.registers, [Some(LINK_OF_GROWING), _])
    })?;
    store.offset.try_into().ok()
}

/// A pass over a function that may switch stacks.
struct Pass {
    switch: Switch,
    /// See [`link_field`].
    link_field: Option<u16>,
    /// How far above the other stack's pointer `asmcgocall` keeps the depth of the goroutine's.
    depth_slot: Option<u16>,
    /// `clone` has made its system call, and has not yet branched on the result.
    has_cloned: bool,
    /// The frame after the last instruction, if that leads to the next.
    falling_through: Option<Frame>,
    /// The frame at each target of the branches so far.
    branches: FxHashMap<u64, Frame>,
    /// The last frame of each size. It serves for code that only a backward branch reaches.
    by_height: FxHashMap<i32, Frame>,
}

impl Pass {
    /// The frame before the next instruction. Go's table gives it `size`.
    fn frame_at(&mut self, address: u64, size: i32) -> Option<Frame> {
        let frame = match (self.falling_through, self.branches.remove(&address)) {
            // If two paths disagree, at least one of them has switched stacks.
            (Some(one), Some(other)) => one.meet(other).unwrap_or(one.on_other_stack()),
            (Some(frame), None) | (None, Some(frame)) => frame,
            (None, None) => *self.by_height.get(&size)?,
        };
        if let Some(height) = frame.height {
            self.by_height.insert(height, frame);
        }
        Some(frame)
    }

    fn rule(&self, instruction: Instruction, frame: Frame, size: u16) -> Rule {
        let has_switched = frame.height.is_none();
        let calls_on_other_stack = has_switched && matches!(instruction.flow(), Flow::Call(_));
        match (self.switch, self.link_field, self.depth_slot) {
            (Switch::ForGood, ..) if has_switched => return Rule::Root,
            (Switch::Grow(curg), Some(link), _) if calls_on_other_stack => {
                return Rule::Go(GoSwitch::Grow { curg, link });
            }
            (Switch::Cgo, _, Some(slot)) if calls_on_other_stack => {
                return Rule::Go(GoSwitch::Cgo { slot, frame: size });
            }
            _ => {}
        }
        match (frame.step(), self.switch) {
            (Some(mut step), switch) => {
                step.keeps_others = false;
                if matches!(switch, Switch::Grow(_) | Switch::BeforeGrowing) {
                    step.extra = Saved::Value(Base::Register(LINK_OF_GROWING), 0);
                }
                Rule::Step(step)
            }
            (None, Switch::System(curg)) if has_switched => {
                Rule::Go(GoSwitch::System { curg, frame: size })
            }
            (None, _) => Rule::Unsupported,
        }
    }

    /// Goes past `instruction`, which has `frame`.
    fn advance(&mut self, instruction: Instruction, frame: Frame) {
        match instruction {
            // `asmcgocall` stores the goroutine, and then, just above it, the depth of its stack.
            Instruction::Access(store)
                if !store.is_load && store.base == SP && frame.height.is_none() =>
            {
                self.depth_slot = store.offset.try_into().ok().filter(|&slot| slot > 0);
            }
            Instruction::SystemCall => self.has_cloned = matches!(self.switch, Switch::ForGood),
            // The first branch after `clone`'s system call is the child's, which has a stack of its
            // own.
            Instruction::Transfer(Flow::Branch(target)) if self.has_cloned => {
                self.has_cloned = false;
                self.branches.insert(target, frame.on_other_stack());
            }
            Instruction::Transfer(Flow::Jump(target) | Flow::Branch(target)) => {
                self.branches.insert(target, frame);
            }
            _ => {}
        }
        self.falling_through = instruction
            .flow()
            .falls_through()
            .then(|| frame.after(instruction));
    }
}
