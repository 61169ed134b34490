//! The stubs of one file: whether an address is in one, and what that calls.

use std::ops::Range;

use unspool_elf::{Arch, Elf, SegmentKind, VirtualAddress};

use super::code::Code;
use super::relocations::Relocations;
use super::{aarch64, x86_64};
use crate::symtab::Symbols;

const SECTIONS: [&str; 5] = [".plt", ".plt.got", ".plt.sec", ".plt.bnd", ".iplt"];
/// How much code on each side of an address is enough to hold its stub.
const CONTEXT: u64 = 24;

pub(crate) struct Stubs<'a> {
    file: &'a Elf,
    /// Where stubs may be: their sections, or all code if there are no section headers.
    places: Vec<Range<u64>>,
    relocations: Relocations<'a>,
}

impl<'a> Stubs<'a> {
    pub(crate) fn new(file: &'a Elf) -> Self {
        let places = match file.sections() {
            [] => file
                .segments(SegmentKind::Code)
                .map(|segment| segment.addresses())
                .collect(),
            _ => SECTIONS
                .iter()
                .filter_map(|name| Some(file.section(name)?.addresses()))
                .collect(),
        };
        Self {
            file,
            places,
            relocations: Relocations::new(file),
        }
    }

    /// Every address where a stub may start or end.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = u64> {
        let size = self.file.source().size();
        // A section cannot be larger than its file, whatever a damaged header says.
        let places = self
            .places
            .iter()
            .filter(move |place| place.end - place.start <= size);
        places.flat_map(|place| place.start..=place.end)
    }

    /// `name@plt`, if `address` is in a stub.
    pub(crate) fn name(
        &mut self,
        VirtualAddress(address): VirtualAddress,
        symbols: &Symbols,
    ) -> Option<String> {
        let place = self.places.iter().find(|place| place.contains(&address))?;
        let start = address.saturating_sub(CONTEXT).max(place.start);
        let length = place.end.min(address.saturating_add(CONTEXT)) - start;
        let code = Code {
            start,
            bytes: self.file.read_up_to(VirtualAddress(start), length).ok()?,
        };
        let mut resolve = |reference| self.relocations.target(reference);
        let target = match self.file.arch() {
            Arch::X86_64 => x86_64::references(&code, address).find_map(resolve),
            Arch::Aarch64 => resolve(aarch64::reference(&code, address)?),
            Arch::Other => None,
        };
        Some(target?.name(symbols)? + "@plt")
    }
}
