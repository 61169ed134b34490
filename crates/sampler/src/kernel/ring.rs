//! Reads the walker's ring, and joins the records of a hand-off.
//!
//! The reader is ours because merging with perf's rings needs two things that aya's lacks: leaving
//! a record for later, and telling an empty ring from one whose next record is still being written.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use unspool_unwind::{Cut, End, Registers};

use super::layout::{self, *};
use crate::shared_memory::{SharedMemory, page_size};
use crate::stack_copy::{RecentPieces, StackCopy};

/// `BPF_RINGBUF_BUSY_BIT`, `BPF_RINGBUF_DISCARD_BIT` and `BPF_RINGBUF_HDR_SZ`
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;
const HEADER: u64 = 8;

pub(crate) struct Ring {
    map: OwnedFd,
    consumer: SharedMemory,
    /// The producer's page, then the data.
    producer: SharedMemory,
    data: usize,
    size: usize,
    spare: Vec<u64>,
    /// By CPU, the parts of a hand-off whose sample is yet to come.
    parts: FxHashMap<u16, Parts>,
    recent: RecentPieces,
}

#[derive(Default)]
struct Parts {
    time: u64,
    stack: StackCopy,
    state: Option<layout::HandOff>,
    extras: Option<Box<Extras>>,
}

/// What was read for language runtimes and generated code.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) leaf: Option<Leaf>,
    pub(crate) stack_pointers: Vec<u64>,
    pub(crate) clues: Vec<Clue>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "a value lives only while it is handled"
)]
pub(crate) enum Arrived<'a> {
    Sample(Walked<'a>),
    Text(Text<'a>),
}

/// A text of a Python code object.
pub(crate) struct Text<'a> {
    pub(crate) part: &'a Part,
    pub(crate) header: &'a layout::Text,
    pub(crate) bytes: &'a [u8],
}

/// A sample from the kernel walker.
pub(crate) struct Walked<'a> {
    pub(crate) header: &'a layout::Sample,
    pub(crate) user_frames: &'a [u64],
    pub(crate) kernel_frames: &'a [u64],
    pub(crate) outcome: Outcome,
    /// With [`Outcome::HandedOff`], the state at the last frame. When cross-checking, else the
    /// state at the first.
    pub(crate) rest: Option<(Stamp, Registers, StackCopy)>,
    pub(crate) extras: Option<Box<Extras>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Ended(End),
    HandedOff,
    NoUserStack,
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
            parts: FxHashMap::default(),
            recent: RecentPieces::default(),
        })
    }

    /// Passes on the samples up to the first that was taken after `horizon`. False if an unfinished
    /// record hides some.
    pub(crate) fn drain(&mut self, horizon: u64, mut visit: impl FnMut(Arrived<'_>)) -> bool {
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
            match split::<u16>(bytes).filter(|_| header & DISCARDED == 0) {
                Some((&RECORD_SAMPLE, _)) => match split::<layout::Sample>(bytes) {
                    Some((sample, _)) if sample.time > horizon => break,
                    Some((sample, frames)) => walked(sample, frames, &mut self.parts)
                        .map(Arrived::Sample)
                        .into_iter()
                        .for_each(&mut visit),
                    None => {}
                },
                Some((&RECORD_CHUNK, _)) => {
                    if let Some((chunk, bytes)) = split::<Chunk>(bytes) {
                        parts_of(&mut self.parts, chunk.cpu, chunk.time).stack.add(
                            chunk.address,
                            bytes,
                            &mut self.recent,
                        );
                    }
                }
                Some((&RECORD_HAND_OFF, _)) => {
                    if let Some((state, _)) = split::<layout::HandOff>(bytes) {
                        parts_of(&mut self.parts, state.cpu, state.time).state = Some(*state);
                    }
                }
                Some(_) => match split::<Part>(bytes) {
                    Some((part, _)) if part.time > horizon => break,
                    Some((part, rest)) if part.kind == RECORD_TEXT => {
                        split(rest).into_iter().for_each(|(header, bytes)| {
                            visit(Arrived::Text(Text {
                                part,
                                header,
                                bytes,
                            }))
                        });
                    }
                    Some((part, rest)) => parts_of(&mut self.parts, part.cpu, part.time)
                        .extras
                        .get_or_insert_default()
                        .add(part.kind, rest),
                    None => {}
                },
                None => {}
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

impl Extras {
    fn add(&mut self, kind: u16, bytes: &[u8]) {
        match kind {
            RECORD_LEAF => self.leaf = split(bytes).map(|(leaf, _)| *leaf),
            RECORD_STACK_POINTERS => {
                self.stack_pointers = bytemuck::try_cast_slice(bytes).unwrap_or_default().to_vec()
            }
            RECORD_CLUES => {
                self.clues = bytemuck::try_cast_slice(bytes).unwrap_or_default().to_vec()
            }
            _ => {}
        }
    }
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(&T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::try_from_bytes(head).ok()?, rest))
}

/// Parts with another time belong to a sample that found the ring full.
fn parts_of(parts: &mut FxHashMap<u16, Parts>, cpu: u16, time: u64) -> &mut Parts {
    let parts = parts.entry(cpu).or_default();
    if parts.time != time {
        *parts = Parts {
            time,
            ..Parts::default()
        };
    }
    parts
}

fn walked<'a>(
    header: &'a layout::Sample,
    frames: &'a [u8],
    parts: &mut FxHashMap<u16, Parts>,
) -> Option<Walked<'a>> {
    let (user_frames, kernel_frames) = bytemuck::try_cast_slice(frames)
        .ok()?
        .split_at_checked(header.user_frames.into())?;
    let parts = if parts.is_empty() {
        None
    } else {
        parts.remove(&header.cpu)
    };
    let mut parts = parts.filter(|parts| parts.time == header.time);
    let extras = parts.as_mut().and_then(|parts| parts.extras.take());
    let rest = parts.and_then(
        |Parts {
             mut stack, state, ..
         }| {
            let layout::HandOff {
                stamp,
                registers,
                known,
                copied_to,
                vector_granules,
                ..
            } = state?;
            let mut registers = Registers::some(registers, known);
            registers.vector_granules = vector_granules;
            stack.set_searched(registers.sp()..copied_to);
            Some((stamp, registers, stack))
        },
    );
    let outcome = match header.end {
        END_ROOT => Outcome::Ended(End::Root),
        END_NO_USER_STACK => Outcome::NoUserStack,
        END_HANDED_OFF => Outcome::HandedOff,
        code => Outcome::Ended(End::Cut(
            CUTS.iter()
                .find(|(_, cut)| *cut as u8 == code)
                .map_or(Cut::Overloaded, |found| found.1),
        )),
    };
    Some(Walked {
        header,
        user_frames,
        kernel_frames,
        outcome,
        rest,
        extras,
    })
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
