//! The executable mappings of a process at one moment.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use unspool_elf::FileOffset;
use unspool_unwind::RuntimeAddress;

use crate::files::MappedFile;

/// perf reports no unmapping, so a mapping stays until another covers it. No frame can be in one
/// that is gone.
#[derive(Clone, Default)]
pub(crate) struct AddressSpace {
    by_start: BTreeMap<u64, Mapping>,
    /// The serial number of the last change. Equal versions mean equal mappings, in any process.
    pub(crate) version: u64,
}

#[derive(Clone)]
pub(crate) struct Mapping {
    pub(crate) addresses: Range<u64>,
    pub(crate) backing: Backing,
    /// What to take from an address to get its offset in the file.
    pub(crate) bias: u64,
    /// The serial number of the change that made it.
    pub(crate) since: u64,
}

#[derive(Clone)]
pub(crate) enum Backing {
    File(Rc<MappedFile>),
    Anonymous,
    /// Anonymous memory where this file's code was, which may be a copy of it on huge pages.
    MaybeCopy(Rc<MappedFile>),
}

impl Mapping {
    pub(crate) fn file(&self) -> Option<&Rc<MappedFile>> {
        if let Backing::File(file) = &self.backing {
            Some(file)
        } else {
            None
        }
    }

    pub(crate) fn offset_of(&self, address: RuntimeAddress) -> FileOffset {
        FileOffset(address.0.wrapping_sub(self.bias))
    }

    /// Whether the two have the same bytes at any address that both cover.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        match (&self.backing, &other.backing) {
            (Backing::Anonymous, Backing::Anonymous) => true,
            (Backing::File(ours), Backing::File(theirs))
            | (Backing::MaybeCopy(ours), Backing::MaybeCopy(theirs)) => {
                Rc::ptr_eq(ours, theirs) && self.bias == other.bias
            }
            _ => false,
        }
    }
}

impl AddressSpace {
    pub(crate) fn find(&self, address: RuntimeAddress) -> Option<&Mapping> {
        let (_, mapping) = self.by_start.range(..=address.0).next_back()?;
        (address.0 < mapping.addresses.end).then_some(mapping)
    }

    pub(crate) fn mappings(&self) -> impl ExactSizeIterator<Item = &Mapping> {
        self.by_start.values()
    }

    /// The mappings that share an address with `addresses`, last first.
    pub(crate) fn overlapping(&self, addresses: &Range<u64>) -> impl Iterator<Item = &Mapping> {
        let start = addresses.start;
        self.by_start
            .range(..addresses.end)
            .rev()
            .map(|(_, mapping)| mapping)
            .take_while(move |old| old.addresses.end > start)
    }

    /// Whether adding `new` would change nothing, as after an `mprotect`.
    pub(crate) fn covers(&self, new: &Mapping) -> bool {
        self.find(RuntimeAddress(new.addresses.start))
            .is_some_and(|old| old.addresses.end >= new.addresses.end && old.agrees_with(new))
    }

    /// Adds `new`, and keeps what it does not cover of the others.
    pub(crate) fn insert(&mut self, new: Mapping) {
        let covered: Vec<Mapping> = self.overlapping(&new.addresses).cloned().collect();
        for old in covered {
            self.by_start.remove(&old.addresses.start);
            for rest in [
                old.addresses.start..new.addresses.start,
                new.addresses.end..old.addresses.end,
            ] {
                if !rest.is_empty() {
                    self.by_start.insert(
                        rest.start,
                        Mapping {
                            addresses: rest,
                            ..old.clone()
                        },
                    );
                }
            }
        }
        self.version = new.since;
        self.by_start.insert(new.addresses.start, new);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_address_belongs_to_the_last_mapping_that_covered_it(ranges in prop::collection::vec((0..40u64, 1..20u64), 0..30)) {
            let (mut space, mut last) = (AddressSpace::default(), [None; 64]);
            for (since, (start, length)) in (1..).zip(ranges) {
                space.insert(Mapping { addresses: start..start + length, backing: Backing::Anonymous, bias: start, since });
                (start..start + length).for_each(|address| last[address as usize] = Some((since, FileOffset(address - start))));
            }
            for (address, expected) in (0..).map(RuntimeAddress).zip(last) {
                prop_assert_eq!(space.find(address).map(|found| (found.since, found.offset_of(address))), expected);
            }
        }
    }
}
