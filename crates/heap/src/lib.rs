//! Lets `unspool record --heap`, and any profiler that knows OpenTelemetry's probes `otel_memory:alloc`
//! and `otel_memory:free`, see a Rust program's heap. That takes no preloaded library, so it serves a
//! static binary, an allocator that is linked in, and a process that is running already.
//!
//! ```
//! use std::alloc::System;
//!
//! #[global_allocator]
//! static ALLOCATOR: unspool_heap::Profiled<System> = unspool_heap::Profiled::new(System);
//! # assert_eq!(vec![1, 2].iter().sum::<i32>(), 3);
//! ```
//!
//! Nothing is sampled until a profiler attaches. Then one allocation is in every 512 KiB on average, or
//! in as many bytes as the variable `UNSPOOL_HEAP_INTERVAL` says. It is for Linux, on x86-64 and arm64.
#![allow(unsafe_code)]

mod probes;
mod sampled;
mod sampling;

use std::alloc::{GlobalAlloc, Layout};

/// The allocator `A`, with the probes. Its blocks are `A`'s own, unchanged.
#[derive(Debug, Default)]
pub struct Profiled<A>(A);

impl<A> Profiled<A> {
    /// Wraps an allocator.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }
}

#[inline]
fn note_allocation(block: *mut u8, size: usize) -> *mut u8 {
    if probes::are_attached() && !sampling::passes(size) {
        report_if_sampled(block.addr(), size);
    }
    block
}

#[cold]
fn report_if_sampled(address: usize, size: usize) {
    let Some(weight) = sampling::weight_if_sampled(size).filter(|_| address != 0) else {
        return;
    };
    probes::alloc(address, size, weight);
    // A block whose free would not be reported must not seem to leak.
    if !sampled::remember(address) {
        probes::free(address);
    }
}

/// This must come before the block is given back, or another thread could be seen to get it first.
#[inline]
fn note_free(block: *mut u8) {
    if sampled::may_have(block.addr()) && sampled::forget(block.addr()) {
        probes::free(block.addr());
    }
}

// SAFETY: every call is passed on to `A` with its arguments, and its result is returned as it is.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Profiled<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `A` needs.
        note_allocation(unsafe { self.0.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        note_allocation(unsafe { self.0.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note_free(block);
        // SAFETY: as in `alloc`.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        note_free(block);
        // SAFETY: as in `alloc`.
        note_allocation(unsafe { self.0.realloc(block, layout, size) }, size)
    }
}
