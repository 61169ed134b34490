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
use typed_arena::Arena;

const MAX_STACK: usize = 1 << 20;
/// Numbers that may be read: so many for any file, and so many more for each of its bytes.
const BASE_WORK: usize = 4 << 20;
const WORK_PER_BYTE: usize = 8;

/// What the readers of one file share.
#[derive(Debug)]
pub(super) struct Limits {
    first_code: u64,
    units_are_read: Cell<bool>,
    work_left: Cell<usize>,
    stack_top: usize,
}

impl Limits {
    /// No code lies below `first_code`.
    pub(super) fn new(first_code: u64) -> Self {
        Self {
            first_code,
            units_are_read: Cell::new(false),
            work_left: Cell::new(BASE_WORK),
            stack_top: stack_position(),
        }
    }

    /// A unit's own address is the base of its range lists and is rightly 0, so entries are
    /// corrected only from now on.
    pub(super) fn finish_units(&self) {
        self.units_are_read.set(true);
    }

    #[inline]
    fn step(&self) -> Result<()> {
        let left = self
            .work_left
            .get()
            .checked_sub(1)
            .filter(|_| self.stack_top.abs_diff(stack_position()) < MAX_STACK);
        self.work_left
            .set(left.ok_or(gimli::Error::TooManyIterations)?);
        Ok(())
    }
}

#[inline(always)]
fn stack_position() -> usize {
    let local = 0u8;
    (&raw const local).addr()
}

/// Keeps the sections of one file until its last frame is named.
#[derive(Clone, Copy)]
pub(super) struct Store<'a> {
    pub(super) sections: &'a Arena<Vec<u8>>,
    pub(super) limits: &'a Limits,
}

impl<'a> Store<'a> {
    pub(super) fn keep(self, section: SectionId, bytes: Vec<u8>) -> Reader<'a> {
        self.limits
            .work_left
            .update(|left| left.saturating_add(bytes.len() * WORK_PER_BYTE));
        Reader {
            bytes: EndianSlice::new(self.sections.alloc(bytes), LittleEndian),
            section,
            limits: self.limits,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reader<'a> {
    bytes: EndianSlice<'a, LittleEndian>,
    section: SectionId,
    limits: &'a Limits,
}

impl<'a> Reader<'a> {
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
            // It holds offsets, and ends each list with zeros; linkers leave empty ranges there.
            SectionId::DebugRanges => false,
            _ => self.limits.units_are_read.get(),
        };
        Ok(if may_be_discarded && address < self.limits.first_code {
            u64::MAX >> (64 - 8 * size)
        } else {
            address
        })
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
