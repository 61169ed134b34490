//! Gives out the keys by which the kernel walker's rule cache knows code: one for each byte.
//!
//! No key is given out twice, so nothing ever has to be removed from the cache. There are enough
//! for four billion tables.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Left unused after each range. Tables would otherwise all start in the same set of the cache, and
/// an odd multiple of a set's 128 bytes spreads them evenly.
const STAGGER: u64 = 1265 * 128;

static NEXT_KEY: AtomicU64 = AtomicU64::new(STAGGER);

/// The first of `count` consecutive keys.
pub(super) fn new_keys(count: u64) -> u64 {
    NEXT_KEY.fetch_add(count + STAGGER, Relaxed)
}
