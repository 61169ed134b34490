//! What lies at each address, where a later entry hides those that it overlaps.

use std::collections::BTreeMap;
use std::ops::Range;

/// The end and the value of each range, by its start.
#[derive(Clone)]
pub(super) struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Ranges<T> {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn insert(&mut self, addresses: Range<u64>, value: T) {
        if !addresses.is_empty() {
            self.remove(&addresses);
            self.0.insert(addresses.start, (addresses.end, value));
        }
    }

    pub(super) fn remove(&mut self, addresses: &Range<u64>) {
        while let Some(start) = self.last_overlap(addresses)
            && let Some((end, value)) = self.0.remove(&start)
        {
            if end > addresses.end {
                self.0.insert(addresses.end, (end, value.clone()));
            }
            if start < addresses.start {
                self.0.insert(start, (addresses.start, value));
            }
        }
    }

    /// The start of the last range that has some of `addresses`.
    pub(super) fn last_overlap(&self, addresses: &Range<u64>) -> Option<u64> {
        let (&start, &(end, _)) = self.0.range(..addresses.end).next_back()?;
        (end > addresses.start && !addresses.is_empty()).then_some(start)
    }

    pub(super) fn get(&self, address: u64) -> Option<&T> {
        let (_, (end, value)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some(value)
    }
}
