//! Chooses the allocations to sample. Points fall among the allocated bytes as a Poisson process, and an
//! allocation with a point in it is a sample.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const USUAL_INTERVAL: u64 = 512 << 10;

thread_local! {
    /// The bytes to go until the thread's next point. It is 0 until one has been drawn.
    static LEFT: Cell<u64> = const { Cell::new(0) };
}

unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
}

/// True for nearly every allocation. For any other, [`weight_if_sampled`] decides.
#[inline]
pub(crate) fn passes(size: usize) -> bool {
    let left = LEFT.get().saturating_sub(size as u64);
    if left > 0 {
        LEFT.set(left);
    }
    left > 0
}

/// A sample stands for its size divided by its chance, which makes every sum unbiased.
pub(crate) fn weight_if_sampled(size: usize) -> Option<u64> {
    let interval = interval() as f64;
    if interval == 1.0 {
        return Some(size as u64);
    }
    if LEFT.get() == 0 {
        LEFT.set(bytes_to_next_point(interval));
        if passes(size) {
            return None;
        }
    }
    LEFT.set(bytes_to_next_point(interval));
    let chance = -(-(size as f64) / interval).exp_m1();
    Some((size as f64 / chance).round() as u64)
}

fn bytes_to_next_point(interval: f64) -> u64 {
    // Each `RandomState` has other keys. A forked child has its parent's, but another pid.
    let random = RandomState::new().hash_one(std::process::id());
    let uniform = (random | 1) as f64 / u64::MAX as f64;
    (-uniform.ln() * interval) as u64 + 1
}

fn interval() -> u64 {
    static INTERVAL: AtomicU64 = AtomicU64::new(0);
    if INTERVAL.load(Relaxed) == 0 {
        // `std::env::var` would allocate.
        // SAFETY: the name ends with a null byte, and so does the value if there is one. Changing the
        // environment while other threads run is itself unsafe.
        let value = unsafe {
            let value = getenv(c"UNSPOOL_HEAP_INTERVAL".as_ptr());
            (!value.is_null()).then(|| CStr::from_ptr(value))
        };
        let chosen = value.and_then(|value| value.to_str().ok()?.parse().ok());
        INTERVAL.store(
            chosen.filter(|&bytes| bytes > 0).unwrap_or(USUAL_INTERVAL),
            Relaxed,
        );
    }
    INTERVAL.load(Relaxed)
}
