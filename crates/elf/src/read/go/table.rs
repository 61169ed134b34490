//! Reads the table, and finds functions in it.

use super::bytes::u32_at;
use super::contents::Contents;
use super::function::Function;
use super::header::Header;
use super::locate;
use crate::{Elf, VirtualAddress};

/// How many functions' inlining trees must be sound before an address is taken for that of the
/// function data.
const TREES_CHECKED: usize = 32;

/// The function table of one Go binary.
#[derive(Debug)]
pub struct FunctionTable {
    contents: Contents,
}

impl FunctionTable {
    /// Reads the table of `file`; `None` if it is not a 64-bit Go binary of a known version.
    pub fn read(file: &Elf) -> Option<Self> {
        let module = locate::module(file)?;
        let data = file
            .read_up_to(VirtualAddress(module.table), module.size)
            .ok()?;
        let header = Header::parse(&data)?;
        if header.functions + 8 * header.function_count >= data.len() {
            return None;
        }
        // The runtime makes the same check as it starts.
        let first_entry = module.text + u64::from(u32_at(&data, header.functions)?);
        if first_entry != module.lowest_pc {
            return None;
        }
        let contents = Contents {
            data,
            header,
            text: module.text,
            function_data: None,
        };
        let mut table = Self { contents };
        let mut candidates = module.function_data_candidates.into_iter();
        table.contents.function_data =
            candidates.find(|&address| table.has_sound_trees_at(file, address));
        Some(table)
    }

    fn has_sound_trees_at(&self, file: &Elf, function_data: u64) -> bool {
        self.functions()
            .filter(Function::has_inlining)
            .take(TREES_CHECKED)
            .all(|function| function.has_sound_tree_at(file, function_data))
    }

    /// Whether its inlining trees have been found.
    pub(super) fn has_inlining(&self) -> bool {
        self.contents.function_data.is_some()
    }

    /// The table's length in bytes.
    pub fn size(&self) -> u64 {
        self.contents.data.len() as u64
    }

    /// Every readable function, in address order.
    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        (0..self.contents.header.function_count)
            .filter_map(|index| Function::at(&self.contents, index))
    }

    /// The function that holds `address`.
    pub fn find(&self, address: VirtualAddress) -> Option<Function<'_>> {
        let Contents {
            data, header, text, ..
        } = &self.contents;
        let offset = u32::try_from(address.0.checked_sub(*text)?).ok()?;
        let (entries, _) = data[header.functions..].as_chunks::<8>();
        let begun = entries[..header.function_count]
            .partition_point(|entry| u32_at(entry, 0) <= Some(offset));
        let function = Function::at(&self.contents, begun.checked_sub(1)?)?;
        function
            .addresses()
            .contains(&address.0)
            .then_some(function)
    }
}
