//! Memory that the walker reads and we write directly: an array of slabs, each one BPF map with a
//! single value.
//!
//! Adding a map to a map of maps waits for an RCU grace period, so that is done once per slab and
//! not once per table.

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use range_alloc::RangeAllocator;

use super::layout::{MAX_SLABS, SLAB_BITS};
use super::syscall::Map;
use crate::error::{Context, Error, Result};
use crate::shared_memory::SharedMemory;

pub(super) const SLAB_BYTES: usize = 1 << SLAB_BITS;
const CACHE_LINE: usize = 64;

pub struct Arena {
    /// The map of maps, and a slab that is yet to be added. Held while growing, which is slow;
    /// `slabs` never is.
    outer: Mutex<(Map, Option<Map>)>,
    slab: aya_obj::Map,
    slabs: Mutex<Vec<Slab>>,
}

struct Slab {
    memory: SharedMemory,
    free: RangeAllocator<usize>,
}

/// Bytes in the arena, freed on drop. The walker must have been told first, by retiring the
/// processes that use them.
pub struct Block {
    arena: Arc<Arena>,
    slab: usize,
    range: Range<usize>,
}

impl Arena {
    pub(super) fn new(outer: Map, first: Option<Map>, slab: aya_obj::Map) -> Arc<Self> {
        Arc::new(Self {
            outer: Mutex::new((outer, first)),
            slab,
            slabs: Mutex::default(),
        })
    }

    /// Copies `parts`, one after another, into the slabs that exist.
    pub(super) fn try_place(self: &Arc<Self>, parts: &[&[u8]]) -> Option<Block> {
        let size = Self::size_of(parts);
        let mut slabs = lock(&self.slabs);
        let (slab, range) = slabs
            .iter_mut()
            .enumerate()
            .find_map(|(index, slab)| Some((index, slab.free.allocate_range(size).ok()?)))?;
        let mut at = range.start;
        for part in parts {
            slabs[slab].memory.write(at, part);
            at += part.len();
        }
        Some(Block {
            arena: self.clone(),
            slab,
            range,
        })
    }

    /// Like [`Arena::try_place`], but waits for another slab if it must.
    pub(super) fn place(self: &Arc<Self>, parts: &[&[u8]]) -> Result<Block> {
        loop {
            if let Some(block) = self.try_place(parts) {
                return Ok(block);
            }
            self.make_room(Self::size_of(parts))?;
        }
    }

    /// Adds a slab unless one has room for `size` bytes.
    pub fn make_room(&self, size: usize) -> Result<()> {
        let (outer, spare) = &mut *lock(&self.outer);
        let index = {
            let mut slabs = lock(&self.slabs);
            if slabs.iter_mut().any(|slab| {
                slab.free
                    .allocate_range(size)
                    .map(|range| slab.free.free_range(range))
                    .is_ok()
            }) {
                return Ok(());
            }
            slabs.len()
        };
        if index == MAX_SLABS || size > SLAB_BYTES {
            return Err(Error("the arena is full".into()));
        }
        let map = spare
            .take()
            .map_or_else(|| Map::create(&self.slab, None), Ok)
            .cannot("create a slab")?;
        let memory = SharedMemory::writable(&map.fd, SLAB_BYTES).cannot("map a slab")?;
        outer
            .set(index as u32, &map.fd.as_raw_fd().to_ne_bytes())
            .cannot("add a slab")?;
        // Position 0 means none.
        let first = if index == 0 { CACHE_LINE } else { 0 };
        lock(&self.slabs).push(Slab {
            memory,
            free: RangeAllocator::new(first..SLAB_BYTES),
        });
        Ok(())
    }

    pub(super) fn size_of(parts: &[&[u8]]) -> usize {
        parts
            .iter()
            .map(|part| part.len())
            .sum::<usize>()
            .max(1)
            .next_multiple_of(CACHE_LINE)
    }
}

impl Block {
    pub(super) fn position(&self) -> u32 {
        (self.slab << SLAB_BITS | self.range.start) as u32
    }

    /// The walker sees this after our earlier writes and before our later ones.
    pub(super) fn set_first_word(&self, value: u64) {
        lock(&self.arena.slabs)[self.slab]
            .memory
            .word(self.range.start)
            .store(value, SeqCst);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        lock(&self.arena.slabs)[self.slab]
            .free
            .free_range(self.range.clone());
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
