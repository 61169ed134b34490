//! The maps that user space shares with the walker. Each is an ordinary file, which the profiler's
//! own code writes or reads just as it does the real map.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use unspool_linux::bpf::layout::Queue;
use unspool_linux::bpf::{Arena, Publisher, Ring, SLAB_BYTES, SlabSource};
use unspool_linux::shared_memory::{SharedMemory, page_size};
use unspool_unwind::Architecture;

/// `SLAB_SLACK` in `bpf/layout.h`.
const SLAB_SLACK: usize = 256;

/// `MAX_STATES` in `c/maps.h`.
const MAX_STATES: usize = 256;

/// Makes the files for processes, targets and the arena.
pub(super) fn create_publisher(folder: &Path) -> Publisher {
    let arena = Arena::new(Box::new(SlabFiles(folder.into())));
    let processes = create(&folder.join("processes"), Publisher::PROCESSES_BYTES);
    let targets = create(&folder.join("targets"), Publisher::TARGETS_BYTES);
    Publisher::new(
        arena,
        SharedMemory::of_file(&processes).unwrap(),
        SharedMemory::of_file(&targets).unwrap(),
    )
}

/// Makes the files of the queues and the ring. In that, two pages for its positions come before the
/// records.
pub(super) fn create_ring<A: Architecture>(folder: &Path, bytes: usize) -> Ring<A> {
    let file = create(&folder.join("ring"), 2 * page_size() + bytes);
    let queues = create(&folder.join("queues"), MAX_STATES * size_of::<Queue>());
    let resting = create(&folder.join("resting"), size_of::<u64>());
    let map = |file| SharedMemory::of_file(file).unwrap();
    Ring::of_file(file, map(&queues), map(&resting)).unwrap()
}

/// Makes slabs in a folder, where `c/maps.h` looks for them.
struct SlabFiles(PathBuf);

impl SlabSource for SlabFiles {
    fn add_slab(&mut self, index: u32) -> io::Result<SharedMemory> {
        let path = self.0.join(format!("slab-{index}"));
        SharedMemory::of_file(&create(&path, SLAB_BYTES + SLAB_SLACK))
    }
}

fn create(path: &Path, bytes: usize) -> File {
    let file = File::create_new(path).unwrap();
    file.set_len(bytes as u64).unwrap();
    file
}
