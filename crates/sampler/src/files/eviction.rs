//! Chooses the tables to drop when they take too much memory.

use std::rc::Rc;

use super::file::MappedFile;

/// A table that no sample has entered for this many nanoseconds is no longer in use.
const STALE: u64 = 2_000_000_000;

/// Of two tables, the lesser is evicted first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    /// It is no longer in use, and was last used at this time.
    Stale(u64),
    /// So many samples have entered it of late. The latest sample is no guide among
    /// these: it is the one that has just asked for a table, which it may never need again.
    InUse(u64),
}

/// The files that have tables, with the one to evict first at the front.
pub(super) fn in_order_of_eviction<'a>(
    files: impl Iterator<Item = &'a Rc<MappedFile>>,
    now: u64,
) -> Vec<&'a Rc<MappedFile>> {
    let mut loaded: Vec<_> = files.filter(|file| file.has_table()).collect();
    loaded.sort_by_key(|file| {
        let used_at = file.used_at.get().unwrap_or(0);
        if used_at + STALE < now {
            Worth::Stale(used_at)
        } else {
            Worth::InUse(file.usage.get().at(now))
        }
    });
    loaded
}
