//! Finds the code that no unwind information describes, and has its rules deduced from its
//! instructions: PLTs from lld and mold, the C runtime's start files, `clone`, ld.so's entry,
//! assembly without directives.

use std::ops::Range;

use unspool_elf::{Elf, Result, SegmentKind, VirtualAddress};
use unspool_unwind::{Abi, Rule, Step};

use super::Read;
use crate::architectures::instruction_set;
use crate::builder::Builder;

/// How much undescribed code of one file is examined. The smallest gaps go first; the rest is left
/// to frame pointers.
const MAX_EXAMINED: u64 = 4 << 20;

/// Code up to this size is read whole. In more, a gap that could be a function's alignment is taken
/// for that.
const READ_WHOLE: u64 = 4 << 20;

pub(crate) fn read(file: &Elf, builder: &mut Builder) -> Result<Option<Read>> {
    let mut code: Vec<Range<u64>> = file
        .sections()
        .iter()
        .filter(|section| section.is_code())
        .map(|section| section.addresses())
        .collect();
    if code.is_empty() {
        code = file
            .segments(SegmentKind::Code)
            .map(|segment| segment.addresses())
            .collect();
    }
    code.sort_by_key(|range| range.start);
    code.dedup_by(|next, kept| next.start < kept.end);
    let is_small = code.iter().fold(0u64, |sum, range| {
        sum.saturating_add(range.end - range.start)
    }) <= READ_WHOLE;

    let pieces = builder.pieces();
    let mut gaps = Vec::new();
    let mut whole = Vec::new();
    for range in &code {
        let found = builder.gaps(&pieces, range.clone());
        let is_read = is_small && !found.is_empty();
        whole.push(
            is_read
                .then(|| file.read_up_to(VirtualAddress(range.start), range.end - range.start))
                .transpose()?,
        );
        let examined = found
            .into_iter()
            .filter(|gap| is_small || gap == range || !could_be_alignment(gap));
        gaps.extend(examined.map(|gap| (gap, whole.len() - 1)));
    }
    gaps.sort_by_key(|(gap, _)| gap.end - gap.start);

    let mut inference = instruction_set(builder.abi).inference(file.entry().0);
    let mut bytes = 0;
    for (gap, index) in gaps {
        let length = (gap.end - gap.start).min(MAX_EXAMINED - bytes);
        if length == 0 || inference.is_spent() {
            break;
        }
        bytes += length;
        let at = (gap.start - code[index].start) as usize;
        let held = whole[index]
            .as_ref()
            .and_then(|whole| whole.get(..at + length as usize));
        let (before, instructions) = match held {
            Some(held) => held.split_at(at),
            None => (
                &[][..],
                &file.read_up_to(VirtualAddress(gap.start), length)?[..],
            ),
        };
        let outside = |address| builder.rule_at(&pieces, address);
        let rows =
            match instruction_set(builder.abi).padding_length(instructions) == instructions.len() {
                true => run_through(builder.abi, before, &gap, outside)
                    .into_iter()
                    .collect(),
                false => inference.rules(instructions, gap.start, &outside),
            };
        if !rows.is_empty() && builder.function(gap.start..gap.start + length) {
            rows.into_iter()
                .for_each(|(address, rule)| builder.row(address, rule));
        }
    }
    Ok(Some(Read { bytes, damaged: 0 }))
}

fn could_be_alignment(gap: &Range<u64>) -> bool {
    gap.end - gap.start < 1 << gap.end.trailing_zeros().min(4)
}

/// The row for padding that the code `before` it runs through into the next function, as
/// `__memcpy_chk` does.
fn run_through(
    abi: &Abi,
    before: &[u8],
    gap: &Range<u64>,
    outside: impl Fn(u64) -> Rule,
) -> Option<(u64, Rule)> {
    if !instruction_set(abi).ends_with_condition(before) {
        return None;
    }
    match outside(gap.end) {
        rule @ Rule::Step(step) if rule == outside(gap.start - 1) => Some((
            gap.start,
            Rule::Step(Step {
                inferred: true,
                ..step
            }),
        )),
        _ => None,
    }
}
