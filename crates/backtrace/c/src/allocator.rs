//! The program's `malloc`, but not while a crash is being named: its heap may be corrupt, or locked
//! by the thread that has crashed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use unspool_backtrace::internal::{is_naming_crash, map_memory};

const CHUNK: usize = 16 << 20;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator {
    next: AtomicUsize::new(0),
    end: AtomicUsize::new(0),
};

/// The process that names a crash has one thread and a short life, so it only takes the next free
/// bytes of a mapping, and frees nothing.
struct Allocator {
    next: AtomicUsize,
    end: AtomicUsize,
}

impl Allocator {
    fn take(&self, layout: Layout) -> Option<*mut u8> {
        let needed = layout.size().checked_add(layout.align())?;
        if self.end.load(Relaxed) - self.next.load(Relaxed) < needed {
            let size = needed.max(CHUNK);
            let start = map_memory(size).ok()?.expose_provenance();
            self.next.store(start, Relaxed);
            self.end.store(start + size, Relaxed);
        }
        let start = self.next.load(Relaxed).next_multiple_of(layout.align());
        self.next.store(start + layout.size(), Relaxed);
        Some(std::ptr::with_exposed_provenance_mut(start))
    }
}

// SAFETY: `take` gives out each aligned range once. A process never stops naming a crash, so `System`
// is given only its own blocks.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_naming_crash() {
            return self.take(layout).unwrap_or_default();
        }
        // SAFETY: as our caller has promised.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !is_naming_crash() {
            // SAFETY: as our caller has promised.
            unsafe { System.dealloc(block, layout) }
        }
    }
}
