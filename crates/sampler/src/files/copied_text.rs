//! Tells whether anonymous memory is a copy of a file's code, as programs make to get huge pages.

use std::ops::Range;

use unspool_elf::{Elf, FileOffset, SegmentKind, Source};
use unspool_linux::process_memory::ProcessMemory;
use unspool_runtimes::TargetMemory;

/// How many places are compared, and how many bytes at each.
const PROBES: u64 = 16;
const PROBE_BYTES: u64 = 256;

/// Pieces of a file, each with the address that it would have in a copy.
pub(super) struct Probes(Vec<(u64, Vec<u8>)>);

impl Probes {
    /// Reads pieces from all over what `addresses` would hold, if an address less `bias` were an
    /// offset in the file. `None` if that is too little to tell by.
    pub(super) fn read(file: &Source, addresses: &Range<u64>, bias: u64) -> Option<Self> {
        let start = addresses.start.wrapping_sub(bias);
        let length = (addresses.end - addresses.start).min(file.size().saturating_sub(start));
        let last = length.checked_sub(PROBE_BYTES)?;
        let mut pieces = Vec::new();
        for probe in 0..PROBES {
            let distance = last * probe / (PROBES - 1);
            let bytes = file.read(FileOffset(start + distance), PROBE_BYTES).ok()?;
            pieces.push((addresses.start + distance, bytes));
        }
        // Fresh memory is all zeros too.
        let has_code = pieces
            .iter()
            .flat_map(|(_, bytes)| bytes)
            .any(|&byte| byte != 0);
        has_code.then_some(Self(pieces))
    }

    pub(super) fn are_in_memory_of(&self, tid: u32) -> bool {
        let Ok(memory) = ProcessMemory::open(tid) else {
            return false;
        };
        let memory: &dyn TargetMemory = &memory;
        self.0
            .iter()
            .all(|(address, bytes)| memory.up_to(*address, bytes.len()).as_ref() == Some(bytes))
    }
}

/// On attaching there is no record of what an anonymous mapping replaced. If `addresses` lie where
/// a file whose first byte is at the address `header` has code, this gives what to take from such
/// an address to get its offset in the file.
pub(super) fn bias_of_code_at(addresses: &Range<u64>, header: u64, file: Source) -> Option<u64> {
    let elf = Elf::parse(file).ok()?;
    let first = elf.loads().min_by_key(|segment| segment.offset)?;
    let load_bias = header.wrapping_sub(first.address.0.wrapping_sub(first.offset.0));
    let start = addresses.start.wrapping_sub(load_bias);
    let end = addresses.end.wrapping_sub(load_bias);
    let mut code = elf.segments(SegmentKind::Code);
    let segment =
        code.find(|segment| segment.address.0 < end && start < segment.addresses().end)?;
    Some(
        load_bias
            .wrapping_add(segment.address.0)
            .wrapping_sub(segment.offset.0),
    )
}
