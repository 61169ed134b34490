//! The bounds of a file's functions, by its unwind information or else its instructions. They group
//! the addresses that have no name, and end the symbols that have no size.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_elf::{Elf, SegmentKind};
use unspool_unwind_build::{deduce_function_starts, function_ranges};

use crate::request::Location;

/// Code with no unwind information is decoded in stretches of at most this many bytes.
const MAX_STRETCH: u64 = 4 << 20;

pub(crate) struct Bounds<'a> {
    /// A debug file alone has neither `.eh_frame` nor code. Then the only starts known are those
    /// that the recording kept with each address.
    binary: Option<&'a Elf>,
    debug: Option<&'a Elf>,
    /// Read on first use, since most files with symbols never need them.
    described: Option<Vec<Range<u64>>>,
    /// The starts of functions in each stretch that has been decoded.
    deduced: FxHashMap<Range<u64>, Vec<u64>>,
}

/// The functions with unwind information on each side of an address.
#[derive(Default)]
struct Neighbours {
    /// The last that starts at or before the address. It may hold the address.
    before: Option<Range<u64>>,
    /// The first that starts after the address.
    after: Option<Range<u64>>,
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

    /// Tells `location` where its function starts, if that can be found.
    pub(crate) fn find_start(&mut self, location: &mut Location) {
        let address = location.address.0;
        let start = match self.neighbours(address).before {
            Some(function) if function.contains(&address) => Some(function.start),
            _ => self.deduced_start(address),
        };
        if let Some(start) = start {
            location.function_offset = address - start;
        }
    }

    /// Whether, by the unwind information, a function starts or ends on the way from `start` up to
    /// `location`.
    pub(crate) fn has_bound_between(&mut self, start: u64, location: &Location) -> bool {
        if self.binary.is_none() {
            return location.function_offset > 0 && location.function_start() > start;
        }
        let address = location.address.0;
        let Some(function) = self.neighbours(address).before else {
            return false;
        };
        let is_on_the_way = |bound: u64| start < bound && bound <= address;
        is_on_the_way(function.start) || is_on_the_way(function.end)
    }

    /// Where the function at `address` starts, by its instructions. `None` if unwind information
    /// describes it.
    pub(crate) fn deduced_start(&mut self, address: u64) -> Option<u64> {
        let binary = self.binary?;
        let stretch = self.undescribed_stretch(address)?;
        let starts = self
            .deduced
            .entry(stretch.clone())
            .or_insert_with(|| deduce_function_starts(binary, stretch));
        starts[..starts.partition_point(|&start| start <= address)]
            .last()
            .copied()
    }

    /// The code around `address` that has no unwind information, up to [`MAX_STRETCH`] bytes of it.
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
        let Neighbours { before, after } = self.neighbours(address);
        let start = before.map_or(code.start, |function| function.end.max(code.start));
        let end = after.map_or(code.end, |function| function.start.min(code.end));
        let start = start + address.checked_sub(start)? / MAX_STRETCH * MAX_STRETCH;
        Some(start..end.min(start.saturating_add(MAX_STRETCH)))
    }

    fn neighbours(&mut self, address: u64) -> Neighbours {
        let Some(binary) = self.binary else {
            return Neighbours::default();
        };
        let functions = self
            .described
            .get_or_insert_with(|| function_ranges(binary, self.debug));
        let (before, after) =
            functions.split_at(functions.partition_point(|function| function.start <= address));
        Neighbours {
            before: before.last().cloned(),
            after: after.first().cloned(),
        }
    }
}
