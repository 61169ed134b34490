//! The blobs of the tables, which are lists of numbers in LEB128.

use prost::encoding::{decode_varint, encode_varint};
use rusqlite::Row;

use crate::error::{Error, Result};

pub(crate) fn pack(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for number in numbers {
        put(number, &mut bytes);
    }
    bytes
}

pub(crate) fn put(number: u64, bytes: &mut Vec<u8>) {
    encode_varint(number, bytes);
}

/// Appends `part` after its length, so that a reader can step over it.
pub(crate) fn put_part(part: &[u8], bytes: &mut Vec<u8>) {
    put(part.len() as u64, bytes);
    bytes.extend(part);
}

/// What is left to read of a list.
#[derive(Clone, Copy, Default)]
pub(crate) struct Numbers<'a>(pub(crate) &'a [u8]);

/// A group's entry in the column `totals`.
#[derive(Clone, Copy)]
pub(crate) struct Total {
    /// An id in the table `label_sets`.
    pub(crate) label_set: u64,
    pub(crate) pid: u32,
    /// The sum of the group's values.
    pub(crate) value: u64,
}

impl<'a> Numbers<'a> {
    /// The list in a column. Null is read as an empty list.
    pub(crate) fn in_column(row: &'a Row<'_>, column: usize) -> Result<Self> {
        let blob = row.get_ref(column)?.as_blob_or_null()?;
        Ok(Self(blob.unwrap_or_default()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Result<u64> {
        decode_varint(&mut self.0).map_err(|_| cut_short())
    }

    pub(crate) fn take_total(&mut self) -> Result<Total> {
        Ok(Total {
            label_set: self.take()?,
            pid: self.take()? as u32,
            value: self.take()?,
        })
    }

    /// The inverse of [`put_part`].
    pub(crate) fn take_part(&mut self) -> Result<Self> {
        let length = self.take()? as usize;
        self.0.split_off(..length).map(Self).ok_or_else(cut_short)
    }

    /// Passes on each stack's id and value in a group's part of the column `counts`.
    #[inline]
    pub(crate) fn each_stack(mut self, mut visit: impl FnMut(u64, u64)) -> Result<()> {
        let mut stack = 0u64;
        while !self.is_empty() {
            stack = stack.wrapping_add(self.take()?);
            visit(stack, self.take()?);
        }
        Ok(())
    }
}

fn cut_short() -> Error {
    Error::Damaged("a list of numbers is cut short".into())
}
