//! Turns the kernel walker's ring into a stream of samples.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use unspool_unwind::{Architecture, Host};

use super::records::{Decoder, Record, time_of};
use super::ring_buffer::{Next, RingBuffer};
use super::syscall::Map;

/// The one ring that the kernel walker writes to from every CPU. Its descriptor is readable when
/// the walker wants it drained.
pub struct Ring<A: Architecture = Host> {
    buffer: RingBuffer,
    decoder: Decoder<A>,
}

impl<A: Architecture> Ring<A> {
    pub(super) fn of_map(map: Map) -> io::Result<Self> {
        Ok(Self {
            buffer: RingBuffer::of_map(map)?,
            decoder: Decoder::default(),
        })
    }

    /// A ring in an ordinary file, for a walker that runs outside the kernel. The file holds a page
    /// for the consumer's position, one for the producer's, and a power of two of bytes of records.
    pub fn of_file(file: File) -> io::Result<Self> {
        Ok(Self {
            buffer: RingBuffer::of_file(file)?,
            decoder: Decoder::default(),
        })
    }

    /// Passes `visit` the records up to the first whose time is after `horizon`. Returns false if
    /// some may be hidden behind a record that is still being written.
    pub fn drain(&mut self, horizon: u64, mut visit: impl FnMut(Record<'_, A>)) -> bool {
        self.buffer.read(|bytes| {
            if time_of(bytes).is_some_and(|time| time > horizon) {
                return Next::Keep;
            }
            if let Some(record) = self.decoder.decode(bytes) {
                visit(record);
            }
            Next::Release
        })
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
