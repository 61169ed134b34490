//! Steps the frames whose rules are in the cache.

use std::hint::select_unpredictable;
use std::ops::Range;

use unspool_unwind::{HOST, Registers};

use super::cache;
use super::stack::Stack;
use crate::system::load;

/// A frame that waits for a call to return.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) pc: u64,
    pub(super) sp: u64,
    pub(super) fp: u64,
}

/// The code of a library that `dlclose` could unload. Another may come to be at its addresses, so its
/// rules are cached with a `salt` that only it has, once a walk has seen that it is there.
pub(super) struct Unloadable {
    pub(super) addresses: Range<u64>,
    pub(super) salt: u64,
}

impl Unloadable {
    pub(super) const NONE: Self = Self {
        addresses: 0..0,
        salt: 0,
    };
}

impl Position {
    const KNOWN: u32 = 1 << HOST.sp.0 | 1 << HOST.fp.0;

    pub(super) fn of(pc: u64, registers: &Registers) -> Option<Self> {
        (registers.known & Self::KNOWN == Self::KNOWN).then(|| Self {
            pc,
            sp: registers.sp(),
            fp: registers.values[usize::from(HOST.fp.0)],
        })
    }

    pub(super) fn registers(&self) -> Registers {
        let mut registers = Registers::some(Default::default(), Self::KNOWN);
        registers.values[usize::from(HOST.sp.0)] = self.sp;
        registers.values[usize::from(HOST.fp.0)] = self.fp;
        registers
    }
}

/// Stores frames from `position` on, and leaves that at the first one that it cannot step. Gives how
/// many it has stored, and whether that is the end: the root, or all of `out`.
#[inline(always)]
pub(super) fn run(
    position: &mut Position,
    stack: &mut Stack,
    library: &Unloadable,
    out: &mut [usize],
) -> (usize, bool) {
    let code_mask = (HOST.code_mask)();
    let Position {
        mut pc,
        mut sp,
        mut fp,
    } = *position;
    let mut window = stack.window();
    let mut count = 0;
    while count < out.len() {
        let rule = match cache::first(pc) {
            Some(rule) => rule,
            None => {
                let salt = if library.addresses.contains(&pc) {
                    library.salt
                } else {
                    0
                };
                let Some(rule) = cache::second(pc ^ salt) else {
                    break;
                };
                rule
            }
        };
        out[count] = pc as usize;
        if !rule.is_step() {
            if rule.is_root() {
                return (count + 1, true);
            }
            break;
        }
        // Which kind of frame comes next is as hard to predict as the program's calls are.
        let base = select_unpredictable(rule.is_from_fp(), fp, sp);
        let pc_slot = base.wrapping_add(rule.offset_of_pc());
        let cfa = pc_slot.wrapping_add(rule.pc_below_cfa());
        let fp_slot = pc_slot.wrapping_sub(rule.fp_below_pc());
        if pc_slot < sp {
            break;
        }
        if fp_slot < window.start || pc_slot > window.end - 8 {
            if !stack.move_window(fp_slot, rule.fp_below_pc() + 8) {
                break;
            }
            window = stack.window();
        }
        // SAFETY: both slots are in the window, which can be read. Neither has wrapped around, since
        // the return address is not below a stack pointer.
        let (caller, saved_fp): (u64, u64) = unsafe { (load(pc_slot), load(fp_slot)) };
        pc = caller & code_mask;
        fp = select_unpredictable(fp_slot == pc_slot, fp, saved_fp);
        sp = cfa;
        count += 1;
    }
    *position = Position { pc, sp, fp };
    (count, count == out.len())
}
