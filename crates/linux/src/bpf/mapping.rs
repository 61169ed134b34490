//! An executable mapping in the form that the kernel walker reads.

use std::ops::Range;

use super::keys::new_keys;
use super::layout::{
    CHUNK, FRAME_POINTER_KEY, GENERATED_AND_WATCHED, Mapping, TABLE_NOT_LOADED, TABLE_UNREADABLE,
};
use super::table::PlacedTable;

/// How the kernel walker steps a frame whose pc is in a mapping.
#[derive(Clone, Copy)]
pub enum MappingRules<'a> {
    /// By the rules of a table.
    Table {
        /// The table of the mapped file.
        table: &'a PlacedTable,
        /// The offset in that file of the mapping's first byte.
        file_offset: u64,
    },
    /// It hands the walk off, since the table is not in the arena.
    NotLoaded,
    /// It ends the stack, since the file cannot be read.
    Unreadable,
    /// By the frame pointer, as for code that a JIT compiler wrote.
    FramePointer,
    /// The same, but it hands off where that leads to no caller, and it wakes us for each new address, so that we can check the code there.
    WatchedFramePointer,
}

impl Mapping {
    /// Encodes the mapping at `addresses`, which must be whole pages.
    pub fn new(addresses: Range<u64>, rules: MappingRules<'_>) -> Self {
        let chunks = (addresses.end - addresses.start) / CHUNK as u64;
        let bare = Self {
            start: addresses.start,
            chunks: chunks.try_into().unwrap_or(u32::MAX),
            ..Self::default()
        };
        // Without a table, the position of the page index holds a marker.
        let pages = match rules {
            MappingRules::Table { table, file_offset } => return table.attach(bare, file_offset),
            MappingRules::NotLoaded => TABLE_NOT_LOADED,
            MappingRules::Unreadable => TABLE_UNREADABLE,
            MappingRules::FramePointer => 0,
            MappingRules::WatchedFramePointer => GENERATED_AND_WATCHED,
        };
        let mapping = Self {
            pages,
            key: FRAME_POINTER_KEY,
            ..bare
        };
        match rules {
            MappingRules::FramePointer => mapping,
            _ => mapping.with_own_keys(),
        }
    }

    /// The same mapping, whose cached rules serve no other. A process needs that if a runtime may
    /// step its frames.
    pub fn with_own_keys(self) -> Self {
        Self {
            key: new_keys(u64::from(self.chunks) * CHUNK as u64),
            ..self
        }
    }
}
