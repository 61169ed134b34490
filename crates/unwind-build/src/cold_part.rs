//! Finds the part of a function that a compiler has moved away as cold. In a stripped file, nothing
//! names it.

use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use rustc_hash::FxHashMap;
use unspool_elf::{Elf, SegmentKind, VirtualAddress};
use unspool_unwind::HOST;

use crate::architectures::instruction_set;

/// A tail call, even through a PLT, leads to fewer places in one FDE than this.
const LEAST_ENTRIES: usize = 8;
const LONGEST_FUNCTION: u64 = 1 << 20;

/// The addresses of the FDE in which the large function at `addresses` jumps to the most places.
pub fn cold_part(file: &Elf, addresses: &Range<u64>) -> Option<Range<u64>> {
    let targets = targets_outside(file, addresses)?;
    if targets.len() < LEAST_ENTRIES {
        return None;
    }
    let (part, entries) = count_by_fde(file, &targets)?
        .into_iter()
        .max_by_key(|&(_, count)| count)?;
    (entries >= LEAST_ENTRIES).then_some(part)
}

/// The distinct places outside the function at `addresses` that it jumps to.
fn targets_outside(file: &Elf, addresses: &Range<u64>) -> Option<Vec<u64>> {
    let length = addresses
        .end
        .checked_sub(addresses.start)?
        .min(LONGEST_FUNCTION);
    let code = file
        .read_up_to(VirtualAddress(addresses.start), length)
        .ok()?;
    let flows = instruction_set(HOST).flows(&code, addresses.start);
    let mut targets: Vec<_> = flows
        .into_iter()
        .filter_map(|(_, flow)| flow.target())
        .collect();
    targets.retain(|target| !addresses.contains(target));
    targets.sort_unstable();
    targets.dedup();
    Some(targets)
}

/// How many of `targets` each FDE covers, by the FDE's addresses.
fn count_by_fde(file: &Elf, targets: &[u64]) -> Option<FxHashMap<Range<u64>, usize>> {
    let segment = file.segments(SegmentKind::EhFrameHeader).next()?;
    let header = file.source().read(segment.offset, segment.size).ok()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address.0);
    let header = EhFrameHdr::new(&header, LittleEndian)
        .parse(&bases, 8)
        .ok()?;
    let table = header.table()?;

    let start = header.eh_frame_ptr().direct().ok()?;
    let length = file
        .section(".eh_frame")
        .map_or(u64::MAX, |section| section.size);
    let records = file.read_up_to(VirtualAddress(start), length).ok()?;
    let records = EhFrame::new(&records, LittleEndian);
    let bases = bases.set_eh_frame(start);

    let mut counts = FxHashMap::default();
    for &target in targets {
        if let Ok(fde) = table.fde_for_address(&records, &bases, target, EhFrame::cie_from_offset) {
            let addresses = fde.initial_address()..fde.end_address();
            *counts.entry(addresses).or_default() += 1;
        }
    }
    Some(counts)
}
