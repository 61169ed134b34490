//! Decodes the lines of a piece of Ruby's code.
//!
//! Each run of instructions has an entry with its line. Another table says where the runs start: its
//! head has, for each of the first positions, how many have started by then, and its blocks have a
//! bit for each later position.

use super::layout::{
    RUBY_LINE_ENTRY_BYTES, RUBY_STARTS_BLOCK_BYTES, RUBY_STARTS_IN_BLOCK, RUBY_STARTS_IN_HEAD,
    RUBY_STARTS_IN_WORD,
};
use crate::memory::field;
use crate::script::Lines;

const HEAD_BYTES: usize = 8 * (RUBY_STARTS_IN_HEAD / RUBY_STARTS_IN_WORD);
const COUNT_BITS: usize = 7;
/// Before its bits, a block has counts that only make a lookup faster.
const BITS_IN_BLOCK: usize = 16;

/// The size of the table of starts for code of so many words.
pub(super) fn starts_bytes(words: usize) -> usize {
    match words.checked_sub(RUBY_STARTS_IN_HEAD) {
        None => 8 * words.div_ceil(RUBY_STARTS_IN_WORD),
        Some(rest) => HEAD_BYTES + rest.div_ceil(RUBY_STARTS_IN_BLOCK) * RUBY_STARTS_BLOCK_BYTES,
    }
}

/// The lines by a frame's position, of the code at `address` that has so many `words`.
pub(super) fn decode(entries: &[u8], starts: &[u8], address: u64, words: u64) -> Lines {
    let position = |index: u64| ((address / 8) as u32).saturating_add(index as u32);
    // Code with one entry has no table of starts.
    let mut starts = positions(starts);
    if starts.is_empty() && entries.len() == RUBY_LINE_ENTRY_BYTES {
        starts.push(0);
    }
    let mut table: Vec<(u32, u32)> = Vec::new();
    for (start, entry) in starts
        .into_iter()
        .zip(entries.as_chunks::<RUBY_LINE_ENTRY_BYTES>().0)
    {
        // A line that `eval` was given may be negative.
        let line = field::<i32>(entry, 0).unwrap_or(0).max(0).cast_unsigned();
        // A frame's position is that of the instruction after the one that it runs.
        let index = if start == 0 { 0 } else { start as u64 + 1 };
        if table.last().is_none_or(|&(_, last)| last != line) {
            table.push((position(index), line));
        }
    }
    // YJIT leaves the word as an earlier frame had it, until this one calls something.
    table.push((position(words).saturating_add(1), 0));
    Lines::Table(table)
}

fn positions(starts: &[u8]) -> Vec<usize> {
    let mut positions = Vec::new();
    for position in 0..RUBY_STARTS_IN_HEAD {
        let word = field::<u64>(starts, 8 * (position / RUBY_STARTS_IN_WORD) as u64);
        let shift = position % RUBY_STARTS_IN_WORD * COUNT_BITS;
        let started = word.unwrap_or(0) >> shift & ((1 << COUNT_BITS) - 1);
        if started as usize > positions.len() {
            positions.push(position);
        }
    }
    let blocks = starts.get(HEAD_BYTES..).unwrap_or_default();
    for (index, block) in blocks
        .as_chunks::<RUBY_STARTS_BLOCK_BYTES>()
        .0
        .iter()
        .enumerate()
    {
        for bit in 0..RUBY_STARTS_IN_BLOCK {
            if block[BITS_IN_BLOCK + bit / 8] >> (bit % 8) & 1 != 0 {
                positions.push(RUBY_STARTS_IN_HEAD + index * RUBY_STARTS_IN_BLOCK + bit);
            }
        }
    }
    positions
}
