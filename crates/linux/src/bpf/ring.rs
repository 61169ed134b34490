//! Reads the walker's ring.
//!
//! The reader is ours because merging with perf's rings needs two things that aya's lacks: leaving
//! a record for later, and telling an empty ring from one whose next record is still being written.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::records::{Decoder, Record, time_of};
use crate::shared_memory::{SharedMemory, page_size};

/// `BPF_RINGBUF_BUSY_BIT`, `BPF_RINGBUF_DISCARD_BIT` and `BPF_RINGBUF_HDR_SZ`
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;
const HEADER: u64 = 8;

pub struct Ring {
    map: OwnedFd,
    consumer: SharedMemory,
    /// The producer's page, then the data.
    producer: SharedMemory,
    data: usize,
    size: usize,
    spare: Vec<u64>,
    decoder: Decoder,
}

impl Ring {
    pub(super) fn new(map: OwnedFd, size: usize) -> io::Result<Self> {
        let data = page_size();
        let (consumer, producer) = (
            SharedMemory::writable(&map, data)?,
            SharedMemory::read_only(&map, data, data + size)?,
        );
        Ok(Self {
            map,
            consumer,
            producer,
            data,
            size,
            spare: Vec::new(),
            decoder: Decoder::default(),
        })
    }

    /// Passes on the samples up to the first that was taken after `horizon`. False if an unfinished
    /// record hides some.
    pub fn drain(&mut self, horizon: u64, mut visit: impl FnMut(Record<'_>)) -> bool {
        let mut position = self.consumer.word(0).load(Relaxed);
        let end = self.producer.word(0).load(Acquire);
        while position != end {
            let header = self
                .producer
                .half_word(self.data + position as usize % self.size)
                .load(Acquire);
            if header & BUSY != 0 {
                return false;
            }
            let length = header & !DISCARDED;
            let bytes = self.producer.ring_bytes(
                self.data,
                position + HEADER,
                length as usize,
                &mut self.spare,
            );
            if header & DISCARDED == 0 {
                if time_of(bytes).is_some_and(|time| time > horizon) {
                    break;
                }
                if let Some(record) = self.decoder.decode(bytes) {
                    visit(record);
                }
            }
            position += (HEADER + u64::from(length)).next_multiple_of(8);
            self.consumer.word(0).store(position, Release);
        }
        true
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn a_record_is_offered_again_while_the_rings_lock_is_taken_but_not_to_a_full_ring() {
        let folder = tempfile::tempdir().unwrap();
        let script =
            "clang-19 -Wall -Werror -I $0/../../bpf $0/tests/contended_ring.c -o test; ./test";
        let status = Command::new("sh")
            .args(["-ec", script, env!("CARGO_MANIFEST_DIR")])
            .current_dir(&folder)
            .status();
        assert!(status.unwrap().success());
    }
}
