//! Finds functions of a stripped file that nothing names, from the extents that its unwind
//! information gives and the jumps and calls between them.

use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use rustc_hash::FxHashMap;
use unspool_elf::{Elf, SegmentKind, VirtualAddress};
use unspool_unwind::HOST;

use crate::architectures::instruction_set;
use crate::instructions::Flow;

/// A tail call, even through a PLT, leads to fewer places in one FDE than this.
const LEAST_ENTRIES: usize = 8;
const LONGEST_FUNCTION: u64 = 1 << 20;

/// A file's `.eh_frame`, with its index.
pub struct Outline<'a> {
    file: &'a Elf,
    header: Vec<u8>,
    records: Vec<u8>,
    bases: BaseAddresses,
}

impl<'a> Outline<'a> {
    /// `None` if the file has no such index.
    pub fn read(file: &'a Elf) -> Option<Self> {
        let segment = file.segments(SegmentKind::EhFrameHeader).next()?;
        let header = file.source().read(segment.offset, segment.size).ok()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address.0);
        let parsed = EhFrameHdr::new(&header, LittleEndian).parse(&bases, 8);
        let start = parsed.ok()?.eh_frame_ptr().direct().ok()?;
        let length = file
            .section(".eh_frame")
            .map_or(u64::MAX, |section| section.size);
        Some(Self {
            file,
            header,
            records: file.read_up_to(VirtualAddress(start), length).ok()?,
            bases: bases.set_eh_frame(start),
        })
    }

    /// The part of the large function at `addresses` that a compiler has moved away as cold. That
    /// is the FDE in which it jumps to the most places.
    pub fn cold_part(&self, addresses: &Range<u64>) -> Option<Range<u64>> {
        let mut counts = FxHashMap::<_, usize>::default();
        for target in self.targets_outside(addresses, Flow::target) {
            if let Some(part) = self.function_at(target) {
                *counts.entry(part).or_default() += 1;
            }
        }
        let (part, entries) = counts.into_iter().max_by_key(|&(_, count)| count)?;
        (entries >= LEAST_ENTRIES).then_some(part)
    }

    /// The functions that the one at `addresses` calls directly, in a tail call or not.
    pub fn callees(&self, addresses: &Range<u64>) -> Vec<Range<u64>> {
        let target_of = |flow| match flow {
            Flow::Call(target) => target,
            _ => flow.target(),
        };
        let mut callees = Vec::new();
        for target in self.targets_outside(addresses, target_of) {
            // All the stubs of a PLT are in one FDE.
            callees.extend(
                self.function_at(target)
                    .filter(|callee| callee.start == target),
            );
        }
        callees
    }

    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let header = EhFrameHdr::new(&self.header, LittleEndian);
        let header = header.parse(&self.bases, 8).ok()?;
        let records = EhFrame::new(&self.records, LittleEndian);
        let fde = header
            .table()?
            .fde_for_address(&records, &self.bases, address, EhFrame::cie_from_offset)
            .ok()?;
        Some(fde.initial_address()..fde.end_address())
    }

    /// The distinct places outside the function at `addresses` that its instructions lead to.
    fn targets_outside(
        &self,
        addresses: &Range<u64>,
        target_of: impl Fn(Flow) -> Option<u64>,
    ) -> Vec<u64> {
        let length = addresses.end.saturating_sub(addresses.start);
        let start = VirtualAddress(addresses.start);
        let code = self.file.read_up_to(start, length.min(LONGEST_FUNCTION));
        let mut targets = Vec::new();
        for (_, flow) in instruction_set(HOST).flows(&code.unwrap_or_default(), addresses.start) {
            targets.extend(target_of(flow).filter(|target| !addresses.contains(target)));
        }
        targets.sort_unstable();
        targets.dedup();
        targets
    }
}
