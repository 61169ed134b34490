//! Go's frames on x86-64, and the stack switches of `runtime/asm_amd64.s`.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register as Reg};
use rustc_hash::FxHashMap;
use unspool_unwind::x86_64::{FRAME_POINTER, at_height, classify};
use unspool_unwind::{Base, GoSwitch, Rule, Saved, Step, X86_64};

use super::instruction::{by_name, decode, falls_through, written};
use crate::instructions::go::{Emit, Entered, FrameSizes, GoCode, Switch};

impl GoCode for X86_64 {
    fn current_goroutine_offset(&self, systemstack: &[u8]) -> Option<u16> {
        current_goroutine_offset(systemstack)
    }

    fn plain_rules(&self, sizes: &FrameSizes, entered: Entered, emit: Emit<'_>) {
        plain_rules(sizes, entered, emit);
    }

    fn switching_rules(&self, code: &[u8], sizes: &FrameSizes, switch: Switch, emit: Emit<'_>) {
        switching_rules(code, sizes, switch, emit);
    }
}

/// A frame that has any size starts with the caller's rbp. Go keeps no other register across a
/// call.
fn step(size: i32) -> Step {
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

fn plain_rules(sizes: &FrameSizes, entered: Entered, emit: Emit<'_>) {
    let interrupts_caller = entered == Entered::BySignal;
    let mut emit = |address, step| {
        emit(
            address,
            classify(Step {
                interrupts_caller,
                ..step
            }),
        )
    };
    for (index, (addresses, size)) in sizes.iter().enumerate() {
        // Until Go 1.21 the prologue makes room first, and stores rbp with its next instruction.
        let unsaved = index == 1 && *size > 8;
        if unsaved {
            emit(
                addresses.start,
                Step {
                    fp: Saved::Same,
                    ..step(*size)
                },
            );
        }
        emit(addresses.start + u64::from(unsaved), step(*size));
    }
}

/// `systemstack` compares the running goroutine with `m.gsignal` and then with `m.curg`.
fn current_goroutine_offset(systemstack: &[u8]) -> Option<u16> {
    let with_field = |compare: &Instruction| {
        compare.op0_kind() == OpKind::Register && compare.op1_kind() == OpKind::Memory
    };
    let mut compares =
        decode(systemstack, 0).filter(|i| i.mnemonic() == Mnemonic::Cmp && with_field(i));
    compares.nth(1)?.memory_displacement64().try_into().ok()
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// The stack pointer is not where the frame sizes say.
    away: bool,
    /// rbp points to this function's frame.
    framed: bool,
}

/// The branches of these functions go forward, so one pass follows them.
fn switching_rules(code: &[u8], sizes: &FrameSizes, switch: Switch, emit: Emit<'_>) {
    let size_at = |address| {
        sizes
            .get(sizes.partition_point(|run| run.0.end <= address))
            .map(|&(_, size)| size)
    };
    let mut info = InstructionInfoFactory::new();
    let mut branches = FxHashMap::<u64, Place>::default();
    let (mut place, mut slot) = (Some(Place::default()), None::<u16>);
    let mut popped = Saved::Lost;
    let mut end = sizes[0].0.start;
    for instruction in decode(code, end) {
        let Some(size) = size_at(instruction.ip()) else {
            break;
        };
        end = instruction.next_ip();
        let arrivals = place.into_iter().chain(branches.remove(&instruction.ip()));
        let Some(mut now) = arrivals.reduce(|a, b| Place {
            away: a.away || b.away,
            framed: a.framed && b.framed,
        }) else {
            emit(instruction.ip(), Rule::Unsupported);
            continue;
        };
        let is_call = instruction.mnemonic() == Mnemonic::Call;
        let rule = match (switch, slot) {
            // Around `vfork` the return address waits in a register, out of the child's reach.
            _ if !now.away && size == -8 => classify(Step {
                pc: popped,
                ..step(size)
            }),
            _ if !now.away => classify(step(size)),
            (Switch::ForGood, _) if !now.framed => Rule::Root,
            (Switch::Grow(curg), _) if is_call => Rule::Go(GoSwitch::Grow { curg, link: 0 }),
            (Switch::Cgo, Some(slot)) if is_call => Rule::Go(GoSwitch::Cgo {
                slot,
                frame: (size as u16).wrapping_add(8),
            }),
            (Switch::System(curg), _) if size == 0 => Rule::Go(GoSwitch::System { curg, frame: 8 }),
            _ if now.framed => Rule::Step(FRAME_POINTER),
            _ => Rule::Unsupported,
        };
        emit(instruction.ip(), rule);

        if instruction.mnemonic() == Mnemonic::Pop && size == 0 {
            popped = by_name(instruction.op0_register())
                .map_or(Saved::Lost, |to| Saved::Value(Base::Register(to), 0));
        }
        let is_move = instruction.mnemonic() == Mnemonic::Mov;
        let from_sp = instruction.op1_register() == Reg::RSP
            || instruction.mnemonic() == Mnemonic::Lea && instruction.memory_base() == Reg::RSP;
        for register in written(&instruction, &mut info) {
            match register {
                Reg::RBP => now.framed = from_sp && !now.away,
                Reg::RSP if is_move => now.away = !now.away,
                Reg::RSP => {
                    now.away |= !instruction.is_stack_instruction() && size_at(end) == Some(size)
                }
                _ => {}
            }
        }
        // Once `mcall` has left, nothing leads back.
        now.framed &= !(now.away && matches!(switch, Switch::ForGood));
        // `asmcgocall` stores the goroutine, and then, just below it, the depth of its stack.
        if now.away
            && is_move
            && instruction.op0_kind() == OpKind::Memory
            && instruction.memory_base() == Reg::RSP
        {
            slot = instruction.memory_displacement64().try_into().ok();
        }
        if instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near() {
            branches.insert(instruction.near_branch_target(), now);
        }
        place = falls_through(&instruction).then_some(now);
    }
    emit(end, Rule::Unsupported);
}
