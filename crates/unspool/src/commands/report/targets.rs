//! Names the places that a listing's instructions call or jump to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::slice;

use unspool_elf::{Elf, FileOffset, VirtualAddress};
use unspool_profile::{Frame, Mapping, MappingId};
use unspool_session::{Namer, Source};
use unspool_symbols::{GotEntry, Options, Origin, got_entries};

/// Where an instruction calls or jumps to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Address(u64),
    /// Wherever the pointer at this address leads.
    Slot(u64),
}

impl Target {
    pub(super) fn moved_by(self, shift: u64) -> Self {
        match self {
            Self::Address(address) => Self::Address(address.wrapping_add(shift)),
            Self::Slot(slot) => Self::Slot(slot.wrapping_add(shift)),
        }
    }
}

/// The name of each of `targets` that has one, such as `parse` or `parse+0x19`. Their addresses are those in `file`,
/// which is that of `mapping`, and has `functions`.
pub(super) fn names(
    targets: impl Iterator<Item = Target>,
    mapping: &Mapping,
    file: &Elf,
    functions: &[Range<u64>],
) -> BTreeMap<Target, String> {
    let mut addresses = BTreeMap::new();
    let mut slots = BTreeSet::new();
    for target in targets {
        match target {
            Target::Address(address) => _ = addresses.insert(target, address),
            Target::Slot(slot) => _ = slots.insert(slot),
        }
    }
    let mut names = BTreeMap::new();
    for (slot, entry) in got_entries(file, Path::new(&mapping.path), &slots) {
        let target = Target::Slot(slot);
        match entry {
            GotEntry::Address(address) => _ = addresses.insert(target, address.0),
            GotEntry::Symbol(name) => _ = names.insert(target, name),
        }
    }

    let wanted = BTreeSet::from_iter(addresses.values().copied());
    let places = places_at(&wanted, mapping, file, functions);
    for (target, address) in addresses {
        if let Some(place) = places.get(&address) {
            names.insert(target, place.clone());
        }
    }
    names
}

/// The function that holds each of `targets`, with the distance from its start.
fn places_at(
    targets: &BTreeSet<u64>,
    mapping: &Mapping,
    file: &Elf,
    functions: &[Range<u64>],
) -> BTreeMap<u64, String> {
    let start_of = |target: u64| {
        let function = functions.get(functions.partition_point(|function| function.end <= target));
        function.map_or(target, |function| function.start.min(target))
    };
    let mut wanted = targets.clone();
    wanted.extend(targets.iter().map(|&target| start_of(target)));
    let found = functions_at(&wanted, mapping, file);

    let mut names = BTreeMap::new();
    for &target in targets {
        let Some(function) = found.get(&target) else {
            continue;
        };
        let start = start_of(target);
        // One entry of unwind information covers all the stubs of a PLT.
        if start < target && found.get(&start) == Some(function) {
            names.insert(target, format!("{function}+{:#x}", target - start));
        } else {
            names.insert(target, function.clone());
        }
    }
    names
}

/// The function that holds each of `addresses`, as a profile calls it.
fn functions_at(addresses: &BTreeSet<u64>, mapping: &Mapping, file: &Elf) -> BTreeMap<u64, String> {
    let Some(VirtualAddress(start)) = file.address_of(FileOffset(mapping.file_offset)) else {
        return BTreeMap::new();
    };
    let as_linked = Mapping {
        start,
        end: start.saturating_add(mapping.end.saturating_sub(mapping.start)),
        ..mapping.clone()
    };
    let mut frames = Vec::new();
    for &address in addresses.range(as_linked.start..as_linked.end) {
        frames.push(Frame::new(MappingId(0), address, Vec::new()));
    }
    let origin = Origin::Open(file.clone().into());
    let source = |_| Source::Other(&origin);
    Namer::new(Options::default()).name_frames(&mut frames, slice::from_ref(&as_linked), source);

    let mut functions = BTreeMap::new();
    for frame in frames {
        let function = match frame.lines.last() {
            Some(outermost) => outermost.function.clone(),
            None => frame.placeholder(&as_linked),
        };
        functions.insert(frame.address, function);
    }
    functions
}
