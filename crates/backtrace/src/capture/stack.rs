//! Keeps a walk from reading memory that is not there.
//!
//! The kernel is asked about each page once. The answer is kept only for a thread's own stack, which
//! lasts as long as the thread does, and reaches up to an address that is known: the kernel's data for
//! the first thread, and its control block for any other. On a fiber or an alternate signal stack,
//! each walk asks about the pages that it enters.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use unspool_unwind::{Cut, Memory, RuntimeAddress};

use crate::system::{PAGE, auxiliary, is_readable, load, thread_id, thread_pointer};

/// A stack pointer that is further below the top is not taken to be on that stack.
const MAX_PAGES: u64 = (64 << 20) / PAGE;

static FIRST_THREAD: AtomicU64 = AtomicU64::new(0);
/// By a hash of the thread pointer. Thread-local storage would not do, since the first use of that
/// allocates in a library that `dlopen` has loaded.
static OTHER_THREADS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; _];

/// The part of one stack that is known to be readable. It is kept as one word.
#[derive(Clone, Copy)]
struct Extent {
    /// The number of the page above it.
    top: u64,
    pages: u64,
    /// The page below it cannot be read.
    is_whole: bool,
}

impl Extent {
    #[inline(always)]
    fn load(place: &AtomicU64) -> Self {
        let word = place.load(Relaxed);
        Self {
            top: word >> 16,
            pages: word & 0x7fff,
            is_whole: word & 0x8000 != 0,
        }
    }

    fn store(self, place: &AtomicU64) {
        place.store(
            self.top << 16 | u64::from(self.is_whole) << 15 | self.pages,
            Relaxed,
        );
    }

    #[inline(always)]
    fn addresses(self) -> Range<u64> {
        (self.top - self.pages) * PAGE..self.top * PAGE
    }

    /// What `place` has of the stack that ends at `top`, grown as far towards `sp` as it can be.
    fn grow(place: &AtomicU64, top: u64, sp: u64) -> Option<Range<u64>> {
        let wanted = top
            .checked_sub(sp / PAGE)
            .filter(|pages| (1..=MAX_PAGES).contains(pages))?;
        let mut extent = Self::load(place);
        if extent.top != top {
            extent = Self {
                top,
                pages: 0,
                is_whole: false,
            };
        }
        if extent.is_whole {
            return None;
        }
        while extent.pages < wanted && !extent.is_whole {
            if is_readable((top - extent.pages - 1) * PAGE, 1) {
                extent.pages += 1;
            } else {
                extent.is_whole = true;
            }
        }
        extent.store(place);
        Some(extent.addresses()).filter(|addresses| addresses.contains(&sp))
    }
}

/// The page above the calling thread's control block, and where its stack's extent is kept.
#[inline(always)]
fn own_place() -> (u64, &'static AtomicU64) {
    let top = thread_pointer() / PAGE + 1;
    let index = top.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 50;
    (top, &OTHER_THREADS[index as usize])
}

#[inline(always)]
fn known_around(sp: u64) -> Option<Range<u64>> {
    let first = Extent::load(&FIRST_THREAD).addresses();
    if first.contains(&sp) {
        return Some(first);
    }
    let (top, place) = own_place();
    let own = Extent::load(place);
    Some(own.addresses()).filter(|addresses| own.top == top && addresses.contains(&sp))
}

/// The thread's own stack, if `address` is on it.
#[cold]
fn find_around(address: u64) -> Option<Range<u64>> {
    let first_top = auxiliary(libc::AT_RANDOM) / PAGE + 1;
    let found = known_around(address).or_else(|| Extent::grow(&FIRST_THREAD, first_top, address));
    let (top, place) = own_place();
    let is_near = top.wrapping_sub(address / PAGE) <= MAX_PAGES;
    if found.is_some() || !is_near {
        return found;
    }
    // The first thread's control block is not on its stack, and what lies below that may be unmapped.
    if Extent::load(place).top != top && thread_id() as u32 == std::process::id() {
        Extent {
            top,
            pages: 0,
            is_whole: true,
        }
        .store(place);
    }
    Extent::grow(place, top, address)
}

/// The memory of one walk. Its window is a range that can be read, and is never empty.
pub(super) struct Stack(Cell<(u64, u64)>);

impl Stack {
    /// `sp` is the stack pointer of a function that has called us.
    #[inline(always)]
    pub(super) fn around(sp: u64) -> Self {
        let page = sp / PAGE * PAGE;
        let window = known_around(sp).or_else(|| find_around(sp));
        let window = window.unwrap_or(page..page + PAGE);
        Self(Cell::new((window.start, window.end)))
    }

    /// For a walk that may start anywhere.
    pub(super) fn unknown() -> Self {
        let here = 0u8;
        let page = (&raw const here).addr() as u64 / PAGE * PAGE;
        Self(Cell::new((page, page + PAGE)))
    }

    #[inline(always)]
    pub(super) fn window(&self) -> Range<u64> {
        let (start, end) = self.0.get();
        start..end
    }

    /// Has the window hold so many bytes from `start` on. False if they cannot be read.
    #[cold]
    pub(super) fn move_window(&self, start: u64, length: u64) -> bool {
        let Some(end) = start.checked_add(length) else {
            return false;
        };
        if let Some(own) = known_around(start).filter(|own| end <= own.end) {
            self.0.set((own.start, own.end));
            return true;
        }
        let is_readable = is_readable(start, length);
        if is_readable {
            self.0
                .set((start / PAGE * PAGE, end.next_multiple_of(PAGE)));
        }
        is_readable
    }

    /// Follows a walk that a signal's frame has led to `sp`, perhaps from another stack.
    pub(super) fn resume_at(&self, sp: u64) {
        if let Some(own) = find_around(sp) {
            self.0.set((own.start, own.end));
        }
    }
}

impl Memory for Stack {
    fn read(&self, RuntimeAddress(address): RuntimeAddress) -> Result<u64, Cut> {
        let window = self.window();
        if (window.start..=window.end - 8).contains(&address) || self.move_window(address, 8) {
            // SAFETY: it is in the window.
            Ok(unsafe { load(address) })
        } else {
            Err(Cut::UnreadableStack)
        }
    }
}
