//! The reader's side of a BPF ring buffer, as `kernel/bpf/ringbuf.c` lays it out: a page with the
//! consumer's position, a page with the producer's, and the records. This module has `unsafe` code.
//!
//! The reader is ours because merging with perf's rings needs two things that aya's lacks: leaving
//! a record for later, and telling an empty ring from one whose next record is still being written.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::syscall::Map;
use crate::shared_memory::{ReadOnlyMemory, RingArea, SharedMemory, page_size};

/// `BPF_RINGBUF_BUSY_BIT`, in a record's header: it is still being written.
const BUSY: u32 = 1 << 31;
/// `BPF_RINGBUF_DISCARD_BIT`, in a record's header: its writer has given it up.
const DISCARDED: u32 = 1 << 30;
/// `BPF_RINGBUF_HDR_SZ`. The header starts with the record's length and those two bits.
const HEADER_BYTES: usize = 8;

pub(super) struct RingBuffer {
    object: OwnedFd,
    producer: Producer,
    consumer_page: SharedMemory,
    /// The producer's page, then the records.
    producer_pages: ReadOnlyMemory,
    area: RingArea,
    /// Holds a record that cannot be read in place.
    copy: Vec<u64>,
}

/// Who writes the records.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Producer {
    /// It leaves a committed record alone until we release it, so that can be read in place.
    Kernel,
    /// Whoever can write to a file. Nothing binds them, so each record is copied.
    Anyone,
}

/// What the reader of a record decides.
pub(super) enum Next {
    /// Give the record's room back to the producer, and go on.
    Release,
    /// Stop, and get this record again next time.
    Keep,
}

impl RingBuffer {
    pub(super) fn of_map(map: Map) -> io::Result<Self> {
        let size = map.ring_size().ok_or(io::ErrorKind::InvalidInput)?;
        Self::new(map.into_fd(), size, Producer::Kernel)
    }

    pub(super) fn of_file(file: File) -> io::Result<Self> {
        let size = (file.metadata()?.len() as usize).saturating_sub(2 * page_size());
        Self::new(file.into(), size, Producer::Anyone)
    }

    fn new(object: OwnedFd, size: usize, producer: Producer) -> io::Result<Self> {
        let page = page_size();
        Ok(Self {
            area: RingArea::new(page, size)?,
            consumer_page: SharedMemory::map(&object, page)?,
            producer_pages: ReadOnlyMemory::map(&object, page, page + size)?,
            object,
            producer,
            copy: Vec::new(),
        })
    }

    /// Passes `visit` the records that are there now, oldest first and aligned to 8 bytes, until it
    /// keeps one. Returns false if it stopped at a record that is not complete.
    pub(super) fn read(&mut self, mut visit: impl FnMut(&[u8]) -> Next) -> bool {
        let mut position = self.consumer_page.word(0).load(Relaxed);
        let end = self.producer_pages.load_acquire(0);
        while position != end {
            let header_offset = self.area.offset_of(position);
            let header = self.producer_pages.load_acquire_u32(header_offset);
            let length = (header & !(BUSY | DISCARDED)) as usize;
            let word_count = length.div_ceil(8);
            let room = HEADER_BYTES + 8 * word_count;
            let unread = (end.wrapping_sub(position) as usize).min(self.area.size());
            if header & BUSY != 0 || room > unread {
                return false;
            }

            if header & DISCARDED == 0 {
                let body = position.wrapping_add(HEADER_BYTES as u64);
                let words = if self.producer == Producer::Kernel && !self.area.wraps(body, length) {
                    let offset = self.area.offset_of(body);
                    // SAFETY: the record is committed and lies between the two positions, as was
                    // just checked. The kernel writes there again only after the store below, and
                    // `visit` cannot keep the borrow beyond its call.
                    unsafe { self.producer_pages.borrow_words(offset, word_count) }
                } else {
                    let memory = &self.producer_pages;
                    self.area
                        .copy_words(memory, body, word_count, &mut self.copy);
                    &self.copy
                };
                if let Next::Keep = visit(&bytemuck::cast_slice(words)[..length]) {
                    break;
                }
            }
            position = position.wrapping_add(room as u64);
            self.consumer_page.word(0).store(position, Release);
        }
        true
    }
}

impl AsFd for RingBuffer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.object.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    const SIZE: usize = 64;

    /// Writes a ring in a file as the kernel would.
    struct Writer {
        file: File,
        position: u64,
    }

    impl Writer {
        fn starting_at(position: u64) -> Self {
            let file = tempfile::tempfile().unwrap();
            file.set_len((2 * page_size() + SIZE) as u64).unwrap();
            file.write_all_at(&position.to_ne_bytes(), 0).unwrap();
            Self { file, position }
        }

        fn add(&mut self, header: u32, body: &[u8]) {
            let mut record = [&header.to_ne_bytes()[..], &[0; 4], body].concat();
            record.resize(record.len().next_multiple_of(8), 0);
            for byte in record {
                let offset = 2 * page_size() as u64 + self.position % SIZE as u64;
                self.file.write_all_at(&[byte], offset).unwrap();
                self.position += 1;
            }
            let position = self.position.to_ne_bytes();
            self.file
                .write_all_at(&position, page_size() as u64)
                .unwrap();
        }

        fn reader(&self, producer: Producer) -> RingBuffer {
            RingBuffer::new(self.file.try_clone().unwrap().into(), SIZE, producer).unwrap()
        }
    }

    /// The records, and whether the end was reached.
    fn read_all(ring: &mut RingBuffer) -> (Vec<String>, bool) {
        let mut records = Vec::new();
        let is_complete = ring.read(|record| {
            records.push(String::from_utf8(record.to_vec()).unwrap());
            Next::Release
        });
        (records, is_complete)
    }

    #[test]
    fn records_come_whole_and_once_wherever_the_ring_wraps() {
        for producer in [Producer::Kernel, Producer::Anyone] {
            for start in (0..SIZE as u64).step_by(8) {
                let mut writer = Writer::starting_at(start);
                writer.add(13, b"thirteen long");
                writer.add(4 | DISCARDED, b"gone");
                writer.add(3, b"end");
                let mut ring = writer.reader(producer);
                let expected = vec!["thirteen long".into(), "end".into()];
                assert_eq!(read_all(&mut ring), (expected, true));
                assert_eq!(read_all(&mut ring), (vec![], true));
            }
        }
    }

    #[test]
    fn a_record_that_is_kept_comes_again() {
        let mut writer = Writer::starting_at(0);
        writer.add(4, b"kept");
        let mut ring = writer.reader(Producer::Kernel);
        assert!(ring.read(|_| Next::Keep));
        assert_eq!(read_all(&mut ring), (vec!["kept".into()], true));
    }

    #[test]
    fn a_record_that_is_busy_or_ends_past_the_producer_is_not_read() {
        for header in [4 | BUSY, 25, 1 << 29] {
            let mut writer = Writer::starting_at(0);
            writer.add(5, b"first");
            writer.add(header, b"half");
            writer.add(6, b"hidden");
            let mut ring = writer.reader(Producer::Kernel);
            assert_eq!(read_all(&mut ring), (vec!["first".into()], false));
        }
    }
}
