//! Go's function table, `.gopclntab`, from Go 1.18 on. It survives stripping, and gives frame sizes, names, lines and
//! inlining. The layouts are those of `runtime/symtab.go` and `runtime/runtime2.go` in each release.

mod function;
mod locate;

pub use function::{Function, SourceFrame};

use crate::{Elf, VirtualAddress};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;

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
        let [0, 0, unit @ (1 | 4), 8] = *data.get(4..8)? else { return None };
        // Every offset fits 32 bits, which keeps sums of them from overflowing.
        let word = |index: usize| u32::try_from(u64_at(data, 8 * index)?).ok().map(|word| word as usize);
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
        let data = file.read_up_to(VirtualAddress(module.table), module.size).ok()?;
        let header = Header::parse(&data).filter(|header| header.functions + 8 * header.count < data.len())?;
        Some(Self { data, header, text: module.text, function_data: module.function_data })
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
        let index = entries.partition_point(|entry| u32_at(entry, 0) <= Some(offset)).checked_sub(1)?;
        Function::at(self, index).filter(|function| function.addresses().contains(&address.0))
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
