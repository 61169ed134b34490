//! The blobs of the schema, which are lists of numbers in LEB128.

use prost::encoding::{decode_varint, encode_varint};

use crate::{Error, Result};

pub(crate) fn pack(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    numbers
        .into_iter()
        .for_each(|number| encode_varint(number, &mut bytes));
    bytes
}

pub(crate) struct Numbers<'a>(pub(crate) &'a [u8]);

/// The samples of one set of labels and one process, in one interval.
#[derive(Clone, Copy)]
pub(crate) struct Group {
    pub(crate) labels: u64,
    pub(crate) pid: u32,
    pub(crate) count: u64,
}

impl Numbers<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Result<u64> {
        decode_varint(&mut self.0)
            .map_err(|_| Error::Damaged("a list of numbers is cut short".into()))
    }

    /// The next in an interval's `totals`.
    pub(crate) fn group(&mut self) -> Result<Group> {
        Ok(Group {
            labels: self.take()?,
            pid: self.take()? as u32,
            count: self.take()?,
        })
    }

    /// The next group's part of an interval's `counts`.
    pub(crate) fn part(&mut self) -> Result<Self> {
        let length = self.take()? as usize;
        self.0
            .split_off(..length)
            .map(Self)
            .ok_or_else(|| Error::Damaged("an interval's counts are cut short".into()))
    }

    /// Passes on each stack's id and count in such a part.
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
