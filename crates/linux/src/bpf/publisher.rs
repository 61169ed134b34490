//! Tells the walker of processes. It is all plain stores to shared memory: a map syscall would make
//! the kernel skip any sample that arrived on our CPU meanwhile.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::arena::{Arena, Block, SLAB_BYTES};
use super::layout::{BUCKET_SLOTS, BUCKETS, Mapping, Process, REQUEST_KEY};
use crate::shared_memory::SharedMemory;

pub struct Publisher {
    arena: Arc<Arena>,
    buckets: Rc<Buckets>,
    targets: SharedMemory,
    target_words: usize,
}

/// A process as the walker knows it. Once this is dropped, its samples are handed off, and a walk
/// in progress is discarded.
pub struct Publication {
    buckets: Rc<Buckets>,
    block: Block,
    slot: u64,
}

impl Publisher {
    pub(super) fn new(
        arena: Arc<Arena>,
        buckets: &OwnedFd,
        targets: &OwnedFd,
        target_words: usize,
    ) -> io::Result<Self> {
        let buckets = Rc::new(Buckets(SharedMemory::writable(
            buckets,
            BUCKETS * BUCKET_SLOTS * 8,
        )?));
        Ok(Self {
            arena,
            buckets,
            targets: SharedMemory::writable(targets, target_words * 8)?,
            target_words,
        })
    }

    pub fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    /// Publishes mappings that were current when the process had the header's stamp. The error is
    /// the room that the arena lacks, if a slab could hold that much.
    pub fn publish(
        &self,
        pid: u32,
        generation: u64,
        header: Process,
        mappings: &[Mapping],
    ) -> Result<Publication, Option<usize>> {
        let header = Process {
            mapping_count: mappings.len() as u32,
            ..header
        };
        self.list(
            pid,
            generation,
            [bytemuck::bytes_of(&header), bytemuck::cast_slice(mappings)],
        )
    }

    /// Publishes what the runtimes' readers are to know of a process. The walker finds `generation`
    /// in the word before `request`.
    pub fn publish_request(
        &self,
        pid: u32,
        generation: u64,
        request: &[u8],
    ) -> Option<Publication> {
        self.list(pid | REQUEST_KEY, generation, [&[0; 8], request])
            .ok()
    }

    /// The first word of `parts` is the generation, which is set last.
    fn list(
        &self,
        pid: u32,
        generation: u64,
        parts: [&[u8]; 2],
    ) -> Result<Publication, Option<usize>> {
        let size = Arena::size_of(&parts);
        let block = self
            .arena
            .try_place(&parts)
            .ok_or((size <= SLAB_BYTES).then_some(size))?;
        block.set_first_word(generation);

        let slot = u64::from(pid) << 32 | u64::from(block.position());
        // In a full bucket, the process that is displaced comes back with its next sample.
        let place = self.buckets.of(pid).find(|place| place.load(Relaxed) == 0);
        if let Some(place) =
            place.or_else(|| self.buckets.of(pid).nth(generation as usize % BUCKET_SLOTS))
        {
            place.store(slot, Release);
        }
        Ok(Publication {
            buckets: self.buckets.clone(),
            block,
            slot,
        })
    }

    pub fn set_target(&self, pid: u32, is_target: bool) {
        let (word, bit) = (pid as usize / 64, 1 << (pid % 64));
        match (word < self.target_words).then(|| self.targets.word(word * 8)) {
            Some(word) if is_target => word.fetch_or(bit, Relaxed),
            Some(word) => word.fetch_and(!bit, Relaxed),
            None => 0,
        };
    }

    /// Has the walker leave a process alone.
    pub fn set_excluded(&self, pid: u32, is_excluded: bool) {
        self.set_target(super::layout::MAX_PIDS + pid, is_excluded);
    }
}

impl Publication {
    /// Whether the walker can still find it.
    pub fn is_listed(&self) -> bool {
        self.place().is_some()
    }

    fn place(&self) -> Option<&AtomicU64> {
        self.buckets
            .of((self.slot >> 32) as u32)
            .find(|place| place.load(Relaxed) == self.slot)
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        if let Some(place) = self.place() {
            place.store(0, Release);
        }
        self.block.set_first_word(0);
    }
}

struct Buckets(SharedMemory);

impl Buckets {
    fn of(&self, pid: u32) -> impl Iterator<Item = &AtomicU64> {
        (0..BUCKET_SLOTS).map(move |slot| {
            self.0
                .word((pid as usize % BUCKETS * BUCKET_SLOTS + slot) * 8)
        })
    }
}
