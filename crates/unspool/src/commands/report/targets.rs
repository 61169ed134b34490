//! Names the places that a listing's instructions call or jump to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use unspool_elf::{Elf, FileOffset, VirtualAddress};
use unspool_profile::Mapping;
use unspool_symbols::{CodeSegment, Location, Options, Origin, Request, name_addresses};

/// The name of each of `targets` that has one, such as `parse` or `parse+0x19`. They are addresses in `file`, which
/// is that of `mapping`, and has `functions`.
pub(super) fn names(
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
    let file_offset = FileOffset(mapping.file_offset);
    let Some(VirtualAddress(start)) = file.address_of(file_offset) else {
        return BTreeMap::new();
    };
    let code = start..start.saturating_add(mapping.end.saturating_sub(mapping.start));
    let in_code = addresses.range(code.clone());
    let mut requests = [Request {
        locations: Vec::from_iter(in_code.map(|&address| Location::new(VirtualAddress(address)))),
        segment: CodeSegment {
            path: mapping.path.clone(),
            build_id: mapping.build_id.clone(),
            code_hash: mapping.code_hash,
            addresses: code,
            file_offset,
        },
    }];
    let origin = |_| Origin::Open(file.clone().into());
    name_addresses(&mut requests, &Options::default(), origin, |_, _| {});

    let file_name = mapping.path.rsplit('/').next().unwrap_or_default();
    let mut functions = BTreeMap::new();
    for location in &requests[0].locations {
        let function = match location.lines.last() {
            Some(outermost) => outermost.function.clone(),
            None => format!("{file_name}+{:#x}", location.function_start()),
        };
        functions.insert(location.address.0, function);
    }
    functions
}
