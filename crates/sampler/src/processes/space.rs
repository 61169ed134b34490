//! The executable mappings of a process at one moment.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use unspool_elf::FileOffset;
use unspool_unwind::RuntimeAddress;

use crate::files::{Backing, MappedFile};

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
    /// The serial number of the change that made it.
    pub(crate) since: u64,
}

/// Finds the mappings of a stack's frames, which mostly go back and forth between two.
pub(crate) struct RecentMappings<'a> {
    space: &'a AddressSpace,
    /// The newer is first.
    recent: [Option<&'a Mapping>; 2],
}

impl<'a> RecentMappings<'a> {
    pub(crate) fn of(space: &'a AddressSpace) -> Self {
        Self {
            space,
            recent: [None; 2],
        }
    }

    pub(crate) fn find(&mut self, address: RuntimeAddress) -> Option<&'a Mapping> {
        let has_address = |mapping: &Mapping| mapping.addresses.contains(&address.0);
        let [newer, older] = self.recent;
        if !newer.is_some_and(has_address) {
            let found = older.filter(|older| has_address(older));
            self.recent = [found.or_else(|| self.space.find(address)), newer];
        }
        self.recent[0]
    }
}

impl Mapping {
    /// Its file, if it is known by now to have one.
    pub(crate) fn file(&self) -> Option<&Rc<MappedFile>> {
        match self.backing.current() {
            Backing::File { file, .. } => Some(file),
            _ => None,
        }
    }

    /// Whether it is known by now to have none.
    pub(crate) fn is_generated(&self) -> bool {
        matches!(self.backing.current(), Backing::Anonymous)
    }

    /// That file, and the offset in it of `address`.
    pub(crate) fn locate(&self, address: RuntimeAddress) -> Option<(&Rc<MappedFile>, FileOffset)> {
        match self.backing.current() {
            Backing::File { file, bias } => Some((file, FileOffset(address.0.wrapping_sub(*bias)))),
            _ => None,
        }
    }
}

impl AddressSpace {
    pub(crate) fn find(&self, address: RuntimeAddress) -> Option<&Mapping> {
        let (_, mapping) = self.by_start.range(..=address.0).next_back()?;
        mapping.addresses.contains(&address.0).then_some(mapping)
    }

    pub(crate) fn mappings(&self) -> impl ExactSizeIterator<Item = &Mapping> {
        self.by_start.values()
    }

    /// The mappings that share an address with `addresses`, last first.
    pub(super) fn overlapping(&self, addresses: &Range<u64>) -> impl Iterator<Item = &Mapping> {
        let start = addresses.start;
        let below_end = self
            .by_start
            .range(..addresses.end)
            .map(|(_, mapping)| mapping);
        below_end
            .rev()
            .take_while(move |mapping| mapping.addresses.end > start)
    }

    /// The one mapping that has all of `addresses`.
    pub(super) fn containing(&self, addresses: &Range<u64>) -> Option<&Mapping> {
        let mapping = self.find(RuntimeAddress(addresses.start))?;
        (mapping.addresses.end >= addresses.end).then_some(mapping)
    }

    /// Adds `new`, and keeps what it does not cover of the others.
    pub(super) fn insert(&mut self, new: Mapping) {
        let covered: Vec<Mapping> = self.overlapping(&new.addresses).cloned().collect();
        for old in covered {
            self.by_start.remove(&old.addresses.start);
            let below = old.addresses.start..new.addresses.start;
            let above = new.addresses.end..old.addresses.end;
            for addresses in [below, above] {
                if !addresses.is_empty() {
                    self.by_start.insert(
                        addresses.start,
                        Mapping {
                            addresses,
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
        fn every_address_belongs_to_the_last_mapping_that_covered_it(
            ranges in prop::collection::vec((0..40u64, 1..20u64), 0..30)
        ) {
            let mut space = AddressSpace::default();
            let mut last_to_cover = [None; 64];
            for (since, (start, length)) in (1..).zip(ranges) {
                let addresses = start..start + length;
                for address in addresses.clone() {
                    last_to_cover[address as usize] = Some(since);
                }
                space.insert(Mapping { addresses, backing: Backing::Anonymous, since });
            }
            for (address, expected) in (0..).map(RuntimeAddress).zip(last_to_cover) {
                prop_assert_eq!(space.find(address).map(|mapping| mapping.since), expected);
            }
        }
    }
}
