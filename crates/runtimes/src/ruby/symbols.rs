//! The names of IDs, which is all that a method written in C has of its name.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::objects::Objects;
use crate::memory::field;

/// An operator's ID is its serial number. Any other has that above four bits of its kind.
const LAST_OPERATOR: u64 = 0xff;
const KIND_BITS: u32 = 4;
/// The table is an array of arrays, each with a string and a symbol for so many serial numbers.
const SERIALS_IN_ARRAY: u64 = 512;
/// `ruby_global_symbols` starts with the last serial number, and has the table here.
const TABLE_IN_GLOBAL: u64 = 16;
const PLAUSIBLE_SERIALS: Range<u64> = 1000..1 << 26;
const MAX_DATA_BYTES: u64 = 4 << 20;
/// A process that has not shown the table after so many searches will not.
const MAX_SEARCHES: u32 = 8;
const MAX_REMEMBERED: usize = 1 << 16;

pub(super) struct Symbols {
    /// The file's data, and where that points to the table. Both are link-time addresses.
    data: Vec<Range<u64>>,
    table: Arc<OnceLock<u64>>,
    bias: u64,
    searches: u32,
    names: FxHashMap<u64, String>,
}

impl Symbols {
    pub(super) fn new(data: &[Range<u64>], table: Arc<OnceLock<u64>>, bias: u64) -> Self {
        Self {
            data: data.to_vec(),
            table,
            bias,
            searches: 0,
            names: FxHashMap::default(),
        }
    }

    /// Ruby never frees the ID of a method or of an instance variable.
    pub(super) fn name(&mut self, objects: &Objects<'_>, id: u64) -> Option<&str> {
        if !self.names.contains_key(&id) {
            let table = objects.word(self.find_table(objects)?, self.bias)?;
            if self.names.len() >= MAX_REMEMBERED {
                self.names.clear();
            }
            self.names.insert(id, look_up(objects, table, id)?);
        }
        self.names.get(&id).map(String::as_str)
    }

    /// The variable is not exported. It is the one whose table gives the right name for `+`.
    fn find_table(&mut self, objects: &Objects<'_>) -> Option<u64> {
        if self.table.get().is_some() || self.searches >= MAX_SEARCHES {
            return self.table.get().copied();
        }
        self.searches += 1;
        for data in &self.data {
            let start = data.start & !7;
            let length = (data.end - start).min(MAX_DATA_BYTES);
            let bytes = objects
                .memory
                .up_to(start.wrapping_add(self.bias), length as usize)?;
            for offset in (0..length).step_by(8) {
                if field(&bytes, offset).is_some_and(|serial| PLAUSIBLE_SERIALS.contains(&serial))
                    && let Some(table) = field(&bytes, offset + TABLE_IN_GLOBAL)
                    && look_up(objects, table, b'+'.into()).as_deref() == Some("+")
                {
                    return Some(*self.table.get_or_init(|| start + offset + TABLE_IN_GLOBAL));
                }
            }
        }
        None
    }
}

fn look_up(objects: &Objects<'_>, table: u64, id: u64) -> Option<String> {
    let serial = if id > LAST_OPERATOR {
        id >> KIND_BITS
    } else {
        id
    };
    let array = objects.element(table, serial / SERIALS_IN_ARRAY)?;
    objects.string(objects.element(array, serial % SERIALS_IN_ARRAY * 2)?)
}
