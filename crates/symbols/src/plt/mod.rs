//! Names PLT stubs, which have no symbols. Linkers differ in the order and size of stubs, so each
//! is decoded, and named after the relocation of the GOT slot that it jumps through.

mod aarch64;
mod relocations;
mod x86_64;

use std::ops::Range;

use unspool_elf::{Arch, Elf, SegmentKind, VirtualAddress};

use self::relocations::{Relocations, Target};
use crate::symtab::Symbols;

const SECTIONS: [&str; 5] = [".plt", ".plt.got", ".plt.sec", ".plt.bnd", ".iplt"];
/// How much code on each side of an address is enough to hold its stub.
const CONTEXT: u64 = 24;

/// How a stub says what it calls.
#[derive(Clone, Copy)]
enum Reference {
    /// It jumps through the GOT slot at this address.
    Slot(u64),
    /// It passes this index into `DT_JMPREL` to the lazy resolver.
    Index(u32),
}

/// The bytes around an address.
struct Code {
    start: u64,
    bytes: Vec<u8>,
}

impl Code {
    fn from(&self, address: u64) -> Option<&[u8]> {
        self.bytes.get(address.checked_sub(self.start)? as usize..)
    }
}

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
        let name = match target? {
            Target::Symbol(index) => symbols.dynamic_symbol(index),
            Target::Resolver(address) => symbols.indirect_function(address),
        };
        Some(name? + "@plt")
    }
}
