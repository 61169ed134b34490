//! Finds the runtime's `moduledata`, which says where the table, the code and the inlining trees
//! are. A stripped binary has no symbol for it, and an external linker merges the table's section
//! into another.

use super::bytes::u64_at;
use super::header::{Header, Layout};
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
const MAX_SEGMENTS_SEARCHED: usize = 4;

/// The names follow the table's header at once, but for padding up to this offset.
const MAX_NAMES_OFFSET: u64 = 128;

/// What `moduledata` says.
pub(super) struct Module {
    /// The address and the length of the function table.
    pub(super) table: u64,
    pub(super) size: u64,
    /// The address that function entries count from, and that of the first function.
    pub(super) text: u64,
    pub(super) lowest_pc: u64,
    /// The words that are `gofunc` in one release or another.
    pub(super) function_data_candidates: Vec<u64>,
}

/// Whether Go has built `file`, by the names of its sections.
pub fn is_go(file: &Elf) -> bool {
    file.sections()
        .iter()
        .any(|section| section.name.ends_with(".gopclntab") || section.name == ".go.buildinfo")
}

pub(super) fn module(file: &Elf) -> Option<Module> {
    let may_be_go = file.sections().is_empty() || is_go(file);
    if !file.is_64() || !may_be_go {
        return None;
    }
    for segment in file.segments(SegmentKind::Data).take(MAX_SEGMENTS_SEARCHED) {
        let Ok(mut data) = file.read_up_to(segment.address, MAX_SEARCHED) else {
            continue;
        };
        file.relocate(segment.address, &mut data);
        let first_aligned = (segment.address.0.wrapping_neg() % 8) as usize;
        for offset in (first_aligned..data.len()).step_by(8) {
            if let Some(module) = module_at(file, &data[offset..]) {
                return Some(module);
            }
        }
    }
    None
}

/// Reads `data` as `moduledata`, if it starts with pointers into a table that agree with the
/// table's header.
fn module_at(file: &Elf, data: &[u8]) -> Option<Module> {
    let word = |index: usize| u64_at(data, 8 * index);
    let table = word(0)?;
    // The names are a slice whose length is its capacity.
    let names = word(NAMES)?.wrapping_sub(table);
    if !(Header::SIZE..=MAX_NAMES_OFFSET).contains(&names) || word(NAMES + 1)? != word(NAMES + 2)? {
        return None;
    }
    let header = Header::parse(&file.read_up_to(VirtualAddress(table), Header::SIZE).ok()?)?;
    if header.names as u64 != names
        || header.functions as u64 != word(FUNCTIONS)?.wrapping_sub(table)
    {
        return None;
    }
    let places: &[usize] = match header.layout {
        Layout::Go1_18 => &[FUNCTION_DATA_1_18],
        Layout::Go1_20 => &[FUNCTION_DATA_1_20, FUNCTION_DATA_1_27],
    };
    Some(Module {
        table,
        size: word(FUNCTIONS + 1)?.checked_add(header.functions as u64)?,
        text: word(TEXT).filter(|&text| text < 1 << 63)?,
        lowest_pc: word(LOWEST_PC)?,
        function_data_candidates: places.iter().filter_map(|&index| word(index)).collect(),
    })
}
