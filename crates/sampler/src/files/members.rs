//! Where the ELF files inside one mapped file are, as in an archive whose libraries are mapped in
//! place.

use std::ops::Range;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;
use unspool_linux::perf::Mapped;

/// A JIT compiler may map thousands of pieces of a file that has no members. So a file is searched
/// no more once this many of its mappings have been in none.
const MAX_MISSES: usize = 32;

pub(super) struct Members<File> {
    /// For the offset of each mapping that has been searched for, the member that it is in.
    searched: FxHashMap<u64, Option<Weak<File>>>,
    misses: usize,
    /// By the offset of their first byte.
    by_start: FxHashMap<u64, Weak<File>>,
}

/// What is known of one mapping of a file.
pub(super) enum Membership<File> {
    /// It is of the file itself.
    Whole,
    Member(Rc<File>),
    /// Only a search of the file can tell.
    Unknown,
}

impl<File> Default for Members<File> {
    fn default() -> Self {
        Self {
            searched: FxHashMap::default(),
            misses: 0,
            by_start: FxHashMap::default(),
        }
    }
}

impl<File> Members<File> {
    pub(super) fn of(&self, mapped: &Mapped) -> Membership<File> {
        match self.searched.get(&mapped.offset) {
            Some(Some(member)) => member
                .upgrade()
                .map_or(Membership::Unknown, Membership::Member),
            Some(None) => Membership::Whole,
            None if self.misses >= MAX_MISSES => Membership::Whole,
            None => Membership::Unknown,
        }
    }

    pub(super) fn starting_at(&self, start: u64) -> Option<Rc<File>> {
        self.by_start.get(&start)?.upgrade()
    }

    /// Notes that `mapped` is in the member that starts at `start`.
    pub(super) fn note_member(&mut self, mapped: &Mapped, start: u64, member: &Rc<File>) {
        self.by_start.insert(start, Rc::downgrade(member));
        self.searched
            .insert(mapped.offset, Some(Rc::downgrade(member)));
    }

    /// Notes that `mapped` is in no member.
    pub(super) fn note_whole(&mut self, mapped: &Mapped) {
        if self.misses < MAX_MISSES && self.searched.insert(mapped.offset, None).is_none() {
            self.misses += 1;
        }
    }
}

/// The part of its file that a mapping shows.
pub(super) fn offsets_of(mapped: &Mapped) -> Range<u64> {
    let length = mapped.addresses.end - mapped.addresses.start;
    mapped.offset..mapped.offset.saturating_add(length)
}
