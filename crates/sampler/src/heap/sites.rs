//! What each thread has allocated from each stack, what it holds, and how that has changed.

use rustc_hash::FxHashMap;
use unspool_profile::{StackId, ThreadId};

/// With this many changes, neighbours in time are merged.
const MAX_CHANGES: usize = 1 << 18;
/// In nanoseconds. A site's changes within one such stretch are merged.
const FIRST_GRAIN: u64 = 1_000_000;

/// An estimate of some allocations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// Their sizes.
    pub bytes: u64,
    /// Their number, in [`Amount::PARTS_OF_OBJECT`].
    pub object_parts: u64,
}

impl Amount {
    /// A sample stands for a fractional number of objects.
    pub const PARTS_OF_OBJECT: u64 = 1 << 10;

    /// What a sample of `size` bytes stands for. The bounds keep a sum of whatever a faulty probe says
    /// from overflowing.
    pub(super) fn of(size: u64, weight: u64) -> Self {
        let bytes = weight.min(1 << 42);
        let parts = (bytes * Self::PARTS_OF_OBJECT).checked_div(size);
        Self {
            bytes,
            object_parts: parts.unwrap_or(Self::PARTS_OF_OBJECT).min(1 << 42),
        }
    }

    /// The nearest whole number, but never 0 for some.
    pub fn objects(self) -> u64 {
        let rounded = (self.object_parts + Self::PARTS_OF_OBJECT / 2) / Self::PARTS_OF_OBJECT;
        rounded.max((self != Self::default()).into())
    }

    /// The two together.
    pub fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes).min(1 << 62),
            object_parts: self
                .object_parts
                .saturating_add(other.object_parts)
                .min(1 << 62),
        }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            object_parts: self.object_parts.saturating_sub(other.object_parts),
        }
    }
}

/// The allocations of one thread from one stack.
#[derive(Clone, Copy, Debug)]
pub struct HeapSite {
    /// As in a [`crate::Sample`].
    pub thread: ThreadId,
    /// Likewise.
    pub stack: StackId,
    /// All of them, in this part of the recording.
    pub allocated: Amount,
    /// Those that are live at its end.
    pub live: Amount,
    /// Those that were live when their process ended, in this part.
    pub left_at_exit: Amount,
    /// The bytes that were live at [`HeapTotals::peak_time`].
    pub at_peak: u64,
}

/// What a site has allocated and let go of around one time.
#[derive(Clone, Copy, Debug)]
pub struct HeapChange {
    /// By the clock of [`crate::Sample::time`].
    pub time: u64,
    /// An index into [`HeapTotals::sites`].
    pub site: u32,
    /// In bytes.
    pub allocated: u64,
    /// In bytes. The end of a process lets go of all that it has.
    pub released: u64,
}

/// The heap in one part of a recording.
#[derive(Default)]
pub struct HeapTotals {
    /// Some may have nothing at all.
    pub sites: Vec<HeapSite>,
    /// Those of each site are in the order in which they happened.
    pub changes: Vec<HeapChange>,
    /// When the most was live in all processes together.
    pub peak_time: u64,
    /// The mean number of bytes between samples.
    pub interval: u64,
    /// What the profile is known to lack.
    pub caveats: Vec<String>,
}

/// An index into [`Sites::entries`], which stays the same for as long as the site has a block.
#[derive(Clone, Copy)]
pub(super) struct SiteId(u32);

struct Entry {
    site: HeapSite,
    blocks: u32,
    /// The peak that `site.at_peak` is of. At any later one, the site has had what it has now.
    peak_number: u64,
    /// The index of its last change, or `usize::MAX`.
    last_change: usize,
}

pub(super) struct Sites {
    entries: Vec<Entry>,
    ids: FxHashMap<(ThreadId, StackId), SiteId>,
    unused: Vec<SiteId>,
    live_bytes: u64,
    peak_bytes: u64,
    peak_time: u64,
    peak_number: u64,
    changes: Vec<HeapChange>,
    change_limit: usize,
    grain: u64,
}

impl Default for Sites {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            ids: FxHashMap::default(),
            unused: Vec::new(),
            live_bytes: 0,
            peak_bytes: 0,
            peak_time: 0,
            peak_number: 0,
            changes: Vec::new(),
            change_limit: MAX_CHANGES,
            grain: FIRST_GRAIN,
        }
    }
}

impl Sites {
    pub(super) fn id_of(&mut self, thread: ThreadId, stack: StackId) -> SiteId {
        *self.ids.entry((thread, stack)).or_insert_with(|| {
            let none = Amount::default();
            let entry = Entry {
                site: HeapSite {
                    thread,
                    stack,
                    allocated: none,
                    live: none,
                    left_at_exit: none,
                    at_peak: 0,
                },
                blocks: 0,
                peak_number: self.peak_number,
                last_change: usize::MAX,
            };
            if let Some(id) = self.unused.pop() {
                self.entries[id.0 as usize] = entry;
                return id;
            }
            self.entries.push(entry);
            SiteId(self.entries.len() as u32 - 1)
        })
    }

    /// Counts an allocation whose end will not be known. It is never live.
    pub(super) fn allocate_unfollowed(&mut self, id: SiteId, amount: Amount, time: u64) {
        let site = &mut self.entry(id).site;
        site.allocated = site.allocated.plus(amount);
        self.note_change(id, time, amount.bytes, amount.bytes);
    }

    pub(super) fn allocate(&mut self, id: SiteId, amount: Amount, time: u64) {
        let entry = self.entry(id);
        entry.site.allocated = entry.site.allocated.plus(amount);
        entry.site.live = entry.site.live.plus(amount);
        entry.blocks += 1;
        self.note_change(id, time, amount.bytes, 0);
        self.live_bytes += amount.bytes;
        if self.live_bytes > self.peak_bytes {
            self.peak_bytes = self.live_bytes;
            self.peak_time = time;
            self.peak_number += 1;
        }
    }

    /// Takes off a block, which leaves `pieces` blocks behind with all but `amount` of it.
    pub(super) fn release(&mut self, id: SiteId, amount: Amount, pieces: u32, time: u64) {
        let entry = self.entry(id);
        entry.site.live = entry.site.live.minus(amount);
        entry.blocks = entry.blocks + pieces - 1;
        self.live_bytes -= amount.bytes;
        self.note_change(id, time, 0, amount.bytes);
    }

    pub(super) fn leave_at_exit(&mut self, id: SiteId, amount: Amount, time: u64) {
        self.release(id, amount, 0, time);
        let site = &mut self.entry(id).site;
        site.left_at_exit = site.left_at_exit.plus(amount);
    }

    /// The entry, which may then be changed. Copying every site at each new peak would take quadratic
    /// time, so each catches up here.
    fn entry(&mut self, id: SiteId) -> &mut Entry {
        let entry = &mut self.entries[id.0 as usize];
        if entry.peak_number != self.peak_number {
            entry.peak_number = self.peak_number;
            entry.site.at_peak = entry.site.live.bytes;
        }
        entry
    }

    fn note_change(&mut self, id: SiteId, time: u64, allocated: u64, released: u64) {
        let change = HeapChange {
            time,
            site: id.0,
            allocated,
            released,
        };
        let last_change = &mut self.entries[id.0 as usize].last_change;
        if self
            .changes
            .get_mut(*last_change)
            .is_some_and(|last| merge(last, &change, self.grain))
        {
            return;
        }
        *last_change = self.changes.len();
        self.changes.push(change);
        if self.changes.len() >= self.change_limit {
            self.grain = self.grain.saturating_mul(4);
            self.changes.sort_by_key(|change| change.site);
            self.changes
                .dedup_by(|next, kept| merge(kept, next, self.grain));
            for entry in &mut self.entries {
                entry.last_change = usize::MAX;
            }
            // Each site keeps at least one. Where that is most of them, only more room helps, and
            // coarser times would not.
            if self.changes.len() > self.change_limit / 2 {
                self.change_limit = 2 * self.changes.len();
                self.grain = (self.grain / 2).max(FIRST_GRAIN);
            }
        }
    }

    /// Ends a part of the recording. Only the sites that hold memory go on into the next.
    pub(super) fn take(&mut self) -> HeapTotals {
        let mut totals = HeapTotals {
            changes: std::mem::take(&mut self.changes),
            peak_time: self.peak_time,
            ..HeapTotals::default()
        };
        self.unused.clear();
        for id in (0..self.entries.len() as u32).map(SiteId) {
            let entry = self.entry(id);
            totals.sites.push(entry.site);
            entry.last_change = usize::MAX;
            entry.site.allocated = Amount::default();
            entry.site.left_at_exit = Amount::default();
            if entry.blocks == 0 {
                entry.site.at_peak = 0;
                self.unused.push(id);
            }
        }
        self.peak_bytes = self.live_bytes;
        self.peak_number += 1;
        self.change_limit = MAX_CHANGES;
        self.grain = FIRST_GRAIN;
        totals
    }

    /// Gives the sites that [`Sites::take`] has left the ids of the next part.
    pub(super) fn renumber(&mut self, renumber: &mut impl FnMut(&mut ThreadId, &mut StackId)) {
        self.ids.clear();
        for (index, entry) in (0..).zip(&mut self.entries) {
            if entry.blocks > 0 {
                renumber(&mut entry.site.thread, &mut entry.site.stack);
                self.ids
                    .insert((entry.site.thread, entry.site.stack), SiteId(index));
            }
        }
    }
}

/// Adds `next` to `kept` if they are of one site and one stretch of time.
fn merge(kept: &mut HeapChange, next: &HeapChange, grain: u64) -> bool {
    if kept.site != next.site || kept.time / grain != next.time / grain {
        return false;
    }
    kept.allocated = kept.allocated.saturating_add(next.allocated);
    kept.released = kept.released.saturating_add(next.released);
    true
}
