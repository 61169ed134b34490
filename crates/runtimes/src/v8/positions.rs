//! The tables that lead from an offset in code to a position in a script
//! (`codegen/source-position-table.cc`, `baseline/bytecode-offset-iterator.cc`).

use gimli::{EndianSlice, LittleEndian, leb128};

use super::build::Release;

/// No chain of inlined calls is longer.
pub(super) const MAX_INLINING: usize = 64;

/// A place in a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    /// In characters.
    pub(super) offset: Option<u32>,
    /// Which of the calls that were inlined into the code it is in.
    pub(super) inlining: Option<u16>,
}

impl Position {
    /// Both numbers are stored as one more, so that 0 means none. The lowest bit is for builtins.
    pub(super) fn of(bits: u64) -> Self {
        Self {
            offset: ((bits >> 1) as u32 & ((1 << 30) - 1)).checked_sub(1),
            inlining: ((bits >> 31) as u16).checked_sub(1),
        }
    }
}

fn take_number(bytes: &mut EndianSlice<'_, LittleEndian>) -> Option<u64> {
    leb128::read::unsigned(bytes).ok()
}

/// The lowest bit is the sign.
fn signed(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}

/// The position of the last entry of `table` at or before `offset`.
pub(super) fn position_at(release: &Release, table: &[u8], offset: u32) -> Option<Position> {
    let mut rest = EndianSlice::new(table, LittleEndian);
    // The first entry of bytecode may be for the function's entry, at -1.
    let mut code_offset = -1i64;
    let mut bits = 0u64;
    let mut found = None;
    while let Some(number) = take_number(&mut rest) {
        // It has flags too: from V8 14 in its lowest bits, and before in its sign.
        let distance = match signed(number) {
            _ if release.major >= 14 => (number >> 2).cast_signed(),
            negative @ ..0 => !negative,
            distance => distance,
        };
        code_offset = code_offset.checked_add(distance)?;
        if code_offset > offset.into() {
            break;
        }
        bits = bits.wrapping_add_signed(signed(take_number(&mut rest)?));
        found = Some(Position::of(bits));
    }
    found
}

/// The offset in `bytecode` that baseline code has at `offset`. Its `table` has the size of the
/// prologue, and then that of each bytecode's instructions.
pub(super) fn bytecode_at(
    release: &Release,
    table: &[u8],
    bytecode: &[u8],
    offset: u32,
) -> Option<u32> {
    let count = release.bytecode_sizes.len() / 3;
    let mut rest = EndianSlice::new(table, LittleEndian);
    let mut end = take_number(&mut rest)?;
    if u64::from(offset) < end {
        return None;
    }
    let mut current = 0;
    loop {
        end = end.checked_add(take_number(&mut rest)?)?;
        if u64::from(offset) < end {
            return Some(current as u32);
        }
        // The bytecodes 0 and 1 are prefixes, which widen the operands of the next.
        let (width, prefix) = match *bytecode.get(current)? {
            prefix @ (0 | 1) => (usize::from(prefix) + 1, 1),
            _ => (0, 0),
        };
        let code = usize::from(*bytecode.get(current + prefix)?);
        current += prefix + usize::from(*release.bytecode_sizes.get(width * count + code)?);
    }
}
