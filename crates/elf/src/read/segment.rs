//! Program headers: the parts of a file that a loader maps or looks for.

use std::ops::Range;

use crate::{FileOffset, VirtualAddress};

/// The kinds of program header that we use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentKind {
    /// An executable `PT_LOAD`.
    Code,
    /// A writable `PT_LOAD` that is not executable.
    Data,
    /// Any other `PT_LOAD`.
    ReadOnly,
    /// `PT_DYNAMIC`.
    Dynamic,
    /// `PT_GNU_EH_FRAME`, which holds `.eh_frame_hdr`.
    EhFrameHeader,
    /// `PT_GNU_SFRAME`.
    SFrame,
    /// `PT_TLS`.
    ThreadLocal,
}

/// A program header. Neither `offset + size` nor `address + size` overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// What it holds.
    pub kind: SegmentKind,
    /// Where it starts in the file.
    pub offset: FileOffset,
    /// Where the linker placed it.
    pub address: VirtualAddress,
    /// Its length in the file.
    pub size: u64,
    /// Its length in memory, with the zeros that follow those bytes.
    pub memory_size: u64,
    /// What its address in memory is a multiple of.
    pub alignment: u64,
}

impl Segment {
    /// The offset of `address`, if the segment holds it.
    pub fn offset_of(&self, address: VirtualAddress) -> Option<FileOffset> {
        let distance = address.0.checked_sub(self.address.0)?;
        (distance < self.size).then(|| FileOffset(self.offset.0 + distance))
    }

    /// The address of `offset`, if the segment holds it.
    pub fn address_of(&self, offset: FileOffset) -> Option<VirtualAddress> {
        let distance = offset.0.checked_sub(self.offset.0)?;
        (distance < self.size).then(|| VirtualAddress(self.address.0 + distance))
    }

    /// The file offsets that it covers.
    pub fn offsets(&self) -> Range<u64> {
        self.offset.0..self.offset.0 + self.size
    }

    /// The addresses that it covers.
    pub fn addresses(&self) -> Range<u64> {
        self.address.0..self.address.0 + self.size
    }
}
