//! Finds the runtime's `moduledata`, which says where the table, the code and the inlining trees
//! are. A stripped binary has no symbol for it, and an external linker merges the table's section
//! into another.

use super::{Header, u64_at};
use crate::{Elf, SegmentKind, VirtualAddress};

/// Word indices in `moduledata`.
const NAMES: usize = 1;
const FUNCTIONS: usize = 13;
const LOWEST_PC: usize = 20;
const TEXT: usize = 22;
/// `gofunc` moves as fields are added before it, and the table's magic number need not change with
/// it.
const FUNCTION_DATA_1_18: usize = 38;
const FUNCTION_DATA_1_20: usize = 40;
const FUNCTION_DATA_1_27: usize = 43;

/// `moduledata` lies among initialised data; a file with more of that is not searched further.
const MAX_SEARCHED: u64 = 256 << 20;

pub(super) struct Module {
    pub(super) table: u64,
    pub(super) size: u64,
    pub(super) text: u64,
    pub(super) lowest_pc: u64,
    /// The words that are `gofunc` in one release or another.
    pub(super) function_data_candidates: Vec<u64>,
}

pub(super) fn has_go_sections(file: &Elf) -> bool {
    file.sections()
        .iter()
        .any(|section| section.name.ends_with(".gopclntab") || section.name == ".go.buildinfo")
}

pub(super) fn module(file: &Elf) -> Option<Module> {
    let may_be_go = file.sections().is_empty() || has_go_sections(file);
    if !file.is_64() || !may_be_go {
        return None;
    }
    file.segments(SegmentKind::Data)
        .take(4)
        .find_map(|segment| {
            let mut data = file.read_up_to(segment.address, MAX_SEARCHED).ok()?;
            relocate(file, segment.address.0, &mut data);
            let first = (segment.address.0.wrapping_neg() % 8) as usize;
            (first..data.len())
                .step_by(8)
                .find_map(|offset| module_at(file, &data[offset..]))
        })
}

/// lld leaves the words of a position-independent file zero, and keeps their values in relative
/// relocations alone.
fn relocate(file: &Elf, address: u64, data: &mut [u8]) {
    use object::elf::{R_AARCH64_RELATIVE, R_X86_64_RELATIVE};
    let relocations = file
        .section_data(".rela.dyn")
        .ok()
        .flatten()
        .unwrap_or_default();
    for [place, kind, value] in relocations.as_chunks::<8>().0.as_chunks::<3>().0 {
        let relative = [R_X86_64_RELATIVE.0, R_AARCH64_RELATIVE.0]
            .map(u64::from)
            .contains(&u64::from_le_bytes(*kind));
        let place = data.get_mut(u64::from_le_bytes(*place).wrapping_sub(address) as usize..);
        if let Some(word) = place
            .and_then(|rest| rest.first_chunk_mut())
            .filter(|_| relative)
        {
            *word = *value;
        }
    }
}

fn module_at(file: &Elf, data: &[u8]) -> Option<Module> {
    let word = |index: usize| u64_at(data, 8 * index);
    let table = word(0)?;
    // The names follow the header at once, and are a slice whose length is its capacity.
    let names = word(NAMES)?.wrapping_sub(table);
    if !(Header::SIZE..=128).contains(&names) || word(NAMES + 1)? != word(NAMES + 2)? {
        return None;
    }
    let header = Header::parse(&file.read_up_to(VirtualAddress(table), Header::SIZE).ok()?)?;
    if header.names as u64 != names
        || header.functions as u64 != word(FUNCTIONS)?.wrapping_sub(table)
    {
        return None;
    }
    let places: &[usize] = if header.since_1_20 {
        &[FUNCTION_DATA_1_20, FUNCTION_DATA_1_27]
    } else {
        &[FUNCTION_DATA_1_18]
    };
    Some(Module {
        table,
        size: word(FUNCTIONS + 1)?.checked_add(header.functions as u64)?,
        text: word(TEXT).filter(|&text| text < 1 << 63)?,
        lowest_pc: word(LOWEST_PC)?,
        function_data_candidates: places.iter().filter_map(|&index| word(index)).collect(),
    })
}
