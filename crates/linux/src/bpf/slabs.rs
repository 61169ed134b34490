//! The arena's slabs in the kernel: each is a BPF array with a single value, in one map of maps.
//!
//! Adding to a map of maps waits for an RCU grace period. That is why tables share slabs, and do
//! not each have a map.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use super::arena::{SLAB_BYTES, SlabSource};
use super::syscall::Map;
use crate::shared_memory::SharedMemory;

pub(super) struct KernelSlabs {
    /// The map of maps, through which the walker finds the slabs.
    pub(super) outer: Map,
    /// What each slab is like.
    pub(super) definition: aya_obj::Map,
    /// The kernel wants an example of a slab to create `outer`. It then serves as the first.
    pub(super) example: Option<Map>,
}

impl SlabSource for KernelSlabs {
    fn add_slab(&mut self, index: u32) -> io::Result<SharedMemory> {
        let slab = match self.example.take() {
            Some(example) => example,
            None => Map::create(&self.definition, None)?,
        };
        let memory = SharedMemory::map(&slab, SLAB_BYTES)?;
        let descriptor = slab.as_fd().as_raw_fd();
        self.outer.set(index, &descriptor.to_ne_bytes())?;
        Ok(memory)
    }
}
