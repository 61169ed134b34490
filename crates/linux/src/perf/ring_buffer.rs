//! The reader's side of a perf event's ring buffer, as `perf_event_open(2)` lays it out: a page
//! with the two positions, then the records. This module has `unsafe` code.
#![allow(unsafe_code)]

use std::io;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::event::Event;
use crate::shared_memory::{RingArea, SharedMemory, page_size};

/// Where the kernel keeps the position up to which it has written.
const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
/// Where we keep the position up to which we have read.
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

/// The mapping is writable, which tells the kernel to drop a new record rather than write over an
/// unread one.
pub(super) struct RingBuffer {
    memory: SharedMemory,
    area: RingArea,
    /// Holds a record that wraps around the end.
    copy: Vec<u64>,
}

impl RingBuffer {
    /// Gives `event` a ring of `size` bytes, a power of two.
    pub(super) fn map(event: &Event, size: usize) -> io::Result<Self> {
        let page = page_size();
        Ok(Self {
            area: RingArea::new(page, size)?,
            memory: SharedMemory::map(event, page + size)?,
            copy: Vec::new(),
        })
    }

    pub(super) fn size(&self) -> usize {
        self.area.size()
    }

    pub(super) fn unread_bytes(&self) -> usize {
        let head = self.memory.word(HEAD).load(Acquire);
        (head.wrapping_sub(self.tail()) as usize).min(self.size())
    }

    /// The word that is `offset` bytes into what is unread, if there is that much.
    pub(super) fn peek_word(&self, offset: usize) -> Option<u64> {
        if self.unread_bytes().checked_sub(offset)? < 8 {
            return None;
        }
        let position = self.tail().wrapping_add(offset as u64);
        Some(
            self.memory
                .word(self.area.offset_of(position))
                .load(Relaxed),
        )
    }

    /// Passes `visit` the first `count` unread words, and then gives their room back to the kernel.
    /// It does neither if there are fewer.
    pub(super) fn take_words(&mut self, count: usize, visit: impl FnOnce(&[u64])) {
        if count > self.unread_bytes() / 8 {
            return;
        }
        let tail = self.tail();
        let memory = self.memory.as_read_only();
        if self.area.wraps(tail, 8 * count) {
            self.area.copy_words(memory, tail, count, &mut self.copy);
            visit(&self.copy);
        } else {
            // SAFETY: the words lie between the tail and the head, as was just checked. The kernel
            // writes there again only after the store below, and `visit` cannot keep the borrow
            // beyond its call.
            visit(unsafe { memory.borrow_words(self.area.offset_of(tail), count) });
        }
        let tail = tail.wrapping_add(8 * count as u64);
        self.memory.word(TAIL).store(tail, Release);
    }

    fn tail(&self) -> u64 {
        self.memory.word(TAIL).load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 64;

    /// A ring in which the kernel has written `words` from `position` on.
    fn ring_with(position: usize, words: &[u64]) -> RingBuffer {
        let page = page_size();
        let memory = SharedMemory::anonymous(page + SIZE).unwrap();
        let mut head = position;
        for &word in words {
            memory.word(page + head % SIZE).store(word, Relaxed);
            head += 8;
        }
        memory.word(TAIL).store(position as u64, Relaxed);
        memory.word(HEAD).store(head as u64, Relaxed);
        RingBuffer {
            memory,
            area: RingArea::new(page, SIZE).unwrap(),
            copy: Vec::new(),
        }
    }

    fn take(ring: &mut RingBuffer, count: usize) -> Option<Vec<u64>> {
        let mut taken = None;
        ring.take_words(count, |words| taken = Some(words.to_vec()));
        taken
    }

    #[test]
    fn words_come_in_order_and_once_wherever_the_ring_wraps() {
        for position in (0..2 * SIZE).step_by(8) {
            let mut ring = ring_with(position, &[1, 2, 3, 4, 5]);
            assert_eq!(ring.peek_word(32), Some(5));
            assert_eq!(take(&mut ring, 3), Some(vec![1, 2, 3]));
            assert_eq!(take(&mut ring, 2), Some(vec![4, 5]));
            assert_eq!(ring.unread_bytes(), 0);
        }
    }

    #[test]
    fn nothing_past_the_head_is_read_or_released() {
        let mut ring = ring_with(0, &[1, 2]);
        assert_eq!(ring.peek_word(16), None);
        assert_eq!(ring.peek_word(usize::MAX - 7), None);
        assert_eq!(take(&mut ring, 3), None);
        assert_eq!(take(&mut ring, usize::MAX), None);
        assert_eq!(ring.unread_bytes(), 16);
    }
}
