//! What is particular to the perf maps and jitdumps of one runtime.

use std::ops::RangeInclusive;

use super::entries::{Entries, SourceLine};
use crate::names::Name;

/// How one runtime writes its entries.
pub struct Dialect {
    /// The frame for an entry's text and a jitdump's line. `None` leaves them as they are.
    pub(crate) name: fn(&str, Option<SourceLine<'_>>) -> Option<Name>,
    /// What the user must do to get the names that are missing.
    pub(crate) advice: fn(&Entries) -> Option<&'static str>,
    /// What it adds to the addresses of source lines.
    pub(crate) line_shift: u64,
    /// How far bytecode may lie from the start of the object that holds it.
    pub(crate) bytecode_header: RangeInclusive<u64>,
}
