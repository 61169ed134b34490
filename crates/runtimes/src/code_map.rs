//! Pieces of generated code by the addresses of their instructions.

use std::collections::BTreeMap;
use std::ops::Range;

/// No two of its pieces overlap.
pub(crate) struct CodeMap<T> {
    /// From a piece's start to its end and what is known of it.
    pieces: BTreeMap<u64, (u64, T)>,
}

impl<T> Default for CodeMap<T> {
    fn default() -> Self {
        Self {
            pieces: BTreeMap::new(),
        }
    }
}

impl<T> CodeMap<T> {
    /// The piece that holds `address`.
    pub(crate) fn get(&self, address: u64) -> Option<&T> {
        let (_, (end, piece)) = self.pieces.range(..=address).next_back()?;
        (address < *end).then_some(piece)
    }

    /// Adds a piece, and returns those that it overlaps. The runtime has freed them.
    pub(crate) fn insert(&mut self, place: Range<u64>, piece: T) -> Vec<T> {
        let mut freed = Vec::new();
        while let Some((&start, &(end, _))) = self.pieces.range(..place.end).next_back()
            && end > place.start
        {
            freed.extend(self.pieces.remove(&start).map(|(_, old)| old));
        }
        self.pieces.insert(place.start, (place.end, piece));
        freed
    }
}
