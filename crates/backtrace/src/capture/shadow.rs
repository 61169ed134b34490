//! Copies a trace from the thread's shadow stack, if it has one.

use std::arch::asm;
use std::{ptr, slice};

use unspool_unwind::{Host, ShadowEntry, ShadowStack};

use super::cache::{self, Cached};
use super::stack::Stack;
use crate::system::PAGE;

/// The calling thread's, at the entry with which the calling function will return. A processor that has
/// none takes these instructions for no-ops.
#[inline(always)]
pub(super) fn current() -> Option<ShadowStack> {
    let mut pointer = 0u64;
    // SAFETY: they only read registers. arm64's pointer is read only if `chkfeat` has cleared the bit.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("rdsspq {}", inout(reg) pointer, options(nostack, nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        {
            let lacks: u64;
            asm!("hint #40", inout("x16") 1u64 => lacks, options(nostack, nomem, preserves_flags));
            if lacks == 0 {
                asm!("mrs {}, s3_3_c2_c5_1", out(reg) pointer, options(nostack, nomem, preserves_flags));
            }
        }
    }
    (pointer != 0).then_some(ShadowStack { pointer })
}

/// The same for a signal's handler, at the callers of the function that the signal has interrupted.
pub(crate) fn of_interrupted() -> Option<ShadowStack> {
    let mut list = current()?;
    let memory = Stack::unknown();
    loop {
        match list.pop::<Host>(&memory) {
            ShadowEntry::Return(_) => {}
            ShadowEntry::Signal => return Some(list),
            ShadowEntry::End => return None,
        }
    }
}

/// Stores the entries of `list`, and says how many, if they are the whole trace or fill `out`. That needs
/// no rule but the root's.
///
/// A list starts at the end of a page. It is taken only if it is still within that page, since nothing tells
/// whose the next one is.
#[inline(always)]
pub(super) fn copy(list: ShadowStack, out: &mut [usize]) -> Option<usize> {
    let in_page = (PAGE - list.pointer % PAGE) as usize / 8;
    let start = ptr::with_exposed_provenance::<u64>(list.pointer as usize);
    // SAFETY: it is the page of an entry that our caller has pushed, and only returns change what is above that.
    let mut entries = unsafe { slice::from_raw_parts(start, in_page) };
    if let [before @ .., 0] = entries {
        entries = before;
    }
    let count = entries.len().min(out.len());
    // A loop with no exit takes several entries at a time.
    let mut are_all_returns = true;
    for (address, &word) in out.iter_mut().zip(entries) {
        *address = word as usize;
        are_all_returns &= ShadowEntry::of::<Host>(word, list.pointer).is_return();
    }
    let last = *entries.last()?;
    let rule = cache::first(last).or_else(|| cache::second(last));
    let is_whole = count == out.len() || rule.is_some_and(Cached::is_root);
    (are_all_returns && is_whole).then_some(count)
}
