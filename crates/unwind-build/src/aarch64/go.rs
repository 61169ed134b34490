//! Go's frames on arm64, and the stack switches of `runtime/asm_arm64.s`.

use rustc_hash::FxHashMap;
use unspool_unwind::aarch64::{ABI, ENTRY, SP};
use unspool_unwind::{Aarch64, Base, Cfa, GoSwitch, Register, Rule, Saved, Step};

use super::frame::Frame;
use super::instruction::{Access, Instruction, decode};
use crate::instructions::Flow;
use crate::instructions::go::{Emit, Entered, FrameSizes, GoCode, Switch};

impl GoCode for Aarch64 {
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

/// A function that calls `morestack` has its own return address here.
const GROWER_LINK: Register = Register(3);

/// A frame that has any size starts with the return address, and has the caller's x29 just below.
/// Go keeps no other register across a call.
fn plain_rules(sizes: &FrameSizes, entered: Entered, emit: Emit<'_>) {
    let interrupts_caller = entered == Entered::BySignal;
    // A signal handler fakes a call by pushing the link register, in 16 bytes.
    let faked = Step {
        sp: Saved::Value(Base::Cfa, 16),
        extra: Saved::At(Base::Cfa, 0),
        interrupts_caller,
        ..ENTRY
    };
    let frameless = Step {
        keeps_others: false,
        ..if interrupts_caller { faked } else { ENTRY }
    };
    for (index, (addresses, size)) in sizes.iter().enumerate() {
        let at = |offset: i64| Saved::at(Base::Cfa, offset - i64::from(*size));
        let framed = Step {
            cfa: Cfa::Offset {
                base: SP,
                offset: *size,
            },
            pc: at(0),
            ..frameless
        };
        match size {
            ..0 => emit(addresses.start, Rule::Unsupported),
            0 => emit(addresses.start, Rule::Step(frameless)),
            _ => {
                // The prologue makes room first, and stores x29 with its next instruction.
                emit(addresses.start, Rule::Step(framed));
                emit(
                    addresses.start + if index == 1 { 4 } else { 0 },
                    Rule::Step(Step {
                        fp: at(-8),
                        ..framed
                    }),
                );
            }
        }
    }
}

/// `systemstack` loads `g.m`, and from that `gsignal`, `g0` and `curg`.
fn current_goroutine_offset(systemstack: &[u8]) -> Option<u16> {
    let mut loads = accesses(systemstack).filter(|access| access.is_load && access.is_whole);
    let thread = loads.find(|load| load.base == ABI.goroutine)?.registers[0]?;
    loads
        .filter(|load| load.base == thread)
        .nth(2)?
        .offset
        .try_into()
        .ok()
}

fn accesses(code: &[u8]) -> impl Iterator<Item = Access> {
    decode(code, 0).filter_map(|(_, each)| {
        if let Instruction::Access(access) = each {
            Some(access)
        } else {
            None
        }
    })
}

/// One pass follows the branches that go forward. Code that only others reach has the last frame of
/// its size.
fn switching_rules(code: &[u8], sizes: &FrameSizes, switch: Switch, emit: Emit<'_>) {
    let is_kept_link =
        |store: &Access| store.base == ABI.goroutine && store.registers[0] == Some(GROWER_LINK);
    let link = accesses(code)
        .find(is_kept_link)
        .and_then(|store| store.offset.try_into().ok());
    let mut branches = FxHashMap::<u64, Frame>::default();
    let (mut frame, mut slot, mut end) = (Some(Frame::ENTRY), None::<u16>, sizes[0].0.start);
    let mut has_cloned = false;
    let mut by_height = FxHashMap::<i32, Frame>::default();
    for (address, instruction) in decode(code, end) {
        let Some(&(_, size)) = sizes.get(sizes.partition_point(|run| run.0.end <= address)) else {
            break;
        };
        end = address + 4;
        let arrivals = frame.into_iter().chain(branches.remove(&address));
        // Paths that disagree have all switched stacks, or one has.
        frame = arrivals.reduce(|a, b| a.meet(b).unwrap_or(a.after(Instruction::Write(SP))));
        frame = frame.or(by_height.get(&size).copied());
        by_height.extend(frame.and_then(|frame| Some((frame.height?, frame))));
        let Some(now) = frame else {
            emit(address, Rule::Unsupported);
            continue;
        };
        let (is_away, is_call, size) = (
            now.height.is_none(),
            matches!(instruction.flow(), Flow::Call(_)),
            size as u16,
        );
        let rule = match (switch, now.step(), slot, link) {
            (Switch::ForGood, ..) if is_away => Rule::Root,
            (Switch::Grow(curg), _, _, Some(link)) if is_away && is_call => {
                Rule::Go(GoSwitch::Grow { curg, link })
            }
            (Switch::Cgo, _, Some(slot), _) if is_away && is_call => {
                Rule::Go(GoSwitch::Cgo { slot, frame: size })
            }
            (Switch::Grow(_) | Switch::BeforeGrowing, Some(step), ..) => Rule::Step(Step {
                extra: Saved::Value(Base::Register(GROWER_LINK), 0),
                keeps_others: false,
                ..step
            }),
            (_, Some(step), ..) => Rule::Step(Step {
                keeps_others: false,
                ..step
            }),
            (Switch::System(curg), ..) if is_away => {
                Rule::Go(GoSwitch::System { curg, frame: size })
            }
            _ => Rule::Unsupported,
        };
        emit(address, rule);

        match instruction {
            // `asmcgocall` stores the goroutine, and then, just above it, the depth of its stack.
            Instruction::Access(Access {
                is_load: false,
                base: SP,
                offset,
                ..
            }) if is_away => {
                slot = offset.try_into().ok().filter(|&slot| slot > 0);
            }
            // The first branch after `clone`'s system call is the child's, which has a stack of its
            // own.
            Instruction::Transfer(Flow::Branch(target)) if std::mem::take(&mut has_cloned) => {
                branches.insert(target, now.after(Instruction::Write(SP)));
            }
            Instruction::SystemCall => has_cloned = matches!(switch, Switch::ForGood),
            Instruction::Transfer(Flow::Jump(target) | Flow::Branch(target)) => {
                _ = branches.insert(target, now)
            }
            _ => {}
        }
        frame = matches!(
            instruction.flow(),
            Flow::Next | Flow::Call(_) | Flow::Branch(_)
        )
        .then(|| now.after(instruction));
    }
    emit(end, Rule::Unsupported);
}
