//! The ring of one CPU, which any number of events write to.

use std::io;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::event::{Event, Kind, Owner};
use super::record::Record;
use crate::shared_memory::{SharedMemory, page_size};

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

/// A mapping with the longest path.
const LONGEST_CHANGE: usize = libc::PATH_MAX as usize + 128;

/// The ring belongs to an event on ourselves, so it outlives every profiled task.
pub struct Ring {
    cpu: u32,
    event: Event,
    memory: SharedMemory,
    data: usize,
    size: usize,
    spare: Vec<u64>,
}

impl Ring {
    /// Room for one sample with a copy of the stack, and to spare.
    pub const MIN_BYTES: usize = 128 << 10;

    /// A ring for each CPU, of `bytes` (a power of two) or as near as the locked-memory limits
    /// allow. Each wakes its reader at once, or when it is a quarter full.
    pub fn open_all(cpus: &[u32], mut bytes: usize, wakes_at_once: bool) -> io::Result<Vec<Self>> {
        loop {
            match cpus
                .iter()
                .map(|&cpu| Self::open(cpu, bytes, wakes_at_once))
                .collect()
            {
                Err(error) if Self::is_too_large(&error) && bytes > Self::MIN_BYTES => bytes /= 2,
                other => return other,
            }
        }
    }

    /// The ring of `cpu`, which is opened if `rings` lack it.
    pub fn of(cpu: u32, rings: &mut Vec<Self>, wakes_at_once: bool) -> io::Result<&Self> {
        let position = rings
            .iter()
            .position(|ring| ring.cpu == cpu)
            .unwrap_or(rings.len());
        if position == rings.len() {
            rings.extend(Self::open_all(
                &[cpu],
                rings.first().map_or(Self::MIN_BYTES, |ring| ring.size),
                wakes_at_once,
            )?);
        }
        Ok(&rings[position])
    }

    fn open(cpu: u32, bytes: usize, wakes_at_once: bool) -> io::Result<Self> {
        let wake_bytes = if wakes_at_once { 1 } else { bytes as u32 / 4 };
        let event = Event::open(Kind::RingOwner { wake_bytes }, &Owner::Ourselves, cpu)?;
        let data = page_size();
        let memory = SharedMemory::writable(&event, data + bytes).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::EPERM | libc::ENOMEM) => io::ErrorKind::OutOfMemory.into(),
                _ => error,
            }
        })?;
        Ok(Self {
            cpu,
            event,
            memory,
            data,
            size: bytes,
            spare: Vec::new(),
        })
    }

    pub fn is_too_large(error: &io::Error) -> bool {
        error.kind() == io::ErrorKind::OutOfMemory
    }

    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    pub fn event(&self) -> &Event {
        &self.event
    }

    /// Whether a record may have been dropped. The kernel says so itself only with the next one
    /// that fits.
    pub fn is_full(&self) -> bool {
        let unread = self.memory.word(HEAD).load(Relaxed) - self.memory.word(TAIL).load(Relaxed);
        unread as usize + LONGEST_CHANGE >= self.size
    }

    /// The time of the oldest unread record.
    pub fn next_time(&mut self) -> Option<u64> {
        let (position, header) = self.next_header()?;
        let at = position + Record::time_offset(header) as u64;
        self.memory
            .ring_bytes(self.data, at, 8, &mut self.spare)
            .first_chunk()
            .copied()
            .map(u64::from_ne_bytes)
    }

    /// Passes the oldest unread record to `visit`, unless it is of a kind that we do not use, and
    /// releases it.
    pub fn take(&mut self, visit: impl FnOnce(Record<'_>)) {
        let Some((position, header)) = self.next_header() else {
            return;
        };
        let length = Record::length(header);
        if let Some(record) =
            Record::parse(
                self.memory
                    .ring_bytes(self.data, position, length, &mut self.spare),
            )
        {
            visit(record);
        }
        self.memory
            .word(TAIL)
            .store(position + length as u64, Release);
    }

    fn next_header(&mut self) -> Option<(u64, [u8; 8])> {
        let tail = self.memory.word(TAIL).load(Relaxed);
        if self.memory.word(HEAD).load(Acquire) == tail {
            return None;
        }
        Some((
            tail,
            *self
                .memory
                .ring_bytes(self.data, tail, 8, &mut self.spare)
                .first_chunk()?,
        ))
    }
}
