//! Turns the kernel walker's ring and queues into one stream of samples.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;

use unspool_unwind::{Architecture, Host};

use super::queues::Queues;
use super::records::{Decoder, Record, time_of};
use super::ring_buffer::{Next, RingBuffer};
use super::syscall::Map;
use crate::shared_memory::SharedMemory;

/// The ring that the kernel walker writes to from every CPU, and each CPU's own queue. Its
/// descriptor is readable when the walker wants them drained.
pub struct Ring<A: Architecture = Host> {
    buffer: RingBuffer,
    decoder: Decoder<A>,
    queues: Queues,
    /// One word, which tells the walker whether we are resting.
    resting: SharedMemory,
}

impl<A: Architecture> Ring<A> {
    pub(super) fn of_map(
        map: Map,
        queues: SharedMemory,
        resting: SharedMemory,
    ) -> io::Result<Self> {
        Ok(Self::new(RingBuffer::of_map(map)?, queues, resting))
    }

    /// A ring in an ordinary file, for a walker that runs outside the kernel. The file holds a page
    /// for the consumer's position, one for the producer's, and a power of two of bytes of records.
    /// `queues` is an array of [`Queue`](super::layout::Queue), and `resting` is one word.
    pub fn of_file(file: File, queues: SharedMemory, resting: SharedMemory) -> io::Result<Self> {
        Ok(Self::new(RingBuffer::of_file(file)?, queues, resting))
    }

    fn new(buffer: RingBuffer, queues: SharedMemory, resting: SharedMemory) -> Self {
        Self {
            buffer,
            decoder: Decoder::default(),
            queues: Queues::new(queues),
            resting,
        }
    }

    /// Tells the walker that the ring will be drained shortly even if it does not ask, so that the
    /// first hand-offs of a familiar program need not wake us.
    pub fn begin_rest(&self) {
        self.resting.word(0).store(1, Relaxed);
    }

    /// Undoes [`Self::begin_rest`].
    pub fn end_rest(&self) {
        self.resting.word(0).store(0, Relaxed);
    }

    /// Passes `visit` the records up to the first whose time is after `horizon`. Returns false if
    /// some may be hidden behind a record that is still being written.
    pub fn drain(&mut self, horizon: u64, mut visit: impl FnMut(Record<'_, A>)) -> bool {
        self.queues.look();
        let is_drained = self.buffer.read(|bytes| {
            let time = time_of(bytes).unwrap_or(0);
            if time > horizon {
                return Next::Keep;
            }
            self.queues.read_until(time, &mut visit);
            if let Some(record) = self.decoder.decode(bytes) {
                visit(record);
            }
            Next::Release
        });
        if is_drained {
            self.queues.read_until(horizon, &mut visit);
        }
        self.queues.release();
        is_drained
    }
}

impl<A: Architecture> AsFd for Ring<A> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.buffer.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    /// This tests the writer's side of the ring, `bpf/ring.h`.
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
