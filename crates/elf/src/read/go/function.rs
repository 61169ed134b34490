//! One function's record, `_func`, and the tables from instruction to value that it points to.

use std::ops::Range;

use super::bytes::{take_varint, u32_at};
use super::contents::Contents;
use super::header::Layout;
use crate::{Elf, VirtualAddress};

/// Byte offsets in `_func`.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const VALUE_TABLE_COUNT: usize = 28;
const UNIT: usize = 32;
/// Two bytes that count from the end of its fixed fields, because Go 1.20 added one before them.
const FLAGS_FROM_END: usize = 3;
const DATA_COUNT_FROM_END: usize = 1;

const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;
const FLAG_ASSEMBLY: u8 = 4;

/// Two arrays of offsets follow the fixed fields: of further tables from instruction to value, and
/// of function data. These are the indices in each of what describes inlining.
const INLINE_INDEX_TABLE: usize = 2;
const INLINE_TREE_DATA: usize = 3;

const MAX_INLINE_DEPTH: usize = 256;
/// How many runs of a function's instructions are looked at to check its inlining tree.
const RUNS_CHECKED: usize = 8;

/// A function in a [`FunctionTable`](super::FunctionTable).
#[derive(Clone, Debug)]
pub struct Function<'a> {
    table: &'a Contents,
    addresses: Range<u64>,
    /// The fixed fields, and the arrays that follow them.
    fields: &'a [u8],
    arrays: &'a [u8],
}

/// A function and a place in its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceFrame<'a> {
    /// The function's name, with its package.
    pub function: &'a str,
    /// The source file.
    pub file: Option<&'a str>,
    /// The line in it.
    pub line: Option<u32>,
}

/// `inlinedCall`, an entry of a function's inlining tree.
struct InlinedCall<'a> {
    callee: &'a str,
    /// An address whose file and line are those of the call.
    site: u64,
}

impl<'a> Function<'a> {
    pub(super) fn at(table: &'a Contents, index: usize) -> Option<Self> {
        let functions = &table.data[table.header.functions..];
        let start = u32_at(functions, 8 * index)?;
        let record = u32_at(functions, 8 * index + 4)?;
        let end = u32_at(functions, 8 * (index + 1))?;
        let fixed_bytes = match table.header.layout {
            Layout::Go1_18 => 40,
            Layout::Go1_20 => 44,
        };
        let (fields, arrays) = functions
            .get(record as usize..)?
            .split_at_checked(fixed_bytes)?;
        let addresses = table.text + u64::from(start)..table.text + u64::from(end);
        (!addresses.is_empty()).then_some(Self {
            table,
            addresses,
            fields,
            arrays,
        })
    }

    /// From its entry to the next function's, so with the padding between them.
    pub fn addresses(&self) -> Range<u64> {
        self.addresses.clone()
    }

    /// Its name, with its package; empty if the table is damaged.
    pub fn name(&self) -> &'a str {
        self.table.name(self.field(NAME)).unwrap_or_default()
    }

    /// Whether the runtime ends its own tracebacks here.
    pub fn is_top_frame(&self) -> bool {
        self.flags() & FLAG_TOP_FRAME != 0
    }

    /// Whether it moves the stack pointer in a way that [`Function::frame_sizes`] does not show.
    pub fn writes_stack_pointer(&self) -> bool {
        self.flags() & FLAG_WRITES_SP != 0
    }

    /// Whether it was written in assembly.
    pub fn is_assembly(&self) -> bool {
        self.flags() & FLAG_ASSEMBLY != 0
    }

    /// How far the stack pointer is below its value at entry, for each run of instructions.
    pub fn frame_sizes(&self) -> impl Iterator<Item = (Range<u64>, i32)> + use<'a> {
        self.values(self.field(FRAME_SIZES))
    }

    /// What runs at `address`: any inlined functions, innermost first, then this one. `file` holds
    /// the table.
    ///
    /// Where the inlining cannot be read, this function comes alone and with no line, since the
    /// line is another's.
    pub fn frames(&self, file: &Elf, address: VirtualAddress) -> Vec<SourceFrame<'a>> {
        let mut frames = Vec::new();
        let mut address = address.0;
        while let Some(index) = self.inline_index(address) {
            if frames.len() < MAX_INLINE_DEPTH
                && let Some(function_data) = self.table.function_data
                && let Some(call) = self.inlined_call(file, function_data, index)
            {
                frames.push(self.source_frame(call.callee, address));
                address = call.site;
            } else {
                return vec![SourceFrame {
                    function: self.name(),
                    file: None,
                    line: None,
                }];
            }
        }
        frames.push(self.source_frame(self.name(), address));
        frames
    }

    pub(super) fn has_inlining(&self) -> bool {
        self.inline_indices().is_some()
    }

    /// Whether what lies at its offset from `function_data` is an inlining tree: each call is of a
    /// function, is made from this one, and comes after the call that it is nested in.
    pub(super) fn has_sound_tree_at(&self, file: &Elf, function_data: u64) -> bool {
        let runs = self.values(self.inline_indices().unwrap_or(0));
        for (_, index) in runs.take(RUNS_CHECKED) {
            // Where nothing is inlined, the index is -1.
            let Ok(index) = u32::try_from(index) else {
                continue;
            };
            let Some(call) = self.inlined_call(file, function_data, index) else {
                return false;
            };
            if self
                .inline_index(call.site)
                .is_some_and(|parent| parent >= index)
            {
                return false;
            }
        }
        true
    }

    fn source_frame(&self, function: &'a str, address: u64) -> SourceFrame<'a> {
        let file = self
            .value_at(self.field(FILES), address)
            .and_then(|number| self.table.file_name(self.field(UNIT) + number as usize));
        SourceFrame {
            function,
            file,
            line: self.value_at(self.field(LINES), address),
        }
    }

    /// Where its table from instruction to entry of the inlining tree is.
    fn inline_indices(&self) -> Option<usize> {
        if self.field(VALUE_TABLE_COUNT) <= INLINE_INDEX_TABLE {
            return None;
        }
        let offset = u32_at(self.arrays, 4 * INLINE_INDEX_TABLE)?;
        (offset != 0).then_some(offset as usize)
    }

    /// The tree's entry for the innermost call that is inlined at `address`.
    fn inline_index(&self, address: u64) -> Option<u32> {
        self.value_at(self.inline_indices()?, address)
    }

    fn inlined_call(&self, file: &Elf, function_data: u64, index: u32) -> Option<InlinedCall<'a>> {
        let data_count = self.fields[self.fields.len() - DATA_COUNT_FROM_END];
        if usize::from(data_count) <= INLINE_TREE_DATA {
            return None;
        }
        let tree = u32_at(
            self.arrays,
            4 * (self.field(VALUE_TABLE_COUNT) + INLINE_TREE_DATA),
        )?;
        // An entry's size, and where its name is. The call's position follows the name.
        let (size, name) = match self.table.header.layout {
            Layout::Go1_18 => (20, 12),
            Layout::Go1_20 => (16, 4),
        };
        let at = function_data.checked_add(u64::from(tree) + u64::from(index) * size)?;
        let entry = file.read_up_to(VirtualAddress(at), size).ok()?;
        // Zeros would pass for a call of the first function, but a real entry has a line number
        // too.
        if entry.iter().all(|&byte| byte == 0) {
            return None;
        }
        let callee = self.table.whole_name(u32_at(&entry, name)? as usize)?;
        let site = self.addresses.start + u64::from(u32_at(&entry, name + 4)?);
        self.addresses
            .contains(&site)
            .then_some(InlinedCall { callee, site })
    }

    fn field(&self, offset: usize) -> usize {
        u32_at(self.fields, offset).unwrap_or(0) as usize
    }

    fn flags(&self) -> u8 {
        self.fields[self.fields.len() - FLAGS_FROM_END]
    }

    /// What the table at `offset` gives to `address`, unless that is negative.
    fn value_at(&self, offset: usize, address: u64) -> Option<u32> {
        let (_, value) = self
            .values(offset)
            .find(|(run, _)| run.contains(&address))?;
        value.try_into().ok()
    }

    /// Each run of instructions and its value, in the table at `offset`. An offset of 0 stands for
    /// no table.
    ///
    /// A table is pairs of varints: a zig-zag change of the value, which starts at -1, and how far
    /// it then holds. A change of 0 ends it, except in the first pair.
    fn values(&self, offset: usize) -> impl Iterator<Item = (Range<u64>, i32)> + use<'a> {
        let Contents { data, header, .. } = self.table;
        let mut bytes = match offset {
            0 => &[],
            _ => data.get(header.values + offset..).unwrap_or_default(),
        };
        let Range { start: entry, end } = self.addresses;
        let mut address = entry;
        let mut value: i32 = -1;
        std::iter::from_fn(move || {
            let change = take_varint(&mut bytes)?;
            if change == 0 && address != entry {
                return None;
            }
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let length = u64::from(take_varint(&mut bytes)?) * header.instruction_unit;
            let run = address..end.min(address + length);
            address = run.end;
            (!run.is_empty()).then_some((run, value))
        })
    }
}
