//! The perf ring of one CPU, which any number of events write to.

use std::io;

use nix::libc;

use super::attributes::Role;
use super::event::{Event, Subject};
use super::record::{Header, Record};
use super::ring_buffer::RingBuffer;

/// The longest record of a change: that of a mapping with the longest path.
const LONGEST_CHANGE: usize = libc::PATH_MAX as usize + 128;

/// When a ring's descriptor becomes readable.
#[derive(Clone, Copy)]
pub enum Wake {
    /// With each record.
    AtOnce,
    /// Once a quarter of the ring is unread.
    QuarterFull,
}

/// The records of one CPU. The ring belongs to an event on ourselves, so it outlives every profiled
/// task.
pub struct Ring {
    cpu: u32,
    event: Event,
    buffer: RingBuffer,
}

impl Ring {
    /// Room for one sample with a copy of the stack, and to spare.
    pub const MIN_BYTES: usize = 128 << 10;

    /// Opens a ring for each of `cpus`. All have `bytes`, which is a power of two, or as near to
    /// that as the limits on locked memory allow.
    pub fn open_each(cpus: &[u32], mut bytes: usize, wake: Wake) -> io::Result<Vec<Self>> {
        loop {
            let rings = cpus.iter().map(|&cpu| Self::open(cpu, bytes, wake));
            match rings.collect() {
                Err(error) if Self::is_too_large(&error) && bytes > Self::MIN_BYTES => bytes /= 2,
                outcome => return outcome,
            }
        }
    }

    /// The ring of `cpu` among `rings`. If there is none, one of their size is added.
    pub fn find_or_open(cpu: u32, rings: &mut Vec<Self>, wake: Wake) -> io::Result<&Self> {
        if let Some(index) = rings.iter().position(|ring| ring.cpu == cpu) {
            return Ok(&rings[index]);
        }
        let bytes = match rings.first() {
            Some(ring) => ring.buffer.size(),
            None => Self::MIN_BYTES,
        };
        rings.extend(Self::open_each(&[cpu], bytes, wake)?);
        Ok(&rings[rings.len() - 1])
    }

    fn open(cpu: u32, bytes: usize, wake: Wake) -> io::Result<Self> {
        let wake_bytes = match wake {
            Wake::AtOnce => 1,
            Wake::QuarterFull => bytes as u32 / 4,
        };
        let event = Event::open(Role::RingOwner { wake_bytes }, &Subject::Ourselves, cpu)?;
        match RingBuffer::map(&event, bytes) {
            Ok(buffer) => Ok(Self { cpu, event, buffer }),
            // The kernel answers EPERM to a ring beyond the limits on locked memory.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                Err(io::ErrorKind::OutOfMemory.into())
            }
            Err(error) => Err(error),
        }
    }

    /// Whether opening rings failed for lack of memory that may be locked.
    pub fn is_too_large(error: &io::Error) -> bool {
        error.kind() == io::ErrorKind::OutOfMemory
    }

    /// The CPU whose records it holds.
    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// The event that owns it, whose descriptor can be polled.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// Whether a record may have been dropped. The kernel says so itself only with the next one
    /// that fits.
    pub fn is_full(&self) -> bool {
        self.buffer.unread_bytes() + LONGEST_CHANGE >= self.buffer.size()
    }

    /// Whether more than a quarter of it is unread.
    pub fn is_filling(&self) -> bool {
        self.buffer.unread_bytes() > self.buffer.size() / 4
    }

    /// The time of the oldest unread record.
    pub fn next_time(&self) -> Option<u64> {
        self.buffer.peek_word(self.next_header()?.time_offset())
    }

    /// Passes the oldest unread record to `visit`, unless it is of a kind that we do not use, and
    /// releases it.
    pub fn take(&mut self, visit: impl FnOnce(Record<'_>)) {
        let Some(header) = self.next_header() else {
            return;
        };
        self.buffer.take_words(header.word_count(), |words| {
            if let Some(record) = Record::parse(words) {
                visit(record);
            }
        });
    }

    fn next_header(&self) -> Option<Header> {
        self.buffer.peek_word(0).map(Header::from_word)
    }
}
