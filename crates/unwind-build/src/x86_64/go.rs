//! Go's frames on x86-64, and the stack switches of `runtime/asm_amd64.s`.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register as Reg};
use rustc_hash::FxHashMap;
use unspool_unwind::x86_64::{FRAME_POINTER, at_height, classify};
use unspool_unwind::{Base, GoSwitch, Rule, Saved, Step, X86_64};

use super::instruction::{decode, falls_through, general_register, written};
use crate::instructions::go::{self, Emit, Entered, FrameSizes, GoCode, Switch};

impl GoCode for X86_64 {
    /// `systemstack` compares the running goroutine with `m.gsignal` and then with `m.curg`.
    fn current_goroutine_offset(&self, systemstack: &[u8]) -> Option<u16> {
        let mut comparisons_with_fields = decode(systemstack, 0).filter(|instruction| {
            instruction.mnemonic() == Mnemonic::Cmp
                && instruction.op0_kind() == OpKind::Register
                && instruction.op1_kind() == OpKind::Memory
        });
        let with_curg = comparisons_with_fields.nth(1)?;
        with_curg.memory_displacement64().try_into().ok()
    }

    fn labels_offset(&self, setter: &[u8]) -> Option<u16> {
        decode(setter, 0)
            .filter(|store| store.mnemonic() == Mnemonic::Mov && store.op0_kind() == OpKind::Memory)
            .filter_map(|store| store.memory_displacement64().try_into().ok())
            .find(|offset| go::LABELS_OFFSETS.contains(offset))
    }

    fn plain_rules(&self, sizes: &FrameSizes, entered: Entered, emit: Emit<'_>) {
        for (index, &(ref addresses, size)) in sizes.iter().enumerate() {
            let step = Step {
                interrupts_caller: entered == Entered::BySignal,
                ..plain_step(size)
            };
            // Until Go 1.21 the prologue makes room first, and stores rbp with its next
            // instruction.
            if index == 1 && size > 8 {
                let before_store = Step {
                    fp: Saved::Same,
                    ..step
                };
                emit(addresses.start, classify(before_store));
                emit(addresses.start + 1, classify(step));
            } else {
                emit(addresses.start, classify(step));
            }
        }
    }

    /// The branches of these functions go forward, so one pass follows them.
    fn switching_rules(&self, code: &[u8], sizes: &FrameSizes, switch: Switch, emit: Emit<'_>) {
        let mut pass = Pass {
            switch,
            sizes,
            depth_slot: None,
            popped_pc: Saved::Lost,
            falling_through: Some(Pointers::default()),
            branches: FxHashMap::default(),
            info: InstructionInfoFactory::new(),
        };
        let mut end = go::entry(sizes);
        for instruction in decode(code, end) {
            let Some(size) = go::frame_size_at(sizes, instruction.ip()) else {
                break;
            };
            end = instruction.next_ip();
            match pass.pointers_at(instruction.ip()) {
                Some(pointers) => {
                    emit(instruction.ip(), pass.rule(&instruction, pointers, size));
                    pass.advance(&instruction, pointers, size);
                }
                None => emit(instruction.ip(), Rule::Unsupported),
            }
        }
        emit(end, Rule::Unsupported);
    }
}

/// A frame that has any size starts with the caller's rbp. Go keeps no other register across a
/// call.
fn plain_step(size: i32) -> Step {
    let fp = if size > 0 {
        Saved::At(Base::Cfa, -16)
    } else {
        Saved::Same
    };
    Step {
        fp,
        extra: Saved::Lost,
        keeps_others: false,
        ..at_height(size.saturating_add(8))
    }
}

/// What rsp and rbp point to before an instruction.
#[derive(Clone, Copy, Default)]
struct Pointers {
    /// rsp is not where the frame sizes say.
    has_switched: bool,
    /// rbp points to this function's frame.
    has_frame_pointer: bool,
}

/// A pass over a function that may switch stacks.
struct Pass<'a> {
    switch: Switch,
    sizes: &'a FrameSizes,
    /// How far above the other stack's pointer `asmcgocall` keeps the depth of the goroutine's.
    depth_slot: Option<u16>,
    /// Where the return address is once it has been popped.
    popped_pc: Saved,
    /// The pointers after the last instruction, if that leads to the next.
    falling_through: Option<Pointers>,
    /// Those at each target of the branches so far.
    branches: FxHashMap<u64, Pointers>,
    info: InstructionInfoFactory,
}

impl Pass<'_> {
    /// The pointers before the next instruction; `None` if nothing so far leads to it.
    fn pointers_at(&mut self, address: u64) -> Option<Pointers> {
        match (self.falling_through, self.branches.remove(&address)) {
            (Some(one), Some(other)) => Some(Pointers {
                has_switched: one.has_switched || other.has_switched,
                has_frame_pointer: one.has_frame_pointer && other.has_frame_pointer,
            }),
            (one, other) => one.or(other),
        }
    }

    /// `size` is that of the frame in Go's table.
    fn rule(&self, instruction: &Instruction, pointers: Pointers, size: i32) -> Rule {
        if !pointers.has_switched {
            let mut step = plain_step(size);
            // Around `vfork` the return address waits in a register, out of the child's reach.
            if size == -8 {
                step.pc = self.popped_pc;
            }
            return classify(step);
        }
        let is_call = instruction.mnemonic() == Mnemonic::Call;
        match (self.switch, self.depth_slot) {
            (Switch::ForGood, _) if !pointers.has_frame_pointer => Rule::Root,
            (Switch::Grow(curg), _) if is_call => Rule::Go(GoSwitch::Grow { curg, link: 0 }),
            (Switch::Cgo, Some(slot)) if is_call => Rule::Go(GoSwitch::Cgo {
                slot,
                frame: (size as u16).wrapping_add(8),
            }),
            (Switch::System(curg), _) if size == 0 => Rule::Go(GoSwitch::System { curg, frame: 8 }),
            _ if pointers.has_frame_pointer => Rule::Step(FRAME_POINTER),
            _ => Rule::Unsupported,
        }
    }

    /// Goes past `instruction`.
    fn advance(&mut self, instruction: &Instruction, before: Pointers, size: i32) {
        if instruction.mnemonic() == Mnemonic::Pop && size == 0 {
            self.popped_pc = match general_register(instruction.op0_register()) {
                Some(register) => Saved::Value(Base::Register(register), 0),
                None => Saved::Lost,
            };
        }
        let after = self.pointers_after(instruction, before, size);
        // `asmcgocall` stores the goroutine, and then, just below it, the depth of its stack.
        let stores_to_stack = instruction.mnemonic() == Mnemonic::Mov
            && instruction.op0_kind() == OpKind::Memory
            && instruction.memory_base() == Reg::RSP;
        if after.has_switched && stores_to_stack {
            self.depth_slot = instruction.memory_displacement64().try_into().ok();
        }
        if instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near() {
            self.branches
                .insert(instruction.near_branch_target(), after);
        }
        self.falling_through = falls_through(instruction).then_some(after);
    }

    fn pointers_after(
        &mut self,
        instruction: &Instruction,
        mut pointers: Pointers,
        size: i32,
    ) -> Pointers {
        let mnemonic = instruction.mnemonic();
        let reads_sp = instruction.op1_register() == Reg::RSP
            || (mnemonic == Mnemonic::Lea && instruction.memory_base() == Reg::RSP);
        for register in written(instruction, &mut self.info) {
            match register {
                Reg::RBP => pointers.has_frame_pointer = reads_sp && !pointers.has_switched,
                // One move leaves the goroutine's stack, and the next comes back to it.
                Reg::RSP if mnemonic == Mnemonic::Mov => {
                    pointers.has_switched = !pointers.has_switched;
                }
                Reg::RSP if !instruction.is_stack_instruction() => {
                    let size_after = go::frame_size_at(self.sizes, instruction.next_ip());
                    let is_missing_from_table = size_after == Some(size);
                    pointers.has_switched |= is_missing_from_table;
                }
                _ => {}
            }
        }
        // Once `mcall` has left, nothing leads back.
        if pointers.has_switched && matches!(self.switch, Switch::ForGood) {
            pointers.has_frame_pointer = false;
        }
        pointers
    }
}
