//! The bytes that `addr2line` reads, with two corrections that it cannot make itself.
//!
//! A linker that discards a function leaves its DWARF behind at address 0, where a large one
//! overlaps the real code of a position-independent file. Such addresses read as the tombstone, -1,
//! which `gimli` and `addr2line` skip.
//!
//! `addr2line` also recurses for each level of inlining, and reads a list again for each entry that
//! points to it, so damage could overflow the stack or take quadratic time. Reads fail beyond a
//! depth and an amount of work.

use std::borrow::Cow;
use std::cell::Cell;

use gimli::{EndianSlice, LittleEndian, ReaderOffsetId, Result, SectionId};

const MAX_STACK: usize = 1 << 20;
/// How many numbers may be read from any file, however small.
const BASE_WORK: usize = 4 << 20;
/// How many more may be read for each byte of its sections.
const WORK_PER_BYTE: usize = 8;

/// What the readers of one file share.
#[derive(Debug)]
pub(super) struct Limits {
    first_code: u64,
    units_are_read: Cell<bool>,
    work_left: Cell<usize>,
    /// What [`Limits::renew`] allows.
    work: Cell<usize>,
    stack_top: Cell<usize>,
}

impl Limits {
    /// No code lies below `first_code`.
    pub(super) fn new(first_code: u64) -> Self {
        Self {
            first_code,
            units_are_read: Cell::new(true),
            work_left: Cell::new(BASE_WORK),
            work: Cell::new(BASE_WORK),
            stack_top: stack_position().into(),
        }
    }

    /// Runs `read`, which reads the headers of units. A unit's own address is the base of its range
    /// lists and may rightly be 0, so addresses in `.debug_info` are not corrected meanwhile.
    pub(super) fn read_units<T>(&self, read: impl FnOnce() -> T) -> T {
        self.renew();
        self.units_are_read.set(false);
        let outcome = read();
        self.units_are_read.set(true);
        self.renew();
        outcome
    }

    /// Allows all the work again, on the caller's stack.
    pub(super) fn renew(&self) {
        self.work_left.set(self.work.get());
        self.stack_top.set(stack_position());
    }

    /// Counts one read, and fails if the work or the stack has run out.
    #[inline]
    fn step(&self) -> Result<()> {
        let work_left = self.work_left.get();
        if work_left == 0 || self.stack_top.get().abs_diff(stack_position()) >= MAX_STACK {
            return Err(gimli::Error::TooManyIterations);
        }
        self.work_left.set(work_left - 1);
        Ok(())
    }
}

#[inline(always)]
fn stack_position() -> usize {
    let local = 0u8;
    (&raw const local).addr()
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reader<'a> {
    bytes: EndianSlice<'a, LittleEndian>,
    section: SectionId,
    limits: &'a Limits,
}

impl<'a> Reader<'a> {
    /// A reader of a whole section, whose size adds to the work that `limits` allows.
    pub(super) fn new(bytes: &'a [u8], section: SectionId, limits: &'a Limits) -> Self {
        let work = bytes.len() * WORK_PER_BYTE;
        limits.work.update(|all| all.saturating_add(work));
        limits.work_left.update(|left| left.saturating_add(work));
        Self {
            bytes: EndianSlice::new(bytes, LittleEndian),
            section,
            limits,
        }
    }

    /// What is left to read.
    pub(super) fn bytes(&self) -> &'a [u8] {
        self.bytes.slice()
    }
}

impl gimli::Reader for Reader<'_> {
    type Endian = LittleEndian;
    type Offset = usize;

    fn read_address(&mut self, size: u8) -> Result<u64> {
        self.limits.step()?;
        let address = self.bytes.read_address(size)?;
        let may_be_discarded = match self.section {
            SectionId::DebugLine => true,
            // This section holds offsets and ends each list with zeros, so a low value is normal.
            // Linkers leave an empty range there for a discarded function.
            SectionId::DebugRanges => false,
            _ => self.limits.units_are_read.get(),
        };
        if may_be_discarded && address < self.limits.first_code {
            let tombstone = u64::MAX >> (64 - 8 * size);
            return Ok(tombstone);
        }
        Ok(address)
    }

    #[inline]
    fn read_uleb128(&mut self) -> Result<u64> {
        self.limits.step()?;
        self.bytes.read_uleb128()
    }

    #[inline]
    fn split(&mut self, length: usize) -> Result<Self> {
        Ok(Self {
            bytes: self.bytes.split(length)?,
            ..*self
        })
    }

    #[inline]
    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn empty(&mut self) {
        self.bytes.empty();
    }

    #[inline]
    fn truncate(&mut self, length: usize) -> Result<()> {
        self.bytes.truncate(length)
    }

    #[inline]
    fn offset_from(&self, base: &Self) -> usize {
        gimli::Reader::offset_from(&self.bytes, &base.bytes)
    }

    #[inline]
    fn offset_id(&self) -> ReaderOffsetId {
        self.bytes.offset_id()
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        self.bytes.lookup_offset_id(id)
    }

    #[inline]
    fn find(&self, byte: u8) -> Result<usize> {
        gimli::Reader::find(&self.bytes, byte)
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        self.bytes.skip(length)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        self.bytes.to_slice()
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        gimli::Reader::to_string(&self.bytes)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        gimli::Reader::to_string_lossy(&self.bytes)
    }

    #[inline]
    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        gimli::Reader::read_slice(&mut self.bytes, buffer)
    }
}
