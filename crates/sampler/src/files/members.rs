//! The ELF files inside one mapped file, each of which is a [`MappedFile`] of its own.

use std::ops::Range;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;
use unspool_elf::{Reach, Source, find_member};

use super::MappedFile;
use unspool_linux::perf::Mapped;

/// A search takes time from draining the rings, and a JIT compiler maps thousands of pieces of a
/// file that has no members. So a file is searched no more once this many of its mappings have been
/// in none.
const MAX_MISSES: usize = 32;

#[derive(Default)]
pub(super) struct Members {
    /// For the offset of each mapping that has been looked into, where its member is.
    found: FxHashMap<u64, Option<Range<u64>>>,
    misses: usize,
    /// By the offset of their first byte.
    files: FxHashMap<u64, Weak<MappedFile>>,
}

impl Members {
    /// Where the member that `mapped` has code of is, in the file that `open` gives.
    pub(super) fn locate(
        &mut self,
        mapped: &Mapped,
        open: impl FnOnce() -> Option<Source>,
    ) -> Option<Range<u64>> {
        if let Some(known) = self.found.get(&mapped.offset) {
            return known.clone();
        }
        if self.misses == MAX_MISSES {
            return None;
        }
        let member = find_member(&open()?, offsets_of(mapped), Reach::Far);
        self.misses += usize::from(member.is_none());
        self.found.insert(mapped.offset, member.clone());
        member
    }

    pub(super) fn get(&self, start: u64) -> Option<Rc<MappedFile>> {
        self.files.get(&start)?.upgrade()
    }

    pub(super) fn insert(&mut self, member: &Rc<MappedFile>) {
        self.files.insert(member.start, Rc::downgrade(member));
    }
}

/// The part of its file that a mapping shows.
pub(super) fn offsets_of(mapped: &Mapped) -> Range<u64> {
    mapped.offset
        ..mapped
            .offset
            .saturating_add(mapped.addresses.end - mapped.addresses.start)
}
