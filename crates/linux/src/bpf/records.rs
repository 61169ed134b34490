//! Decodes the records that the kernel walker writes to its ring.
//!
//! A sample may take several records: chunks of its stack, its registers, and what was read for
//! language runtimes. These parts come first, from the sample's CPU and with the sample's time.
//! They are kept here until the sample's own record arrives.
//!
//! A hand-off has as many registers as its architecture. That is the host's, except in tests that
//! run the walker of another.

use std::mem::offset_of;

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use unspool_unwind::{Architecture, Cut, End, Host, RegisterSet};

use super::layout::{
    self, CUTS, Chunk, END_HANDED_OFF, END_NO_USER_STACK, END_ROOT, HEAP_FREED, HeapEvent, Leaf,
    Part, RECORD_CHUNK, RECORD_HAND_OFF, RECORD_HEAP, RECORD_LEAF, RECORD_RUNTIME_DATA,
    RECORD_RUNTIME_MESSAGE, RECORD_SAMPLE, RECORD_STACK_POINTERS, RECORD_WAKE, RuntimeTag, Stamp,
    Wake,
};
use crate::stack_copy::{RecentPieces, StackCopy};

/// What the kernel walker has to say.
pub enum Record<'a, A: Architecture = Host> {
    /// A sample, with all its parts.
    Sample(KernelSample<'a, A>),
    /// Something that a runtime's reader sends once, and later samples refer to.
    Message(RuntimeMessage<'a>),
    /// A sampled block has been freed, or memory has been unmapped.
    Release(&'a HeapEvent),
    /// A thread has been woken, and its waker's stack was not taken.
    Wake(&'a Wake),
}

/// A sample from the kernel walker.
pub struct KernelSample<'a, A: Architecture = Host> {
    /// Its time, task and CPU.
    pub header: &'a layout::Sample,
    /// Leaf first, each as a [`unspool_unwind::Frame`].
    pub user_frames: &'a [u64],
    /// Leaf first.
    pub kernel_frames: &'a [u64],
    /// How far the walk came.
    pub outcome: Outcome,
    /// With [`Outcome::HandedOff`], the state at the last frame, if the ring had room for it. With
    /// another outcome it is there only when cross-checking, and is the state at the first frame.
    pub hand_off: Option<Box<HandOff<A>>>,
    /// What was read beside the walk, if anything was.
    pub extras: Option<Box<Extras>>,
    /// What it is the stack of, if no perf event has caused it.
    pub occasion: Option<Box<Occasion>>,
}

/// Something that a thread was doing when its stack was taken.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// It was making a sampled allocation.
    Allocation(HeapEvent),
    /// It was waking another.
    Wake(Wake),
}

/// How far the kernel walker came.
#[derive(Clone, Copy)]
pub enum Outcome {
    /// To the root, or to a frame from which no walker can go on.
    Ended(End),
    /// To a frame from which the user walker must go on.
    HandedOff,
    /// The task has no user stack.
    NoUserStack,
}

/// What the user walker needs to go on with a walk.
pub struct HandOff<A: Architecture = Host> {
    /// The state of the process's mappings when the sample was taken.
    pub stamp: Stamp,
    /// Those of the frame to go on from.
    pub registers: RegisterSet<A>,
    /// From that frame up.
    pub stack: StackCopy,
}

/// What was read for language runtimes and generated code.
#[derive(Default)]
pub struct Extras {
    /// The interrupted frame, if the walker left it by its frame pointer.
    pub leaf: Option<Leaf>,
    /// Of each user frame; empty unless a runtime asked for them.
    pub stack_pointers: Vec<u64>,
    /// For each runtime that has read something, a [`RuntimeTag`] and then its items.
    pub runtime_data: Vec<u64>,
}

/// Something that a runtime's reader sends apart from samples, such as the name of a function.
pub struct RuntimeMessage<'a> {
    /// That of the sample during which it was read.
    pub time: u64,
    /// The process that it was read from.
    pub pid: u32,
    /// The number of the runtime that has sent it.
    pub runtime: u32,
    /// Aligned to 8 bytes. Only that runtime knows their layout.
    pub bytes: &'a [u8],
}

/// Joins the records of each sample.
pub struct Decoder<A: Architecture = Host> {
    /// By CPU, the parts of the sample that is yet to come from it.
    parts: FxHashMap<u16, Parts<A>>,
    recent_chunks: RecentPieces,
}

impl<A: Architecture> Default for Decoder<A> {
    fn default() -> Self {
        Self {
            parts: FxHashMap::default(),
            recent_chunks: RecentPieces::default(),
        }
    }
}

struct Parts<A: Architecture> {
    time: u64,
    /// The chunks of stack so far.
    stack: StackCopy,
    /// Its record follows the chunks, and takes them over.
    hand_off: Option<Box<HandOff<A>>>,
    extras: Option<Box<Extras>>,
    occasion: Option<Box<Occasion>>,
}

impl<A: Architecture> Parts<A> {
    fn new(time: u64) -> Self {
        Self {
            time,
            stack: StackCopy::default(),
            hand_off: None,
            extras: None,
            occasion: None,
        }
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }
}

/// When the sample that a record belongs to was taken. Every kind of record has that in one place.
pub fn time_of(record: &[u8]) -> Option<u64> {
    let (part, _) = split::<Part>(record)?;
    Some(part.time)
}

impl<A: Architecture> Decoder<A> {
    /// Takes the next record, which must be aligned to 8 bytes. `None` if it is only a part of a
    /// sample.
    pub fn decode<'a>(&mut self, record: &'a [u8]) -> Option<Record<'a, A>> {
        let (part, body) = split::<Part>(record)?;
        match part.kind {
            RECORD_SAMPLE => self.sample(record).map(Record::Sample),
            RECORD_RUNTIME_MESSAGE => message_of(part, body).map(Record::Message),
            RECORD_HEAP if split::<HeapEvent>(record)?.0.what >= HEAP_FREED => {
                Some(Record::Release(split(record)?.0))
            }
            RECORD_WAKE if split::<Wake>(record)?.0.has_stack == 0 => {
                Some(Record::Wake(split(record)?.0))
            }
            _ => {
                self.keep_part(record);
                None
            }
        }
    }

    /// `None` if the record is cut short.
    fn keep_part(&mut self, record: &[u8]) -> Option<()> {
        let (part, body) = split::<Part>(record)?;
        let no_parts = || Parts::new(part.time);
        let parts = self.parts.entry(part.cpu).or_insert_with(no_parts);
        // Parts with another time belong to a sample that found the ring full.
        if parts.time != part.time {
            *parts = no_parts();
        }
        match part.kind {
            RECORD_CHUNK => {
                let (chunk, bytes) = split::<Chunk>(record)?;
                let recent = &mut self.recent_chunks;
                parts.stack.add(chunk.address, bytes, recent);
            }
            RECORD_HAND_OFF => {
                let stack = std::mem::take(&mut parts.stack);
                parts.hand_off = Some(Box::new(hand_off_of(record, stack)?));
            }
            RECORD_HEAP => parts.occasion = Some(Occasion::Allocation(*split(record)?.0).into()),
            RECORD_WAKE => parts.occasion = Some(Occasion::Wake(*split(record)?.0).into()),
            RECORD_LEAF => parts.extras().leaf = Some(*split(body)?.0),
            RECORD_STACK_POINTERS => parts.extras().stack_pointers = words(body)?.to_vec(),
            RECORD_RUNTIME_DATA => parts.extras().runtime_data = words(body)?.to_vec(),
            _ => {}
        }
        Some(())
    }

    fn sample<'a>(&mut self, record: &'a [u8]) -> Option<KernelSample<'a, A>> {
        let (header, frames) = split::<layout::Sample>(record)?;
        let (user_frames, kernel_frames) =
            words(frames)?.split_at_checked(header.user_frames.into())?;
        let mut sample = KernelSample {
            header,
            user_frames,
            kernel_frames,
            outcome: outcome_of(header.end),
            hand_off: None,
            extras: None,
            occasion: None,
        };
        // Most samples have no parts, and the first test spares them the hashing.
        if !self.parts.is_empty()
            && let Some(parts) = self.parts.remove(&header.cpu)
            && parts.time == header.time
        {
            sample.hand_off = parts.hand_off;
            sample.extras = parts.extras;
            sample.occasion = parts.occasion;
        }
        Some(sample)
    }
}

fn message_of<'a>(part: &Part, body: &'a [u8]) -> Option<RuntimeMessage<'a>> {
    let (tag, bytes) = split::<RuntimeTag>(body)?;
    Some(RuntimeMessage {
        time: part.time,
        pid: part.pid,
        runtime: tag.runtime,
        bytes: bytes.get(..tag.bytes as usize)?,
    })
}

fn hand_off_of<A: Architecture>(record: &[u8], mut stack: StackCopy) -> Option<HandOff<A>> {
    // The fields before the registers are the same on every architecture.
    const COMMON_BYTES: usize = offset_of!(layout::HandOff, registers);
    let (common_bytes, register_bytes) = record.split_at_checked(COMMON_BYTES)?;
    let mut common = layout::HandOff::default();
    bytemuck::bytes_of_mut(&mut common)[..COMMON_BYTES].copy_from_slice(common_bytes);

    let mut values = A::Values::default();
    let sent = words(register_bytes)?.get(..RegisterSet::<A>::COUNT)?;
    values.as_mut().copy_from_slice(sent);
    let mut registers = RegisterSet::<A>::some(values, common.known);
    registers.vector_granules = common.vector_granules;
    stack.set_searched(registers.sp()..common.copied_to);
    Some(HandOff {
        stamp: common.stamp,
        registers,
        stack,
    })
}

pub(super) fn outcome_of(end: u8) -> Outcome {
    match end {
        END_ROOT => Outcome::Ended(End::Root),
        END_NO_USER_STACK => Outcome::NoUserStack,
        END_HANDED_OFF => Outcome::HandedOff,
        code => Outcome::Ended(End::Cut(cut_of(code))),
    }
}

fn cut_of(code: u8) -> Cut {
    for (_, cut) in CUTS {
        if cut as u8 == code {
            return cut;
        }
    }
    Cut::Overloaded
}

/// The structure that `bytes` start with, and the rest of them.
fn split<T: Pod>(bytes: &[u8]) -> Option<(&T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::try_from_bytes(head).ok()?, rest))
}

fn words(bytes: &[u8]) -> Option<&[u64]> {
    bytemuck::try_cast_slice(bytes).ok()
}
