//! Go's function table, `.gopclntab`, from Go 1.18 on. It survives stripping, and gives frame
//! sizes, names, lines and inlining. The layouts are those of `runtime/symtab.go` and
//! `runtime/runtime2.go` in each release.
//!
//! Go changes these layouts without notice, so the number of a release decides nothing. A layout is
//! used if the file's own contents bear it out, and [`not_understood`] says so if none does.

mod function;
mod locate;
mod release;

pub use function::{Function, SourceFrame};
pub use release::not_understood;

use crate::{Elf, VirtualAddress};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;

/// How many functions' inlining trees must be sound before an address is taken for that of the
/// function data.
const TREES_CHECKED: usize = 32;

/// The function table of one Go binary.
#[derive(Debug)]
pub struct FunctionTable {
    data: Vec<u8>,
    header: Header,
    /// The address that function entries count from.
    text: u64,
    /// The address that function data counts from, if it is known.
    function_data: Option<u64>,
}

/// `pcHeader`, with offsets from the table's start.
#[derive(Debug)]
struct Header {
    since_1_20: bool,
    instruction_unit: u64,
    count: usize,
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
}

impl Header {
    const SIZE: u64 = 72;

    fn parse(data: &[u8]) -> Option<Self> {
        let magic = u32_at(data, 0).filter(|magic| [MAGIC_1_18, MAGIC_1_20].contains(magic))?;
        let [0, 0, unit @ (1 | 4), 8] = *data.get(4..8)? else {
            return None;
        };
        // Every offset fits 32 bits, which keeps sums of them from overflowing.
        let word = |index: usize| {
            u32::try_from(u64_at(data, 8 * index)?)
                .ok()
                .map(|word| word as usize)
        };
        Some(Self {
            since_1_20: magic == MAGIC_1_20,
            instruction_unit: unit.into(),
            count: word(1)?,
            names: word(4)?,
            units: word(5)?,
            files: word(6)?,
            values: word(7)?,
            functions: word(8)?,
        })
    }
}

impl FunctionTable {
    /// Reads the table of `file`; `None` if it is not a 64-bit Go binary of a known version.
    pub fn read(file: &Elf) -> Option<Self> {
        let module = locate::module(file)?;
        let data = file
            .read_up_to(VirtualAddress(module.table), module.size)
            .ok()?;
        let header = Header::parse(&data)
            .filter(|header| header.functions + 8 * header.count < data.len())?;
        // The runtime makes the same check as it starts.
        if module.lowest_pc != module.text + u64::from(u32_at(&data, header.functions)?) {
            return None;
        }
        let mut table = Self {
            data,
            header,
            text: module.text,
            function_data: None,
        };
        table.function_data = module
            .function_data_candidates
            .into_iter()
            .find(|&address| table.has_sound_trees_at(file, address));
        Some(table)
    }

    fn has_sound_trees_at(&self, file: &Elf, function_data: u64) -> bool {
        let inlining = self.functions().filter(Function::has_inlining);
        inlining
            .take(TREES_CHECKED)
            .all(|function| function.has_sound_tree_at(file, function_data))
    }

    /// The table's length in bytes.
    pub fn size(&self) -> u64 {
        self.data.len() as u64
    }

    /// Every readable function, in address order.
    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        (0..self.header.count).filter_map(|index| Function::at(self, index))
    }

    /// The function that holds `address`.
    pub fn find(&self, address: VirtualAddress) -> Option<Function<'_>> {
        let entries = &self.data[self.header.functions..].as_chunks::<8>().0[..self.header.count];
        let offset = u32::try_from(address.0.checked_sub(self.text)?).ok()?;
        let index = entries
            .partition_point(|entry| u32_at(entry, 0) <= Some(offset))
            .checked_sub(1)?;
        Function::at(self, index).filter(|function| function.addresses().contains(&address.0))
    }

    /// The function name at `offset` among the names, unless that is in the middle of one.
    fn whole_name(&self, offset: usize) -> Option<&str> {
        let at = self.header.names + offset;
        let follows_another = offset == 0 || self.data.get(at - 1) == Some(&0);
        self.string(at)
            .filter(|name| follows_another && !name.is_empty() && at < self.header.units)
    }

    fn string(&self, offset: usize) -> Option<&str> {
        let bytes = self.data.get(offset..)?;
        let length = bytes.iter().take(64 << 10).position(|&byte| byte == 0)?;
        str::from_utf8(&bytes[..length]).ok()
    }
}

fn u32_at(data: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*data.get(offset..)?.first_chunk()?))
}

fn u64_at(data: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*data.get(offset..)?.first_chunk()?))
}
