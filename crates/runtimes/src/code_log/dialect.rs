//! What is particular to the perf maps and jitdumps of one runtime.

use super::entries::SourceLine;
use crate::names::Name;

/// How one runtime writes its entries.
pub struct Dialect {
    /// The frame for an entry's text and a jitdump's line. `None` leaves them as they are.
    pub(crate) name: fn(&str, Option<SourceLine<'_>>) -> Option<Name>,
    /// What it adds to the addresses of source lines.
    pub(crate) line_shift: u64,
    /// What to tell the user if its code has no names because it has written no file.
    pub(crate) setting: Option<&'static str>,
}

impl Dialect {
    /// That of a runtime whose entries are taken as they are.
    pub(crate) const fn with_setting(setting: &'static str) -> Self {
        Self {
            name: |_, _| None,
            line_shift: 0,
            setting: Some(setting),
        }
    }
}
