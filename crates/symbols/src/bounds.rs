//! The bounds of a file's functions, by its unwind information or else its instructions. They group
//! the frames that have no name, and end the symbols that have no size.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_elf::{Elf, SegmentKind};
use unspool_profile::Frame;
use unspool_unwind_build::{deduce_function_starts, function_ranges};

/// Code with no unwind information is decoded in stretches of at most this many bytes.
const MAX_STRETCH: u64 = 4 << 20;

pub(crate) struct Bounds<'a> {
    /// A debug file alone has neither `.eh_frame` nor code. Then only the starts that the frames
    /// came with are known.
    binary: Option<&'a Elf>,
    debug: Option<&'a Elf>,
    /// Read on first use, since most files with symbols never need them.
    described: Option<Vec<Range<u64>>>,
    /// The starts of functions in each stretch that has been decoded.
    deduced: FxHashMap<Range<u64>, Vec<u64>>,
}

impl<'a> Bounds<'a> {
    pub(crate) fn new(binary: Option<&'a Elf>, debug: Option<&'a Elf>) -> Self {
        Self {
            binary,
            debug,
            described: None,
            deduced: FxHashMap::default(),
        }
    }

    /// Tells `frame` where its function starts, if that can be found.
    pub(crate) fn find_start(&mut self, frame: &mut Frame) {
        let start = match self.described_around(frame.address).0 {
            Some(function) if function.contains(&frame.address) => Some(function.start),
            _ => self.deduced_start(frame.address),
        };
        if let Some(start) = start {
            frame.function_offset = frame.address - start;
        }
    }

    /// Whether the unwind information has a function start or end on the way from `address` up to
    /// `frame`.
    pub(crate) fn separate(&mut self, address: u64, frame: &Frame) -> bool {
        if self.binary.is_none() {
            return frame.function_offset > 0 && frame.function_start() > address;
        }
        let Some(function) = self.described_around(frame.address).0 else {
            return false;
        };
        let is_on_the_way = |bound: u64| address < bound && bound <= frame.address;
        is_on_the_way(function.start) || is_on_the_way(function.end)
    }

    /// Where the function at `address` starts, by its instructions. `None` if unwind information
    /// describes it.
    pub(crate) fn deduced_start(&mut self, address: u64) -> Option<u64> {
        let (binary, stretch) = (self.binary?, self.undescribed_stretch(address)?);
        let starts = self
            .deduced
            .entry(stretch.clone())
            .or_insert_with(|| deduce_function_starts(binary, stretch));
        starts[..starts.partition_point(|&start| start <= address)]
            .last()
            .copied()
    }

    fn undescribed_stretch(&mut self, address: u64) -> Option<Range<u64>> {
        let binary = self.binary?;
        let sections = binary
            .sections()
            .iter()
            .filter(|section| section.is_code())
            .map(|section| section.addresses());
        let segments = binary
            .segments(SegmentKind::Code)
            .map(|segment| segment.addresses());
        let code = sections
            .chain(segments)
            .find(|code| code.contains(&address))?;
        let (before, after) = self.described_around(address);
        let start = before.map_or(code.start, |function| function.end.max(code.start));
        let end = after.map_or(code.end, |function| function.start.min(code.end));
        let start = start + address.checked_sub(start)? / MAX_STRETCH * MAX_STRETCH;
        Some(start..end.min(start.saturating_add(MAX_STRETCH)))
    }

    /// The last described function that starts at or before `address`, and the first that starts
    /// after it.
    fn described_around(&mut self, address: u64) -> (Option<Range<u64>>, Option<Range<u64>>) {
        let Some(binary) = self.binary else {
            return (None, None);
        };
        let functions = self
            .described
            .get_or_insert_with(|| function_ranges(binary, self.debug));
        let (before, after) =
            functions.split_at(functions.partition_point(|function| function.start <= address));
        (before.last().cloned(), after.first().cloned())
    }
}
