//! How a runtime reads its process, be that live or recorded.

use std::cell::{Cell, OnceCell, RefCell};
use std::io::ErrorKind;

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use unspool_linux::perf;
use unspool_linux::process_memory::ProcessMemory;

const LONGEST_C_STRING: usize = 128;
/// How many nanoseconds pass before we try again to open a process's memory.
const BETWEEN_ATTEMPTS: u64 = 250_000_000;

/// The memory of the profiled process. A live process goes on running, and may be hostile, so
/// whatever is read can be garbage.
pub trait TargetMemory {
    /// Fills `buffer` from `address` on as far as memory is mapped, and says how far that is.
    fn read_into(&self, address: u64, buffer: &mut [u8]) -> usize;

    /// Whether reads fail because we lack the right to them.
    fn is_forbidden(&self) -> bool {
        false
    }
}

impl dyn TargetMemory + '_ {
    /// The value at `address`, if all of it is mapped.
    pub fn get<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        let read = self.read_into(address, bytemuck::bytes_of_mut(&mut value));
        (read == size_of::<T>()).then_some(value)
    }

    /// The word at `address`, unless it is null.
    pub fn pointer(&self, address: u64) -> Option<u64> {
        self.get(address).filter(|&word| word != 0)
    }

    /// `length` bytes from `address` on, or as many as are mapped. `None` if the first is not.
    pub fn up_to(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = self.read_into(address, &mut bytes);
        if read == 0 && length > 0 {
            return None;
        }
        bytes.truncate(read);
        Some(bytes)
    }

    /// The text from `address` up to a null byte, or its first 128 bytes.
    pub fn c_string(&self, address: u64) -> Option<String> {
        let bytes = self.up_to(address, LONGEST_C_STRING)?;
        let text = bytes.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(text).into_owned())
    }
}

/// The value at `offset` in the bytes of a structure that has been read.
pub(crate) fn field<T: Pod>(bytes: &[u8], offset: u64) -> Option<T> {
    let bytes = bytes.get(offset as usize..)?.get(..size_of::<T>())?;
    Some(bytemuck::pod_read_unaligned(bytes))
}

/// Whether `id` is what `pthread_self` gives the thread that has `thread_pointer`. That is the address
/// of its control block, which on arm64 lies a little below the pointer.
pub(crate) fn is_id_of_thread(id: u64, thread_pointer: u64) -> bool {
    let furthest = if cfg!(target_arch = "aarch64") {
        4096
    } else {
        0
    };
    (0..=furthest).contains(&thread_pointer.wrapping_sub(id))
}

impl TargetMemory for ProcessMemory {
    fn read_into(&self, address: u64, buffer: &mut [u8]) -> usize {
        ProcessMemory::read_into(self, address, buffer)
    }
}

/// Reads each block of another memory only once. It is for one pass over many small structures that
/// lie close together.
pub(crate) struct BlockReader<'a> {
    memory: &'a dyn TargetMemory,
    blocks: RefCell<FxHashMap<u64, Vec<u8>>>,
}

impl<'a> BlockReader<'a> {
    const BLOCK: u64 = 2048;

    pub(crate) fn new(memory: &'a dyn TargetMemory) -> Self {
        Self {
            memory,
            blocks: RefCell::default(),
        }
    }
}

impl TargetMemory for BlockReader<'_> {
    fn read_into(&self, address: u64, buffer: &mut [u8]) -> usize {
        let offset = (address % Self::BLOCK) as usize;
        if offset + buffer.len() > Self::BLOCK as usize {
            return self.memory.read_into(address, buffer);
        }
        let start = address - offset as u64;
        let read = || {
            self.memory
                .up_to(start, Self::BLOCK as usize)
                .unwrap_or_default()
        };
        let mut blocks = self.blocks.borrow_mut();
        let block = blocks.entry(start).or_insert_with(read);
        let Some(bytes) = block.get(offset..offset + buffer.len()) else {
            return 0;
        };
        buffer.copy_from_slice(bytes);
        buffer.len()
    }
}

/// The memory of a live process. It takes a descriptor, so it is opened only when first read.
pub(crate) struct LiveMemory {
    pid: u32,
    opened: OnceCell<ProcessMemory>,
    failure: Cell<Option<ErrorKind>>,
    next_attempt: Cell<u64>,
}

impl LiveMemory {
    pub(crate) fn new(pid: u32) -> Self {
        Self {
            pid,
            opened: OnceCell::new(),
            failure: Cell::new(None),
            next_attempt: Cell::new(0),
        }
    }

    fn open(&self) -> Option<&ProcessMemory> {
        if let Some(memory) = self.opened.get() {
            return Some(memory);
        }
        // Once the process is gone, its pid may pass to another.
        if self.failure.get() == Some(ErrorKind::NotFound) || perf::now() < self.next_attempt.get()
        {
            return None;
        }
        match ProcessMemory::open(self.pid) {
            Ok(memory) => Some(self.opened.get_or_init(|| memory)),
            Err(error) => {
                self.failure.set(Some(error.kind()));
                self.next_attempt.set(perf::now() + BETWEEN_ATTEMPTS);
                None
            }
        }
    }
}

impl TargetMemory for LiveMemory {
    fn read_into(&self, address: u64, buffer: &mut [u8]) -> usize {
        match self.open() {
            Some(memory) => memory.read_into(address, buffer),
            None => 0,
        }
    }

    fn is_forbidden(&self) -> bool {
        self.open().is_none() && self.failure.get() == Some(ErrorKind::PermissionDenied)
    }
}
