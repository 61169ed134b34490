//! The tables that have been built for modules. The list only grows, so it is read with no lock.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use unspool_unwind_build::Table;

struct Entry {
    identity: u64,
    table: Table,
    next: *const Entry,
}

static NEWEST: AtomicPtr<Entry> = AtomicPtr::new(ptr::null_mut());

/// The table of the module with that [identity](super::Module::identity).
pub(super) fn find(identity: u64) -> Option<&'static Table> {
    let mut next = NEWEST.load(Acquire).cast_const();
    // SAFETY: an entry in the list is never changed or freed.
    while let Some(entry) = unsafe { next.as_ref() } {
        if entry.identity == identity {
            return Some(&entry.table);
        }
        next = entry.next;
    }
    None
}

pub(crate) fn has_table(identity: u64) -> bool {
    find(identity).is_some()
}

pub(crate) fn keep_table(identity: u64, table: Table) {
    let entry = Box::into_raw(Box::new(Entry {
        identity,
        table,
        next: ptr::null(),
    }));
    let _ = NEWEST.fetch_update(AcqRel, Acquire, |newest| {
        // SAFETY: no other thread can reach it until the exchange has succeeded.
        unsafe { (*entry).next = newest };
        Some(entry)
    });
}
