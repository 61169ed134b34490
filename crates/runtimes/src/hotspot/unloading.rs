//! How many classes a JVM had unloaded at some time.
//!
//! Only unloading frees a method. So the method at an address is the same for as long as that count
//! is, however soon the JVM would reuse its memory.

use std::cell::RefCell;
use std::collections::VecDeque;

use unspool_linux::perf;

use super::structs::Layout;
use crate::memory::field;

const COUNTER: &[u8] = b"java.cls.unloadedClasses\0";
const MAX_COUNTERS_BYTES: u64 = 256 << 10;
const MAX_PERIODS: usize = 1024;

/// The counts from `first` to `last`.
#[derive(Clone, Copy)]
pub(super) struct Counts {
    pub(super) first: u32,
    pub(super) last: u32,
}

impl Counts {
    pub(super) fn only(count: u32) -> Self {
        Self {
            first: count,
            last: count,
        }
    }

    pub(super) fn covers(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }
}

/// When a sample was taken, and what the count may have been.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) time: u64,
    pub(super) unloaded: Counts,
}

/// The times of the first and the last reading that gave `count`.
struct Period {
    from: u64,
    to: u64,
    count: u32,
}

pub(super) struct Unloading {
    layout: Layout,
    /// The address of the count. Without one it stays zero.
    pub(super) counter: Option<u64>,
    /// It counts the classes themselves.
    pub(super) is_exact: bool,
    /// Oldest first.
    periods: RefCell<VecDeque<Period>>,
}

impl Unloading {
    pub(super) fn find(layout: &Layout) -> Self {
        // Under `-XX:-UsePerfData` the collections stand in, since only they unload a class.
        let collections = || {
            let heap = layout.pointer(0, "Universe._collectedHeap")?;
            layout.address(heap, "CollectedHeap._total_collections")
        };
        let classes = find_counter(layout);
        Self {
            layout: layout.clone(),
            counter: classes.or_else(collections),
            is_exact: classes.is_some(),
            periods: RefCell::default(),
        }
    }

    /// The count at present, or the last one of a JVM that has exited.
    pub(super) fn now(&self) -> u32 {
        let mut periods = self.periods.borrow_mut();
        let before = perf::now();
        let count = self.counter.and_then(|at| self.layout.memory.get(at));
        let count = count.or(periods.back().map(|last| last.count)).unwrap_or(0);
        match periods.back_mut() {
            Some(last) if last.count == count => last.to = before,
            _ => periods.push_back(Period {
                from: perf::now(),
                to: before,
                count,
            }),
        }
        if periods.len() > MAX_PERIODS {
            periods.pop_front();
        }
        count
    }

    /// For a sample that has no count from the kernel walker: those of our readings around it.
    pub(super) fn at(&self, time: u64) -> Moment {
        let is_past = |last: &Period| time <= last.to;
        if !self.periods.borrow().back().is_some_and(is_past) {
            self.now();
        }
        let periods = self.periods.borrow();
        let before = periods.partition_point(|period| period.from <= time);
        let after = periods.partition_point(|period| period.to < time);
        let unloaded = Counts {
            first: periods[before.saturating_sub(1)].count,
            last: periods[after.min(periods.len() - 1)].count,
        };
        Moment { time, unloaded }
    }
}

/// Searches the counters that `jstat` shows (`runtime/perfMemory.hpp`).
fn find_counter(layout: &Layout) -> Option<u64> {
    let start = layout.pointer(0, "PerfMemory._start")?;
    let used = layout.pointer(0, "PerfMemory._top")?.checked_sub(start)?;
    let bytes = layout
        .memory
        .up_to(start, used.min(MAX_COUNTERS_BYTES) as usize)?;
    let mut offset: u32 = layout.field(&bytes, "PerfDataPrologue.entry_offset")?;
    loop {
        let entry = bytes.get(offset as usize..)?;
        let name_at: u32 = layout.field(entry, "PerfDataEntry.name_offset")?;
        if entry.get(name_at as usize..)?.starts_with(COUNTER) {
            let data_at: u32 = layout.field(entry, "PerfDataEntry.data_offset")?;
            field::<u32>(entry, data_at.into())?;
            return Some(start + u64::from(offset) + u64::from(data_at));
        }
        let length: u32 = layout.field(entry, "PerfDataEntry.entry_length")?;
        offset = offset.checked_add(length).filter(|_| length > 0)?;
    }
}
