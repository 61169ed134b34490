//! Where the functions and the inlined calls of one unit start and end.

use gimli::{DW_TAG_inlined_subroutine, DW_TAG_subprogram, UnitRef};

use super::reader::Reader;

/// Adds those addresses. A line table may have no row at one, if the line is the same on both sides.
pub(super) fn add_bounds(
    unit: UnitRef<'_, Reader<'_>>,
    bounds: &mut Vec<u64>,
) -> gimli::Result<()> {
    let mut entries = unit.entries();
    while let Some(entry) = entries.next_dfs()? {
        if entry.tag() != DW_TAG_subprogram && entry.tag() != DW_TAG_inlined_subroutine {
            continue;
        }
        // The end of a function that the linker has discarded overflows.
        let Ok(mut ranges) = unit.die_ranges(entry) else {
            continue;
        };
        while let Some(range) = ranges.next()? {
            bounds.extend([range.begin, range.end]);
        }
    }
    Ok(())
}
