//! A table of distinct values, in which other tables refer to a value by its number.

use std::hash::Hash;
use std::ops::Index;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::{Serialize, Serializer};

/// Numbers distinct values from 0, in the order that they are first seen. It is serialized as an
/// array in that order.
#[derive(Clone, Debug)]
pub(crate) struct Numbering<T>(IndexSet<T, FxBuildHasher>);

impl<T: Eq + Hash> Numbering<T> {
    /// The number of a value, which is added if it is new.
    pub(crate) fn number(&mut self, value: T) -> u32 {
        let (index, _is_new) = self.0.insert_full(value);
        index as u32
    }

    /// The number of a value, if it has one.
    pub(crate) fn find(&self, value: &T) -> Option<u32> {
        self.0.get_index_of(value).map(|index| index as u32)
    }
}

impl<T> Numbering<T> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The values, in the order of their numbers.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        self.0.iter()
    }

    pub(crate) fn into_vec(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T> Index<u32> for Numbering<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        &self.0[number as usize]
    }
}

/// Unlike sets, two tables are equal only if their values have the same numbers.
impl<T: PartialEq> PartialEq for Numbering<T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<T: Serialize> Serialize for Numbering<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
