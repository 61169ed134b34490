//! Finds the code that no unwind information describes, and has its rules deduced from its
//! instructions: PLTs from lld and mold, the C runtime's start files, `clone`, ld.so's entry,
//! assembly without directives.

use std::ops::Range;

use unspool_elf::{Elf, Result, Section, Segment, SegmentKind, VirtualAddress};
use unspool_unwind::{Rule, Step};

use super::Totals;
use crate::architectures::instruction_set;
use crate::builder::Builder;
use crate::instructions::InstructionSet;

/// How much undescribed code of one file is examined. The smallest gaps go first; the rest is left
/// to frame pointers.
const MAX_EXAMINED: u64 = 4 << 20;

/// A file with up to this much code has it read whole. In a larger one, a gap that could be the
/// padding that aligns a function is not examined.
const READ_WHOLE: u64 = 4 << 20;

/// Code that no function covers.
struct Gap {
    addresses: Range<u64>,
    /// The index of the [`CodeSection`] that it lies in.
    section: usize,
}

struct CodeSection {
    start: u64,
    /// All its bytes, if it has gaps and the file has little code.
    bytes: Option<Vec<u8>>,
}

impl CodeSection {
    /// The bytes before `addresses` and those at them, if they have been read.
    fn split(&self, addresses: &Range<u64>) -> Option<(&[u8], &[u8])> {
        let bytes = self
            .bytes
            .as_ref()?
            .get(..(addresses.end - self.start) as usize)?;
        Some(bytes.split_at((addresses.start - self.start) as usize))
    }
}

pub(super) fn read(file: &Elf, builder: &mut Builder) -> Result<Totals> {
    let code = code_ranges(file);
    let code_bytes = code.iter().map(length).fold(0, u64::saturating_add);
    let is_small = code_bytes <= READ_WHOLE;

    let pieces = builder.pieces();
    let mut sections = Vec::new();
    let mut gaps = Vec::new();
    for (section, range) in code.iter().enumerate() {
        let uncovered = builder.gaps(&pieces, range.clone());
        let bytes = if is_small && !uncovered.is_empty() {
            Some(file.read_up_to(VirtualAddress(range.start), length(range))?)
        } else {
            None
        };
        sections.push(CodeSection {
            start: range.start,
            bytes,
        });
        for addresses in uncovered {
            if is_small || addresses == *range || !could_be_alignment(&addresses) {
                gaps.push(Gap { addresses, section });
            }
        }
    }
    gaps.sort_by_key(|gap| length(&gap.addresses));

    let set = instruction_set(builder.abi);
    let mut inference = set.inference(file.entry().0);
    let mut bytes = 0;
    for gap in gaps {
        let start = gap.addresses.start;
        let examined = start..start + length(&gap.addresses).min(MAX_EXAMINED - bytes);
        if examined.is_empty() || inference.is_spent() {
            break;
        }
        bytes += length(&examined);
        let (before, instructions) = match sections[gap.section].split(&examined) {
            Some(parts) => parts,
            None => (
                &[][..],
                &file.read_up_to(VirtualAddress(start), length(&examined))?[..],
            ),
        };
        let outside = |address| builder.rule_at(&pieces, address);
        let rows = if set.padding_length(instructions) < instructions.len() {
            inference.rules(instructions, start, &outside)
        } else if let Some(rule) = rule_of_padding(set, before, &gap.addresses, outside) {
            vec![(start, rule)]
        } else {
            continue;
        };
        if !rows.is_empty() && builder.function(examined) {
            for (address, rule) in rows {
                builder.row(address, rule);
            }
        }
    }
    Ok(Totals { bytes, damaged: 0 })
}

/// The addresses of the sections that hold code, in order. A file without section headers has its
/// executable segments instead.
fn code_ranges(file: &Elf) -> Vec<Range<u64>> {
    let sections = file.sections().iter().filter(|section| section.is_code());
    let mut code: Vec<_> = sections.map(Section::addresses).collect();
    if code.is_empty() {
        code = file
            .segments(SegmentKind::Code)
            .map(Segment::addresses)
            .collect();
    }
    code.sort_by_key(|range| range.start);
    // Only those of a damaged file overlap.
    code.dedup_by(|next, kept| next.start < kept.end);
    code
}

fn length(addresses: &Range<u64>) -> u64 {
    addresses.end - addresses.start
}

/// Whether `gap` is shorter than the alignment of its end, taken to be at most 16 bytes.
fn could_be_alignment(gap: &Range<u64>) -> bool {
    length(gap) < 1 << gap.end.trailing_zeros().min(4)
}

/// The rule for padding that the code `before` it runs through into the next function, as
/// `__memcpy_chk` does.
fn rule_of_padding(
    set: &dyn InstructionSet,
    before: &[u8],
    gap: &Range<u64>,
    outside: impl Fn(u64) -> Rule,
) -> Option<Rule> {
    if !set.ends_with_condition(before) {
        return None;
    }
    match outside(gap.end) {
        rule @ Rule::Step(step) if rule == outside(gap.start - 1) => Some(Rule::Step(Step {
            inferred: true,
            ..step
        })),
        _ => None,
    }
}
