//! The tables that a message's parts refer to each other by: its strings, and its entries by id.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use crate::Error;

/// The model holds a copy of a name for each use, so a small file could otherwise fill any memory.
const TEXT_LIMIT: usize = 1 << 30;

/// The string table of a message that is being written.
pub(super) struct StringWriter {
    table: Vec<Vec<u8>>,
    indices: FxHashMap<String, i64>,
}

impl Default for StringWriter {
    fn default() -> Self {
        let mut strings = Self {
            table: Vec::new(),
            indices: FxHashMap::default(),
        };
        // The format requires the empty string to come first.
        strings.index("");
        strings
    }
}

impl StringWriter {
    /// The index of some text, which is added if it is new.
    pub(super) fn index(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.indices.get(text) {
            return index;
        }
        let index = self.table.len() as i64;
        self.table.push(text.into());
        self.indices.insert(text.to_owned(), index);
        index
    }

    pub(super) fn into_table(self) -> Vec<Vec<u8>> {
        self.table
    }
}

/// The string table of a message that is being read, with checked access.
pub(super) struct Strings<'a> {
    table: &'a [String],
    /// The bytes that count against [`TEXT_LIMIT`] so far.
    copied: Cell<usize>,
}

impl<'a> Strings<'a> {
    pub(super) fn new(table: &'a [String]) -> Self {
        Self {
            table,
            copied: Cell::new(0),
        }
    }

    pub(super) fn get(&self, index: i64) -> Result<&'a str, Error> {
        let text = usize::try_from(index)
            .ok()
            .and_then(|index| self.table.get(index));
        text.map(String::as_str)
            .ok_or_else(|| Error::Damaged(format!("string {index} is used but not defined")))
    }

    /// Counts text against the limit.
    pub(super) fn count(&self, text: &str) -> Result<(), Error> {
        self.copied.set(self.copied.get() + text.len());
        if self.copied.get() > TEXT_LIMIT {
            return Err(Error::TooLarge {
                what: "the text of its frames",
                limit: TEXT_LIMIT,
            });
        }
        Ok(())
    }

    /// Copies text for the model.
    pub(super) fn copy(&self, text: &str) -> Result<String, Error> {
        self.count(text)?;
        Ok(text.to_owned())
    }

    pub(super) fn owned(&self, index: i64) -> Result<String, Error> {
        self.copy(self.get(index)?)
    }

    /// `None` for the empty string.
    pub(super) fn optional(&self, index: i64) -> Result<Option<String>, Error> {
        let text = self.owned(index)?;
        Ok(if text.is_empty() { None } else { Some(text) })
    }
}

/// Mappings, functions or locations by id. Other writers' ids need not be sequential.
pub(super) struct Table<T> {
    /// What an entry is called in an error.
    noun: &'static str,
    entries: FxHashMap<u64, T>,
}

impl<T: Copy> Table<T> {
    pub(super) fn new(noun: &'static str) -> Self {
        Self {
            noun,
            entries: FxHashMap::default(),
        }
    }

    pub(super) fn define(&mut self, id: u64, entry: T) -> Result<(), Error> {
        if id == 0 {
            return Err(Error::Damaged(format!("a {} has no id", self.noun)));
        }
        match self.entries.insert(id, entry) {
            None => Ok(()),
            Some(_) => Err(Error::Damaged(format!(
                "{} {id} is defined twice",
                self.noun
            ))),
        }
    }

    pub(super) fn get(&self, id: u64) -> Result<T, Error> {
        let entry = self.entries.get(&id).copied();
        entry.ok_or_else(|| Error::Damaged(format!("{} {id} is used but not defined", self.noun)))
    }
}
