//! The bytes of a thread's stack at the moment of a sample. They stay in our memory, and are never
//! written out.

use std::ops::Range;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;
use unspool_unwind::{Cut, Memory, RuntimeAddress};

/// The parts of a stack that were copied, as memory for the user walker.
#[derive(Default)]
pub struct StackCopy {
    /// In address order.
    pieces: Vec<Piece>,
    /// The size of the pieces that no earlier copy has.
    own_bytes: usize,
    /// The addresses that were to be copied. A byte that is missing there could not be read.
    searched: Range<u64>,
}

struct Piece {
    address: u64,
    bytes: Rc<Vec<u8>>,
}

/// The latest piece at each address, so that copies can share those that are equal. While a table
/// is built, a thread's samples queue up, and they differ only near the leaf. Unshared, rustc's
/// would take 600 KiB each.
#[derive(Default)]
pub struct RecentPieces(FxHashMap<u64, Weak<Vec<u8>>>);

impl RecentPieces {
    const MOST: usize = 1 << 13;

    /// The latest piece at `address`, if it is still in use and has these bytes.
    fn find(&self, address: u64, bytes: &[u8]) -> Option<Rc<Vec<u8>>> {
        let latest = self.0.get(&address)?.upgrade();
        latest.filter(|latest| **latest == bytes)
    }

    fn insert(&mut self, address: u64, bytes: &[u8]) -> Rc<Vec<u8>> {
        if self.0.len() == Self::MOST {
            self.0.clear();
        }
        let piece = Rc::new(bytes.to_vec());
        self.0.insert(address, Rc::downgrade(&piece));
        piece
    }
}

impl StackCopy {
    /// A copy in one piece, which starts at `address`.
    pub fn of(address: u64, bytes: &[u8]) -> Self {
        let piece = Piece {
            address,
            bytes: Rc::new(bytes.to_vec()),
        };
        Self {
            pieces: vec![piece],
            own_bytes: bytes.len(),
            searched: 0..0,
        }
    }

    /// Adds the piece that starts at `address`.
    pub fn add(&mut self, address: u64, bytes: &[u8], recent: &mut RecentPieces) {
        let bytes = match recent.find(address, bytes) {
            Some(shared) => shared,
            None => {
                self.own_bytes += bytes.len();
                recent.insert(address, bytes)
            }
        };
        let index = self.pieces_up_to(address).len();
        self.pieces.insert(index, Piece { address, bytes });
    }

    /// Says which addresses were to be copied. A read that fails among them is then blamed on the
    /// stack, and not on the copy being too short.
    pub fn set_searched(&mut self, addresses: Range<u64>) {
        self.searched = addresses;
    }

    /// The memory that it takes, without the pieces that it shares with earlier copies.
    pub fn bytes(&self) -> usize {
        self.own_bytes + size_of_val(&self.pieces[..])
    }

    /// The pieces that start at `address` or before it.
    fn pieces_up_to(&self, address: u64) -> &[Piece] {
        let count = self
            .pieces
            .partition_point(|piece| piece.address <= address);
        &self.pieces[..count]
    }

    /// The bytes from `address` to the end of its piece.
    fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let piece = self.pieces_up_to(address).last()?;
        piece.bytes.get((address - piece.address) as usize..)
    }

    fn word_at(&self, address: u64) -> Option<u64> {
        let bytes = self.bytes_from(address)?;
        if let Some(word) = bytes.first_chunk() {
            return Some(u64::from_ne_bytes(*word));
        }
        // The word may go on in the next piece.
        let next = self.bytes_from(address.checked_add(bytes.len() as u64)?)?;
        let rest = next.get(..8 - bytes.len())?;
        Some(u64::from_ne_bytes(*[bytes, rest].concat().first_chunk()?))
    }
}

impl Memory for StackCopy {
    fn read(&self, RuntimeAddress(address): RuntimeAddress) -> Result<u64, Cut> {
        match self.word_at(address) {
            Some(word) => Ok(word),
            None if self.searched.contains(&address) => Err(Cut::UnreadableStack),
            None => Err(Cut::StackNotCopied),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_read_across_adjacent_pieces_but_not_across_a_hole() {
        let mut copy = StackCopy::default();
        let mut recent = RecentPieces::default();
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
        assert_eq!(first.own_bytes, 8192);
        assert_eq!(second.own_bytes, 4096);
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
