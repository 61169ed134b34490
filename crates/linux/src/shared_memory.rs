//! Memory that we share with the kernel: perf's rings, the BPF ring, and BPF arrays. This module
//! has `unsafe` code.
//!
//! The other side may read or write at any time, so no safe function here gives out a reference to
//! plain bytes. Words are read atomically, and every access is checked for bounds and alignment.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use nix::unistd::{SysconfVar, sysconf};

const READ_AND_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// The size of a page in bytes.
pub fn page_size() -> usize {
    match sysconf(SysconfVar::PAGE_SIZE) {
        Ok(Some(size)) => size as usize,
        _ => 4096,
    }
}

/// A shared mapping that we only read.
pub struct ReadOnlyMemory {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the mapping belongs to the process, not to a thread.
unsafe impl Send for ReadOnlyMemory {}

impl ReadOnlyMemory {
    /// Maps `length` bytes of `object` from `offset` on.
    pub(crate) fn map(object: impl AsFd, offset: usize, length: usize) -> io::Result<Self> {
        Self::map_with(
            ProtFlags::PROT_READ,
            MapFlags::MAP_SHARED,
            object,
            offset,
            length,
        )
    }

    /// Maps the first `length` bytes of a file that allows no shared mapping.
    pub(crate) fn map_privately(file: &File, length: usize) -> io::Result<Self> {
        Self::map_with(ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE, file, 0, length)
    }

    fn map_with(
        protection: ProtFlags,
        flags: MapFlags,
        object: impl AsFd,
        offset: usize,
        length: usize,
    ) -> io::Result<Self> {
        let size = NonZeroUsize::new(length).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let start = unsafe { mmap(None, size, protection, flags, object, offset as i64) }?;
        Ok(Self {
            start: start.cast(),
            length,
        })
    }

    /// Where the mapping starts in our address space.
    pub fn address(&self) -> u64 {
        self.start.addr().get() as u64
    }

    /// The word at `offset`, with no ordering.
    pub(crate) fn load(&self, offset: usize) -> u64 {
        let place = self.checked_pointer::<u64>(offset, 1);
        // SAFETY: it is in bounds and aligned. A relaxed load of at most 8 bytes is the one atomic
        // operation that `std::sync::atomic` allows on read-only memory.
        unsafe { AtomicU64::from_ptr(place) }.load(Relaxed)
    }

    /// Fills `words` from `offset` on, with no ordering.
    pub(crate) fn load_words(&self, offset: usize, words: &mut [u64]) {
        let first = self.checked_pointer::<u64>(offset, words.len());
        for (index, word) in words.iter_mut().enumerate() {
            // SAFETY: as in `load`, and all of the words have been checked.
            *word = unsafe { AtomicU64::from_ptr(first.add(index)) }.load(Relaxed);
        }
    }

    /// The word at `offset`. All that its writer wrote before releasing it is visible afterwards.
    pub(crate) fn load_acquire(&self, offset: usize) -> u64 {
        let value = self.load(offset);
        fence(Acquire);
        value
    }

    /// Like [`Self::load_acquire`], for 32 bits.
    pub(crate) fn load_acquire_u32(&self, offset: usize) -> u32 {
        let place = self.checked_pointer::<u32>(offset, 1);
        // SAFETY: as in `load`.
        let value = unsafe { AtomicU32::from_ptr(place) }.load(Relaxed);
        fence(Acquire);
        value
    }

    /// Borrows `count` words from `offset` on.
    ///
    /// # Safety
    ///
    /// Nothing may write to those words for as long as the result lives.
    pub(crate) unsafe fn borrow_words(&self, offset: usize, count: usize) -> &[u64] {
        let first = self.checked_pointer::<u64>(offset, count);
        // SAFETY: they are in bounds and aligned, and the caller rules out writes.
        unsafe { std::slice::from_raw_parts(first, count) }
    }

    /// Panics unless `count` values of `T` at `offset` are aligned and inside the mapping.
    fn checked_pointer<T>(&self, offset: usize, count: usize) -> *mut T {
        assert!(offset.is_multiple_of(size_of::<T>()), "misaligned access");
        assert!(
            offset <= self.length && count <= (self.length - offset) / size_of::<T>(),
            "access out of bounds"
        );
        self.start.as_ptr().wrapping_add(offset).cast()
    }
}

impl Drop for ReadOnlyMemory {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours alone, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.start.cast(), self.length) };
    }
}

/// A shared mapping that we read and write.
pub struct SharedMemory(ReadOnlyMemory);

impl SharedMemory {
    /// Maps the first `length` bytes of a perf event or a BPF map.
    pub(crate) fn map(object: impl AsFd, length: usize) -> io::Result<Self> {
        ReadOnlyMemory::map_with(READ_AND_WRITE, MapFlags::MAP_SHARED, object, 0, length).map(Self)
    }

    /// Maps the whole of an ordinary file, which stands for a BPF map where there is no kernel
    /// walker. If the file is cut short afterwards, an access past its end raises `SIGBUS`.
    pub fn of_file(file: &File) -> io::Result<Self> {
        Self::map(file, file.metadata()?.len() as usize)
    }

    /// `length` zeroed bytes that nothing else sees.
    pub fn anonymous(length: usize) -> io::Result<Self> {
        let size = NonZeroUsize::new(length).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let start = unsafe { mmap_anonymous(None, size, READ_AND_WRITE, MapFlags::MAP_PRIVATE) }?;
        Ok(Self(ReadOnlyMemory {
            start: start.cast(),
            length,
        }))
    }

    /// Maps `length` bytes of `object` from `offset` on, to be read only.
    pub fn read_only(file: &File, offset: usize, length: usize) -> io::Result<ReadOnlyMemory> {
        ReadOnlyMemory::map(file, offset, length)
    }

    pub(crate) fn length(&self) -> usize {
        self.0.length
    }

    pub(crate) fn as_read_only(&self) -> &ReadOnlyMemory {
        &self.0
    }

    /// The word at `offset`.
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        let place = self.0.checked_pointer::<u64>(offset, 1);
        // SAFETY: it is in bounds, aligned and writable, and mapped while `self` is borrowed.
        unsafe { AtomicU64::from_ptr(place) }
    }

    /// Copies `bytes` to `offset`.
    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        let first = self.0.checked_pointer::<u8>(offset, bytes.len());
        // SAFETY: they are in bounds and writable, and `&mut self` excludes every other borrow of
        // the mapping, so `bytes` lie elsewhere.
        unsafe { first.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}

/// Where the records of a ring lie in its mapping. Both kinds of ring count positions in bytes
/// from their start, without wrapping, and start each record at a multiple of 8.
#[derive(Clone, Copy)]
pub(crate) struct RingArea {
    start: usize,
    size: usize,
}

impl RingArea {
    /// The `size` bytes from offset `start`. A ring's size is a power of two.
    pub(crate) fn new(start: usize, size: usize) -> io::Result<Self> {
        if !size.is_power_of_two() || size < 8 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(Self { start, size })
    }

    pub(crate) fn size(self) -> usize {
        self.size
    }

    /// The offset in the mapping of the byte at `position`.
    pub(crate) fn offset_of(self, position: u64) -> usize {
        self.start + (position as usize & (self.size - 1))
    }

    /// Whether `length` bytes from `position` run over the end, and go on at the start.
    pub(crate) fn wraps(self, position: u64, length: usize) -> bool {
        length > self.start + self.size - self.offset_of(position)
    }

    /// Replaces the contents of `copy` with `count` words from `position` on.
    pub(crate) fn copy_words(
        self,
        memory: &ReadOnlyMemory,
        position: u64,
        count: usize,
        copy: &mut Vec<u64>,
    ) {
        copy.clear();
        for index in 0..count as u64 {
            copy.push(memory.load(self.offset_of(position.wrapping_add(8 * index))));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_shows_in_a_read_only_mapping_of_the_same_file() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(16).unwrap();
        let mut writable = SharedMemory::of_file(&file).unwrap();
        let read_only = ReadOnlyMemory::map(&file, 0, 16).unwrap();
        writable.write(4, &7u32.to_ne_bytes());
        writable.word(8).store(9, Relaxed);
        assert_eq!(read_only.load_acquire_u32(4), 7);
        assert_eq!(read_only.load_acquire(8), 9);
    }

    #[test]
    #[should_panic = "out of bounds"]
    fn a_word_that_ends_past_the_mapping_is_refused() {
        SharedMemory::anonymous(15).unwrap().word(8);
    }

    #[test]
    #[should_panic = "out of bounds"]
    fn a_write_whose_end_overflows_is_refused() {
        let mut memory = SharedMemory::anonymous(16).unwrap();
        memory.write(usize::MAX, &[0; 2]);
    }

    #[test]
    #[should_panic = "misaligned"]
    fn a_misaligned_word_is_refused() {
        SharedMemory::anonymous(16).unwrap().word(4);
    }

    #[test]
    fn a_ring_whose_size_is_no_power_of_two_is_refused() {
        for size in [0, 4, 24] {
            assert!(RingArea::new(0, size).is_err(), "{size}");
        }
    }
}
