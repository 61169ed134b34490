//! Tells the kernel walker of processes: their mappings, and which of them to sample.
//!
//! It is all plain stores to shared memory, because during a map syscall the kernel would skip any
//! sample that arrived on our CPU.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::arena::{Arena, Block, SLAB_BYTES};
use super::layout::{
    BUCKET_SLOTS, BUCKETS, MAX_PIDS, MAX_RUNTIMES_PER_PROCESS, Mapping, Process, REQUEST_KEY,
    Request, RuntimeRequest,
};
use super::lessons::Lessons;
use crate::shared_memory::SharedMemory;

/// Our side of the maps in which the kernel walker looks a process up.
pub struct Publisher {
    arena: Arc<Arena>,
    buckets: Rc<Buckets>,
    /// A bit for each pid that is a target, then one for each that is excluded. The map ends before
    /// the bits that this recording does not use.
    targets: SharedMemory,
}

/// A process as the walker knows it. Once this is dropped, its samples are handed off, and a walk
/// in progress is discarded.
pub struct Publication {
    buckets: Rc<Buckets>,
    block: Block,
    key: u32,
}

impl Publisher {
    /// The size of the walker's map `processes`.
    pub const PROCESSES_BYTES: usize = BUCKETS * BUCKET_SLOTS * 8;
    /// The size of its map `targets` when that holds exclusions too.
    pub const TARGETS_BYTES: usize = 2 * MAX_PIDS as usize / 8;

    /// A publisher over the walker's maps `processes` and `targets`.
    ///
    /// # Panics
    ///
    /// If `processes` is shorter than [`Self::PROCESSES_BYTES`].
    pub fn new(arena: Arc<Arena>, processes: SharedMemory, targets: SharedMemory) -> Self {
        assert!(processes.length() >= Self::PROCESSES_BYTES);
        Self {
            arena,
            buckets: Rc::new(Buckets(processes)),
            targets,
        }
    }

    /// A publisher and an arena in ordinary memory, which need no privilege and which no walker
    /// reads.
    pub fn in_memory() -> io::Result<Self> {
        Ok(Self::new(
            Arena::in_memory(),
            SharedMemory::anonymous(Self::PROCESSES_BYTES)?,
            SharedMemory::anonymous(Self::TARGETS_BYTES)?,
        ))
    }

    /// The arena that holds its publications, and must hold the tables that they point to.
    pub fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    /// Publishes the mappings that the process had at the stamp in `header`, in address order.
    ///
    /// This never waits for the arena to grow. If that is full, the error is the size to pass to
    /// [`Arena::make_room`], or `None` if no slab could hold so many mappings.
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
        let parts = [bytemuck::bytes_of(&header), bytemuck::cast_slice(mappings)];
        if let Some(publication) = self.list(pid, generation, &parts) {
            return Ok(publication);
        }
        let size = Arena::size_of(&parts);
        Err((size <= SLAB_BYTES).then_some(size))
    }

    /// Publishes what the language runtimes of a process ask of the walker, which serves the first
    /// [`MAX_RUNTIMES_PER_PROCESS`] of them. `None` if the arena is full.
    pub fn publish_requests(
        &self,
        pid: u32,
        generation: u64,
        requests: &[RuntimeRequest],
        lessons: Option<&Lessons>,
    ) -> Option<Publication> {
        let requests = &requests[..requests.len().min(MAX_RUNTIMES_PER_PROCESS)];
        let header = Request {
            count: requests.len() as u32,
            lessons: lessons.map_or(0, Lessons::position),
            ..Request::default()
        };
        let parts = [bytemuck::bytes_of(&header), bytemuck::cast_slice(requests)];
        self.list(pid | REQUEST_KEY, generation, &parts)
    }

    /// Copies `parts` to the arena, and lists them under `key`. Their first word is replaced by
    /// the generation, last of all, since that tells the walker that the rest is valid.
    fn list(&self, key: u32, generation: u64, parts: &[&[u8]]) -> Option<Publication> {
        let block = self.arena.try_place(parts)?;
        block.set_first_word(generation);
        let publication = Publication {
            buckets: self.buckets.clone(),
            block,
            key,
        };
        let slot = match self.buckets.find(key, Buckets::EMPTY) {
            Some(empty) => empty,
            // The process that is displaced from a full bucket comes back with its next sample.
            None => self.buckets.slot(key, generation as usize % BUCKET_SLOTS),
        };
        slot.store(publication.entry(), Release);
        Some(publication)
    }

    /// Has a walker that picks out its targets sample this process and its descendants.
    pub fn add_target(&self, pid: u32) {
        self.set_bit(pid);
    }

    /// Undoes [`Self::add_target`].
    pub fn remove_target(&self, pid: u32) {
        self.clear_bit(pid);
    }

    /// Has the walker leave a process alone.
    pub fn add_exclusion(&self, pid: u32) {
        self.set_bit(MAX_PIDS + pid);
    }

    /// Undoes [`Self::add_exclusion`].
    pub fn remove_exclusion(&self, pid: u32) {
        self.clear_bit(MAX_PIDS + pid);
    }

    fn set_bit(&self, bit: u32) {
        if let Some(word) = self.word_with(bit) {
            word.fetch_or(1 << (bit % 64), Relaxed);
        }
    }

    fn clear_bit(&self, bit: u32) {
        if let Some(word) = self.word_with(bit) {
            word.fetch_and(!(1 << (bit % 64)), Relaxed);
        }
    }

    fn word_with(&self, bit: u32) -> Option<&AtomicU64> {
        let index = bit as usize / 64;
        if index >= self.targets.length() / 8 {
            return None;
        }
        Some(self.targets.word(8 * index))
    }
}

impl Publication {
    /// Whether the walker can still find it. Another process may have taken its slot.
    pub fn is_listed(&self) -> bool {
        self.buckets.find(self.key, self.entry()).is_some()
    }

    /// What its slot holds.
    fn entry(&self) -> u64 {
        u64::from(self.key) << 32 | u64::from(self.block.position())
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        if let Some(slot) = self.buckets.find(self.key, self.entry()) {
            slot.store(Buckets::EMPTY, Release);
        }
        // A walk that has found it already reads the generation again when it ends.
        self.block.set_first_word(0);
    }
}

/// A hash table from a key, which is usually a pid, to a position in the arena.
struct Buckets(SharedMemory);

impl Buckets {
    const EMPTY: u64 = 0;

    fn slot(&self, key: u32, index: usize) -> &AtomicU64 {
        let bucket = key as usize % BUCKETS;
        self.0.word(8 * (bucket * BUCKET_SLOTS + index))
    }

    /// The slot that holds `entry` in the bucket of `key`.
    fn find(&self, key: u32, entry: u64) -> Option<&AtomicU64> {
        (0..BUCKET_SLOTS)
            .map(|index| self.slot(key, index))
            .find(|slot| slot.load(Relaxed) == entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_bucket_displaces_one_process_whose_end_leaves_the_others_listed() {
        let publisher = Publisher::in_memory().unwrap();
        let publish = |pid, generation| publisher.publish(pid, generation, Process::default(), &[]);
        let room = publish(1, 1).err().flatten().unwrap();
        publisher.arena().make_room(room).unwrap();

        let mut publications = Vec::new();
        for index in 0..=BUCKET_SLOTS {
            let pid = (1 + index * BUCKETS) as u32;
            publications.push(publish(pid, 1 + index as u64).unwrap());
        }
        publications.retain(Publication::is_listed);
        assert_eq!(publications.len(), BUCKET_SLOTS);
        assert!(publications.iter().all(Publication::is_listed));
    }
}
