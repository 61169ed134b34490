//! The labels of samples, as the table `sample_labels` holds them.
//!
//! A label such as `trace_id` has a new value in almost every sample. In a table that intervals
//! share, each value would be a row and an index entry, to be searched for at every write and swept
//! up later. So these labels are spelled out beside the one interval that has them, and are deleted
//! with it.

use unspool_profile::Labels;

use crate::error::{Error, Result};
use crate::numbers::{Numbers, put, put_part};

/// Builds one row.
#[derive(Default)]
pub(crate) struct Encoder<'a> {
    /// For the column `names`.
    pub(crate) names: Vec<&'a str>,
    /// For the column `labels`.
    pub(crate) bytes: Vec<u8>,
}

impl<'a> Encoder<'a> {
    /// Appends the labels of the interval's next group.
    pub(crate) fn add(&mut self, labels: &'a Labels) {
        let mut part = Vec::new();
        for (name, value) in labels {
            put(self.index_of(name) as u64, &mut part);
            put_part(value.as_bytes(), &mut part);
        }
        put_part(&part, &mut self.bytes);
    }

    fn index_of(&mut self, name: &'a str) -> usize {
        if let Some(index) = self.names.iter().position(|&known| known == name) {
            return index;
        }
        self.names.push(name);
        self.names.len() - 1
    }
}

/// One label of a sample, borrowed from its row.
#[derive(Clone, Copy)]
pub(crate) struct Label<'a> {
    pub(crate) name: &'a str,
    pub(crate) value: &'a str,
}

/// Reads the column `names`.
pub(crate) fn parse_names(json: &str) -> Result<Vec<String>> {
    serde_json::from_str(json).map_err(|_| malformed())
}

/// Reads the next group's labels from the column `labels`.
pub(crate) fn take<'a>(column: &mut Numbers<'a>, names: &'a [String]) -> Result<Vec<Label<'a>>> {
    let mut part = column.take_part()?;
    let mut labels = Vec::new();
    while !part.is_empty() {
        let name = names.get(part.take()? as usize).ok_or_else(malformed)?;
        let value = str::from_utf8(part.take_part()?.0).map_err(|_| malformed())?;
        labels.push(Label { name, value });
    }
    Ok(labels)
}

fn malformed() -> Error {
    Error::Damaged("the labels of an interval's samples are malformed".into())
}
