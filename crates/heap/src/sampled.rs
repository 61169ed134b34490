//! The set of sampled addresses, so that only their frees are reported. It has the design of
//! `preload/sampled.c`, which explains it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

const GRANULE_BITS: u32 = 10;
const GRANULES: usize = 1 << 20;
/// The base-2 logarithm of the number of buckets in each level.
const LEVEL_BITS: [u32; 4] = [10, 13, 16, 19];

type Bucket = [AtomicUsize; 8];

static GRANULE_COUNTS: [AtomicU8; GRANULES] = [const { AtomicU8::new(0) }; GRANULES];
static LEVELS: [AtomicPtr<Bucket>; 4] = [const { AtomicPtr::new(null_mut()) }; 4];

#[inline]
fn count_of(address: usize) -> &'static AtomicU8 {
    &GRANULE_COUNTS[(address >> GRANULE_BITS) % GRANULES]
}

#[inline]
pub(crate) fn may_have(address: usize) -> bool {
    count_of(address).load(Relaxed) != 0
}

/// False if there is no room.
pub(crate) fn remember(address: usize) -> bool {
    for level in 0..LEVELS.len() {
        make_level(level);
        if replace(level, address, 0, address) {
            change_count(address, 1);
            return true;
        }
    }
    false
}

/// False if it was not remembered.
#[cold]
pub(crate) fn forget(address: usize) -> bool {
    let was_there = (0..LEVELS.len()).any(|level| replace(level, address, address, 0));
    if was_there {
        change_count(address, -1);
    }
    was_there
}

/// A count that has once been full stays so, since it is no longer known how many it stands for.
fn change_count(address: usize, change: i8) {
    let changed = |count: u8| (count < u8::MAX).then(|| count.wrapping_add_signed(change));
    let _ = count_of(address).fetch_update(Relaxed, Relaxed, changed);
}

/// Puts `new` in place of one `old` in the bucket of `address`.
fn replace(level: usize, address: usize, old: usize, new: usize) -> bool {
    const ODD: usize = 0x9e37_79b9_7f4a_7c15;
    let buckets = LEVELS[level].load(Acquire);
    if buckets.is_null() {
        return false;
    }
    let hash = address.wrapping_mul(ODD);
    let index = (hash ^ hash >> 32).wrapping_mul(ODD) >> (usize::BITS - LEVEL_BITS[level]);
    // SAFETY: the level has as many buckets as such an index can name, and is never freed.
    let bucket = unsafe { &*buckets.add(index) };
    let is_replaced = |slot: &AtomicUsize| {
        slot.load(Relaxed) == old && slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
    };
    bucket.iter().any(is_replaced)
}

fn make_level(level: usize) {
    let (true, Ok(layout)) = (
        LEVELS[level].load(Acquire).is_null(),
        Layout::array::<Bucket>(1 << LEVEL_BITS[level]),
    ) else {
        return;
    };
    // SAFETY: the size is not zero, and zeros are empty buckets.
    let made = unsafe { System.alloc_zeroed(layout) };
    if !made.is_null()
        && LEVELS[level]
            .compare_exchange(null_mut(), made.cast(), AcqRel, Acquire)
            .is_err()
    {
        // SAFETY: it has just been allocated with this layout, and no other thread has seen it.
        unsafe { System.dealloc(made, layout) };
    }
}
