//! What is particular to the perf maps and jitdumps of one runtime.

use super::entries::SourceLine;
use crate::names::Name;

/// How one runtime writes its entries.
pub struct Dialect {
    /// The frame for an entry's text and a jitdump's line. `None` leaves them as they are.
    pub(crate) name: fn(&str, Option<SourceLine<'_>>) -> Option<Name>,
    /// What it adds to the addresses of source lines.
    pub(crate) line_shift: u64,
}
