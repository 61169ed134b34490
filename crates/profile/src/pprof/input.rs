//! Untrusted bytes as a pprof message, and checked access to its tables.

use std::cell::Cell;

use prost::Message;
use rustc_hash::FxHashMap;

use super::{footprint, proto};
use crate::Error;

/// The model holds a copy of a name for each use, so a small file could otherwise fill any memory.
const TEXT_LIMIT: usize = 1 << 30;

/// The message, and its string table apart.
pub(super) fn decode(bytes: &[u8]) -> Result<(proto::Profile, Vec<String>), Error> {
    if bytes.is_empty() {
        return Err(Error::NotPprof("it is empty".into()));
    }
    footprint::check(bytes)?;
    let mut message =
        proto::Profile::decode(bytes).map_err(|error| Error::NotPprof(error.to_string()))?;
    if !message.string_table.first().is_some_and(Vec::is_empty) {
        return Err(Error::NotPprof(
            "it has no string table that starts with the empty string".into(),
        ));
    }
    let text = |bytes| {
        String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
    };
    let strings = std::mem::take(&mut message.string_table)
        .into_iter()
        .map(text)
        .collect();
    Ok((message, strings))
}

/// The string table.
pub(super) struct Strings<'a> {
    table: &'a [String],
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
        self.count(text).map(|()| text.to_owned())
    }

    pub(super) fn owned(&self, index: i64) -> Result<String, Error> {
        self.copy(self.get(index)?)
    }

    /// `None` for the empty string.
    pub(super) fn optional(&self, index: i64) -> Result<Option<String>, Error> {
        Ok(Some(self.owned(index)?).filter(|text| !text.is_empty()))
    }
}

/// Mappings, functions or locations by id. Other writers' ids need not be sequential.
pub(super) struct Table<T> {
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
