//! Memory that we share with the kernel: perf's rings, the BPF ring, and BPF arrays.
#![allow(unsafe_code)]

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

/// A shared mapping of a kernel object. Every access is checked against its length.
pub struct SharedMemory {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the mapping belongs to the process, not to a thread.
unsafe impl Send for SharedMemory {}

pub fn page_size() -> usize {
    nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE)
        .ok()
        .flatten()
        .map_or(4096, |size| size as usize)
}

impl SharedMemory {
    pub fn writable(object: impl AsFd, length: usize) -> io::Result<Self> {
        Self::map(
            object,
            0,
            length,
            ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
        )
    }

    pub fn read_only(object: impl AsFd, offset: usize, length: usize) -> io::Result<Self> {
        Self::map(object, offset, length, ProtFlags::PROT_READ)
    }

    fn map(
        object: impl AsFd,
        offset: usize,
        length: usize,
        protection: ProtFlags,
    ) -> io::Result<Self> {
        let size = NonZeroUsize::new(length).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let start = unsafe {
            mmap(
                None,
                size,
                protection,
                MapFlags::MAP_SHARED,
                object,
                offset as i64,
            )
        }?;
        Ok(Self {
            start: start.cast(),
            length,
        })
    }

    pub fn address(&self) -> u64 {
        self.start.addr().get() as u64
    }

    fn at(&self, offset: usize, length: usize, alignment: usize) -> *mut u8 {
        assert!(
            offset <= self.length
                && length <= self.length - offset
                && offset.is_multiple_of(alignment)
        );
        self.start.as_ptr().wrapping_add(offset)
    }

    /// A word that the kernel may read or write at any time.
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: in bounds and aligned, and mapped for as long as `self` is borrowed.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8, 8).cast()) }
    }

    /// Like [`SharedMemory::word`], for 32 bits.
    pub fn half_word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: as for `word`.
        unsafe { AtomicU32::from_ptr(self.at(offset, 4, 4).cast()) }
    }

    /// `length` bytes from `position` in the ring that fills the mapping from `base`. They are
    /// borrowed unless they wrap, and must be a record that the kernel has committed and we have
    /// not yet released.
    pub fn ring_bytes<'a>(
        &'a self,
        base: usize,
        position: u64,
        length: usize,
        spare: &'a mut Vec<u64>,
    ) -> &'a [u8] {
        // SAFETY: in bounds, and the kernel does not write a committed record until the reader has
        // moved past it.
        let bytes = |offset, length| unsafe {
            std::slice::from_raw_parts(self.at(base + offset, length, 1), length)
        };
        let size = self.length - base;
        let offset = position as usize & (size - 1);
        let first = length.min(size - offset);
        if first == length {
            return bytes(offset, length);
        }
        spare.resize(length.div_ceil(8), 0);
        let joined = &mut bytemuck::cast_slice_mut(spare)[..length];
        joined[..first].copy_from_slice(bytes(offset, first));
        joined[first..].copy_from_slice(bytes(0, length - first));
        joined
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        // SAFETY: in bounds, and `&mut self` excludes every borrow of the mapping.
        unsafe {
            self.at(offset, bytes.len(), 1)
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.start.cast(), self.length) };
    }
}
