//! The arena: memory that we write with plain stores and the kernel walker reads. It holds the
//! tables and the processes, and grows by one slab of 2 MiB at a time.
//!
//! The walker refers to a byte by its *position*: the index of its slab, then its offset there.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use range_alloc::RangeAllocator;

use super::layout::{MAX_SLABS, SLAB_BITS};
use crate::error::{Context, Error, Result};
use crate::shared_memory::SharedMemory;

/// The size of a slab, and so of the largest block.
pub const SLAB_BYTES: usize = 1 << SLAB_BITS;

/// Blocks start at multiples of this.
const CACHE_LINE: usize = 64;

/// Where an arena gets its memory.
pub trait SlabSource: Send {
    /// Makes a slab of [`SLAB_BYTES`], shows it to the walker as number `index`, and maps it.
    fn add_slab(&mut self, index: u32) -> io::Result<SharedMemory>;
}

/// Slabs that no walker sees.
struct AnonymousSlabs;

impl SlabSource for AnonymousSlabs {
    fn add_slab(&mut self, _index: u32) -> io::Result<SharedMemory> {
        SharedMemory::anonymous(SLAB_BYTES)
    }
}

/// An allocator of memory that the kernel walker can read.
pub struct Arena {
    /// Locked while a slab is added, which is slow. `slabs` is only ever locked briefly.
    source: Mutex<Box<dyn SlabSource>>,
    slabs: Mutex<Vec<Slab>>,
}

struct Slab {
    memory: SharedMemory,
    free: RangeAllocator<usize>,
}

/// Bytes in the arena, which are freed when this is dropped. Every publication that leads the
/// walker to them must have been dropped before.
pub(super) struct Block {
    arena: Arc<Arena>,
    slab: usize,
    range: Range<usize>,
}

impl Arena {
    /// An arena with no slab yet.
    pub fn new(source: Box<dyn SlabSource>) -> Arc<Self> {
        Arc::new(Self {
            source: Mutex::new(source),
            slabs: Mutex::default(),
        })
    }

    /// An arena in ordinary memory, which needs no privilege and which no walker reads.
    pub fn in_memory() -> Arc<Self> {
        Self::new(Box::new(AnonymousSlabs))
    }

    /// Copies `parts`, one after another, into a slab that has room for them, if there is one.
    pub(super) fn try_place(self: &Arc<Self>, parts: &[&[u8]]) -> Option<Block> {
        let size = Self::size_of(parts);
        for (index, slab) in lock(&self.slabs).iter_mut().enumerate() {
            let Ok(range) = slab.free.allocate_range(size) else {
                continue;
            };
            let mut offset = range.start;
            for part in parts {
                slab.memory.write(offset, part);
                offset += part.len();
            }
            return Some(Block {
                arena: self.clone(),
                slab: index,
                range,
            });
        }
        None
    }

    /// Like [`Arena::try_place`], but adds a slab if it must.
    pub(super) fn place(self: &Arc<Self>, parts: &[&[u8]]) -> Result<Block> {
        loop {
            if let Some(block) = self.try_place(parts) {
                return Ok(block);
            }
            // Another thread may take the new room first.
            self.make_room(Self::size_of(parts))?;
        }
    }

    /// Adds a slab unless one has room for `size` bytes. The kernel takes milliseconds over that,
    /// so the thread that drains the rings leaves it to another.
    pub fn make_room(&self, size: usize) -> Result<()> {
        let mut source = lock(&self.source);
        if self.has_room(size) {
            return Ok(());
        }
        let index = lock(&self.slabs).len();
        if index == MAX_SLABS || size > SLAB_BYTES {
            return Err(Error("the arena is full".into()));
        }
        let memory = source.add_slab(index as u32).cannot("add a slab")?;
        if memory.length() < SLAB_BYTES {
            return Err("its memory is too short").cannot("add a slab");
        }
        // Position 0 means "none" to the walker, so no block may have it.
        let first = if index == 0 { CACHE_LINE } else { 0 };
        let free = RangeAllocator::new(first..SLAB_BYTES);
        lock(&self.slabs).push(Slab { memory, free });
        Ok(())
    }

    fn has_room(&self, size: usize) -> bool {
        for slab in lock(&self.slabs).iter_mut() {
            if let Ok(range) = slab.free.allocate_range(size.max(1)) {
                slab.free.free_range(range);
                return true;
            }
        }
        false
    }

    /// The room that a block of `parts` takes.
    pub(super) fn size_of(parts: &[&[u8]]) -> usize {
        let bytes: usize = parts.iter().map(|part| part.len()).sum();
        bytes.max(1).next_multiple_of(CACHE_LINE)
    }
}

impl Block {
    pub(super) fn position(&self) -> u32 {
        (self.slab << SLAB_BITS | self.range.start) as u32
    }

    /// The walker may see any part of `bytes` before the rest.
    pub(super) fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.range.len());
        let mut slabs = lock(&self.arena.slabs);
        slabs[self.slab]
            .memory
            .write(self.range.start + offset, bytes);
    }

    /// The walker sees this store after our earlier writes and before our later ones.
    pub(super) fn set_first_word(&self, value: u64) {
        let slabs = lock(&self.arena.slabs);
        let word = slabs[self.slab].memory.word(self.range.start);
        word.store(value, SeqCst);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut slabs = lock(&self.arena.slabs);
        slabs[self.slab].free.free_range(self.range.clone());
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_never_have_position_0_and_reuse_freed_room_before_a_slab_is_added() {
        let arena = Arena::in_memory();
        let half = vec![0; SLAB_BYTES / 2];
        assert!(arena.try_place(&[&half]).is_none());

        let first = arena.place(&[&half]).unwrap();
        let second = arena.place(&[&half]).unwrap();
        assert_eq!(first.position(), 64);
        assert_eq!(second.position(), 2 << 20);

        drop(first);
        let _third = arena.try_place(&[&half]).unwrap();
        let _fourth = arena.try_place(&[&half]).unwrap();
        assert!(arena.try_place(&[&half]).is_none());
        assert!(arena.place(&[&half, &half, &[0]]).is_err());
    }
}
