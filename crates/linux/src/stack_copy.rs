//! The bytes of a thread's stack at the moment of a sample. They stay in our memory, and are never
//! written out.

use std::ops::Range;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;
use unspool_unwind::{Cut, Memory, RuntimeAddress};

#[derive(Default)]
pub struct StackCopy {
    /// In address order.
    pieces: Vec<(u64, Rc<Vec<u8>>)>,
    /// The size of the pieces that no earlier copy has.
    own_bytes: usize,
    /// Where a missing byte could not be read, as opposed to not being asked for.
    searched: Range<u64>,
}

/// The latest piece at each address. While a table is built, a thread's samples queue up, and they
/// differ only near the leaf; rustc's would take 600 KiB each.
#[derive(Default)]
pub struct RecentPieces(FxHashMap<u64, Weak<Vec<u8>>>);

impl RecentPieces {
    const MOST: usize = 1 << 13;
}

impl StackCopy {
    pub fn of(address: u64, bytes: &[u8]) -> Self {
        Self {
            pieces: vec![(address, bytes.to_vec().into())],
            own_bytes: bytes.len(),
            searched: 0..0,
        }
    }

    pub fn add(&mut self, address: u64, bytes: &[u8], recent: &mut RecentPieces) {
        let same = recent
            .0
            .get(&address)
            .and_then(Weak::upgrade)
            .filter(|piece| **piece == bytes);
        let piece = same.unwrap_or_else(|| {
            if recent.0.len() == RecentPieces::MOST {
                recent.0.clear();
            }
            let piece = Rc::new(bytes.to_vec());
            recent.0.insert(address, Rc::downgrade(&piece));
            self.own_bytes += bytes.len();
            piece
        });
        self.pieces.insert(
            self.pieces.partition_point(|piece| piece.0 <= address),
            (address, piece),
        );
    }

    pub fn set_searched(&mut self, addresses: Range<u64>) {
        self.searched = addresses;
    }

    pub fn bytes(&self) -> usize {
        self.own_bytes + size_of_val(&self.pieces[..])
    }

    fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let (start, piece) =
            self.pieces[..self.pieces.partition_point(|piece| piece.0 <= address)].last()?;
        piece.get((address - start) as usize..)
    }
}

impl Memory for StackCopy {
    fn read(&self, RuntimeAddress(address): RuntimeAddress) -> Result<u64, Cut> {
        let word = self.bytes_from(address).and_then(|bytes| {
            let across_pieces = || {
                [bytes, self.bytes_from(address + bytes.len() as u64)?]
                    .concat()
                    .first_chunk()
                    .copied()
            };
            bytes.first_chunk().copied().or_else(across_pieces)
        });
        let missing = if self.searched.contains(&address) {
            Cut::UnreadableStack
        } else {
            Cut::StackNotCopied
        };
        word.map(u64::from_ne_bytes).ok_or(missing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_read_across_adjacent_pieces_but_not_across_a_hole() {
        let (mut copy, mut recent) = (StackCopy::default(), RecentPieces::default());
        for (address, byte) in [(0x30, 3), (0x10, 1), (0x18, 2)] {
            copy.add(address, &[byte; 8], &mut recent);
        }
        copy.set_searched(0x10..0x38);
        assert_eq!(
            copy.read(RuntimeAddress(0x14)),
            Ok(u64::from_ne_bytes([1, 1, 1, 1, 2, 2, 2, 2]))
        );
        assert_eq!(copy.read(RuntimeAddress(0x1c)), Err(Cut::UnreadableStack));
        assert_eq!(copy.read(RuntimeAddress(0x38)), Err(Cut::StackNotCopied));
    }

    #[test]
    fn waiting_copies_share_only_the_pieces_that_are_equal() {
        let mut recent = RecentPieces::default();
        let [first, second] = [1, 2].map(|leaf| {
            let mut copy = StackCopy::default();
            copy.add(0x1000, &[leaf; 4096], &mut recent);
            copy.add(0x2000, &[9; 4096], &mut recent);
            copy
        });
        assert_eq!((first.own_bytes, second.own_bytes), (8192, 4096));
        assert_eq!(
            first.read(RuntimeAddress(0x1000)),
            Ok(u64::from_ne_bytes([1; 8]))
        );
        assert_eq!(
            second.read(RuntimeAddress(0x1000)),
            Ok(u64::from_ne_bytes([2; 8]))
        );
    }
}
