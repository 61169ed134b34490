//! Finds the part of a function that a compiler has moved away as cold. In a stripped file, nothing
//! names it.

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

/// The addresses of the FDE in which the large function at `addresses` jumps to the most places.
pub fn cold_part(file: &Elf, addresses: &Range<u64>) -> Option<Range<u64>> {
    let length = addresses
        .end
        .checked_sub(addresses.start)?
        .min(LONGEST_FUNCTION);
    let code = file
        .read_up_to(VirtualAddress(addresses.start), length)
        .ok()?;
    let target = |(_, flow)| {
        if let Flow::Jump(target) | Flow::Branch(target) = flow {
            Some(target)
        } else {
            None
        }
    };
    let mut targets: Vec<_> = instruction_set(HOST)
        .flows(&code, addresses.start)
        .into_iter()
        .filter_map(target)
        .collect();
    targets.retain(|target| !addresses.contains(target));
    targets.sort_unstable();
    targets.dedup();

    let segment = file
        .segments(SegmentKind::EhFrameHeader)
        .next()
        .filter(|_| targets.len() >= LEAST_ENTRIES)?;
    let header = file.source().read(segment.offset, segment.size).ok()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address.0);
    let header = EhFrameHdr::new(&header, LittleEndian)
        .parse(&bases, 8)
        .ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let records = file
        .read_up_to(
            VirtualAddress(start),
            file.section(".eh_frame").map_or(u64::MAX, |own| own.size),
        )
        .ok()?;
    let (records, bases, table) = (
        EhFrame::new(&records, LittleEndian),
        bases.set_eh_frame(start),
        header.table()?,
    );
    let mut entries = FxHashMap::<_, usize>::default();
    for target in targets {
        if let Ok(fde) = table.fde_for_address(&records, &bases, target, EhFrame::cie_from_offset) {
            *entries
                .entry(fde.initial_address()..fde.end_address())
                .or_default() += 1;
        }
    }
    entries
        .into_iter()
        .filter(|&(_, count)| count >= LEAST_ENTRIES)
        .max_by_key(|&(_, count)| count)
        .map(|(part, _)| part)
}
