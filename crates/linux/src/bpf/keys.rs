//! Gives out the keys by which the kernel walker's rule cache knows code: one for each byte.
//!
//! No key is given out twice, so nothing ever has to be removed from the cache. There are enough
//! for four billion tables.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use unspool_unwind_build::Table;

/// Left unused around each range. A cached rule covers its whole row, which may reach up to a page
/// of its table beyond its mapping, and must not reach another's keys. Being an odd multiple of the
/// 512 bytes that share a set of the cache, it also has tables start in different sets.
const GAP: u64 = 633 * 512;
const _: () = assert!(GAP >= 1 << Table::PAGE_BITS);

static NEXT_KEY: AtomicU64 = AtomicU64::new(GAP);

/// The first of `count` consecutive keys.
pub(super) fn new_keys(count: u64) -> u64 {
    NEXT_KEY.fetch_add(count + GAP, Relaxed)
}
