//! Decodes the code of a running process, and reads each part of it only once.

use rustc_hash::FxHashMap;
use unspool_unwind::HOST;

use crate::architectures::instruction_set;
use crate::instructions::{Decoded, LONGEST_CALL};

/// Code is read in blocks of this size, each with room for an instruction that runs over its end.
const BLOCK: u64 = 1024;
const LONGEST_INSTRUCTION: usize = 15;

pub(crate) struct CodeReader<R> {
    /// Gives up to so many bytes from an address.
    read: R,
    blocks: FxHashMap<u64, Option<Vec<u8>>>,
}

impl<R: FnMut(u64, usize) -> Option<Vec<u8>>> CodeReader<R> {
    pub(crate) fn new(read: R) -> Self {
        Self {
            read,
            blocks: FxHashMap::default(),
        }
    }

    /// At least an instruction's bytes from `address` on, if so many are mapped.
    fn bytes(&mut self, address: u64) -> Option<&[u8]> {
        let start = address / BLOCK * BLOCK;
        let read = || (self.read)(start, BLOCK as usize + LONGEST_INSTRUCTION);
        let block = self.blocks.entry(start).or_insert_with(read);
        block.as_ref()?.get((address - start) as usize..)
    }

    pub(crate) fn decode(&mut self, address: u64) -> Option<Decoded> {
        instruction_set(HOST).decode(self.bytes(address)?, address)
    }

    /// Whether a call ends at `pc`.
    pub(crate) fn follows_call(&mut self, pc: u64) -> bool {
        // Code can begin its mapping, so there may be less to read than the longest call.
        for length in (1..=LONGEST_CALL).rev() {
            if let Some(start) = pc.checked_sub(length as u64)
                && let Some(before) = self.bytes(start).and_then(|code| code.get(..length))
            {
                return instruction_set(HOST).ends_with_call(before);
            }
        }
        false
    }
}
