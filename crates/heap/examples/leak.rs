//! Leaks a tenth of what it allocates. Run it under `unspool record --heap`.

use std::alloc::System;
use std::hint::black_box;

#[global_allocator]
static ALLOCATOR: unspool_heap::Profiled<System> = unspool_heap::Profiled::new(System);

#[inline(never)]
fn churn() {
    let mut bytes = black_box(vec![0u8; 3000]);
    bytes.reserve_exact(3000);
    black_box(bytes);
}

#[inline(never)]
fn leak() {
    black_box(Vec::<u8>::with_capacity(1000).leak());
}

fn main() {
    let rounds = std::env::args().nth(1).and_then(|text| text.parse().ok());
    for _ in 0..rounds.unwrap_or(100_000) {
        churn();
        leak();
    }
}
