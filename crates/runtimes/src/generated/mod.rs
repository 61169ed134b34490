//! Code that a JIT compiler has made, and lists in a perf map or a jitdump.
//!
//! A thread follows those files as they grow, and notes when each entry was written. Writers
//! buffer, so a sample with such code is held until its process has ended or the caller
//! asks, and is then named as of its own time.

mod deductions;
mod entries;
mod follower;
mod jitdump;
mod leaf;
mod log;
mod lookup;
mod perf_map;
mod skipped;
mod tail;

pub(crate) use deductions::Deductions;
pub(crate) use entries::Entries;
pub use follower::Follower;
pub(crate) use follower::Following;
pub use jitdump::{is_jitdump, open_jitdump};
pub(crate) use leaf::Interrupted;
pub(crate) use log::Log;
pub use lookup::{CodeLog, CodeReference, Lookup};
pub(crate) use skipped::find_skipped_caller;

use unspool_profile::Line;

use crate::names::Language;

/// A file and a line in it.
pub(crate) type SourceLine<'a> = (&'a str, u32);

type Namer = fn(&str, Option<SourceLine<'_>>) -> Option<(Language, Line)>;

/// How one runtime writes its entries.
pub(crate) struct Dialect {
    /// The frame for an entry's text and a jitdump's line. `None` leaves them as they are.
    pub(crate) name: Namer,
    /// What the user must do to get the names that are missing.
    pub(crate) advice: fn(&Entries) -> Option<&'static str>,
    /// What it adds to the addresses of source lines.
    pub(crate) line_shift: u64,
}
