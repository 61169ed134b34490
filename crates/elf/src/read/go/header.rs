//! `pcHeader`, which starts the table and says where its parts are.

use super::bytes::{u32_at, u64_at};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;

/// The layouts of the table, by the first release that has each.
#[derive(Clone, Copy, Debug)]
pub(super) enum Layout {
    Go1_18,
    Go1_20,
}

/// The offsets count from the table's start.
#[derive(Debug)]
pub(super) struct Header {
    pub(super) layout: Layout,
    /// What the length of every instruction is a multiple of.
    pub(super) instruction_unit: u64,
    pub(super) function_count: usize,
    /// The names of functions, each ended by a zero.
    pub(super) names: usize,
    /// For each compilation unit, where the names of its files are.
    pub(super) units: usize,
    /// The names of files.
    pub(super) files: usize,
    /// The tables from instruction to value.
    pub(super) values: usize,
    /// Two 32-bit words for each function: its entry, and where its record is.
    pub(super) functions: usize,
}

impl Header {
    pub(super) const SIZE: u64 = 72;

    pub(super) fn parse(data: &[u8]) -> Option<Self> {
        let layout = match u32_at(data, 0)? {
            MAGIC_1_18 => Layout::Go1_18,
            MAGIC_1_20 => Layout::Go1_20,
            _ => return None,
        };
        // Two bytes of padding, the unit of instructions, and the size of a pointer.
        let [0, 0, unit @ (1 | 4), 8] = *data.get(4..8)? else {
            return None;
        };
        // Every offset fits 32 bits, which keeps sums of them from overflowing.
        let word = |index: usize| {
            let word = u32::try_from(u64_at(data, 8 * index)?).ok()?;
            Some(word as usize)
        };
        Some(Self {
            layout,
            instruction_unit: unit.into(),
            function_count: word(1)?,
            names: word(4)?,
            units: word(5)?,
            files: word(6)?,
            values: word(7)?,
            functions: word(8)?,
        })
    }
}
