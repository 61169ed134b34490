//! The instructions of a block. A *row* gives the next bytes of code the current scope's file and
//! line. A *scope* is a function, or one call that has been inlined into another scope.

use std::ops::RangeInclusive;

/// Below this, a whole row: its change of line, and its length of 1 to 16 units.
pub(super) const SWITCH_NEAR: u8 = 0xc0;
pub(super) const SHORT_LINES: RangeInclusive<i64> = -3..=8;
pub(super) const SHORT_LENGTHS: u64 = 16;
/// From [`SWITCH_NEAR`] up to this, a change to one of the newest scopes.
pub(super) const ROW_NEAR: u8 = 0xe0;
/// From [`ROW_NEAR`] on, a row with one of these changes of line, and then its length.
pub(super) const NEAR_LINES: RangeInclusive<i64> = -8..=15;
/// A change of line and a length.
pub(super) const ROW: u8 = 0xf8;
/// How many scopes are newer than the one to change to.
pub(super) const SWITCH: u8 = 0xf9;
/// Changes to the scope that the current one is inlined into.
pub(super) const LEAVE: u8 = 0xfa;
/// A function, whose scope begins.
pub(super) const FUNCTION: u8 = 0xfb;
/// A change of line to that of a call, and the function that is inlined there.
pub(super) const INLINE: u8 = 0xfc;
/// The current scope's new file.
pub(super) const FILE: u8 = 0xfd;
/// The length of code that has no name.
pub(super) const GAP: u8 = 0xfe;

/// A reader refuses a longer block, so that damage cannot make a lookup slow.
pub(super) const MAX_BLOCK_BYTES: usize = 16 << 10;
/// The index starts with the first address and the unit of lengths.
pub(super) const INDEX_HEADER_BYTES: usize = 12;

/// A line in a source file. Files count from 1, and 0 stands for none, as it does for a line.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) file: u32,
    pub(super) line: u32,
}
