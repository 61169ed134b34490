//! Crashes in the way that its argument names: `panic`, `overflow`, `abort`, or else by a bad pointer.

use std::hint::black_box;

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX {
        return 0;
    }
    black_box(recurse(depth + 1)) + 1
}

#[inline(never)]
fn crash(how: &str) {
    match how {
        "panic" => panic!("on purpose"),
        "overflow" => drop(std::thread::spawn(|| recurse(0)).join()),
        "abort" => std::process::abort(),
        #[allow(unsafe_code)]
        // SAFETY: it is not safe. This is the crash.
        _ => unsafe { black_box(std::ptr::dangling_mut::<u32>()).write_volatile(1) },
    }
}

fn main() {
    unspool_backtrace::install_crash_handler();
    crash(&std::env::args().nth(1).unwrap_or_default());
}
