//! A compiled method's debug records, which say what bytecode its instructions come from
//! (`code/pcDesc.hpp`, `code/scopeDesc.cpp`).

use std::ops::Range;

use super::vm::Vm;
use crate::memory::field;

const MAX_PLACES_BYTES: u64 = 4 << 20;
const MAX_INLINING: usize = 128;
/// A scope starts with three numbers, of up to five bytes each.
const SCOPE_BYTES: usize = 15;

pub(super) struct DebugInfo {
    /// Its `PcDesc`s, each of which gives a place in the code its offset in `scopes`.
    pub(super) places: Range<u64>,
    pub(super) scopes: u64,
    /// An array of pointers. A scope names its method by an index into this.
    pub(super) metadata: u64,
}

/// A method that some code comes from, and where in that method.
pub(super) struct Scope {
    pub(super) method: u64,
    pub(super) bytecode_index: Option<u32>,
}

/// The addresses that have a record, in order, each with the offset of its innermost scope. A call
/// has its record at its return address.
#[derive(Default)]
pub(super) struct Places(Vec<(u64, u32)>);

impl Places {
    pub(super) fn at(&self, address: u64) -> Option<u32> {
        let index = self.0.binary_search_by_key(&address, |place| place.0);
        Some(self.0[index.ok()?].1)
    }

    pub(super) fn first_after(&self, address: u64) -> Option<u32> {
        let index = self.0.partition_point(|place| place.0 <= address);
        Some(self.0.get(index)?.1)
    }
}

impl DebugInfo {
    /// The method's code starts at `start`.
    pub(super) fn places(&self, vm: &Vm, start: u64) -> Option<Places> {
        let layout = &vm.layout;
        let length = self.places.end.checked_sub(self.places.start)?;
        let all = layout
            .memory
            .up_to(self.places.start, length.min(MAX_PLACES_BYTES) as usize)?;
        let size = layout.structs.get("PcDesc").filter(|&size| size > 0)?;
        let offset_field = layout.structs.get("PcDesc._pc_offset")?;
        let scope_field = layout.structs.get("PcDesc._scope_decode_offset")?;
        let mut places = Vec::new();
        for place in all.chunks_exact(size as usize) {
            // The list starts and ends with a place that has no scope.
            if let scope @ 1.. = field(place, scope_field)? {
                let offset: u32 = field(place, offset_field)?;
                places.push((start.checked_add(offset.into())?, scope));
            }
        }
        Some(Places(places))
    }

    /// The scope at the offset `next`, and those that it is inlined into.
    pub(super) fn scopes(&self, vm: &Vm, mut next: u32) -> Option<Vec<Scope>> {
        let memory = &vm.layout.memory;
        let mut scopes = Vec::new();
        while next != 0 && scopes.len() < MAX_INLINING {
            let bytes = memory.up_to(self.scopes.checked_add(next.into())?, SCOPE_BYTES)?;
            let mut rest = &bytes[..];
            next = vm.take_number(&mut rest)?;
            // Methods count from 1. Bytecodes count from -1, which is a method's entry.
            let method_index = vm.take_number(&mut rest)?.checked_sub(1)?;
            let bytecode_index = vm.take_number(&mut rest)?.saturating_sub(1);
            scopes.push(Scope {
                method: memory.pointer(self.metadata.checked_add(8 * u64::from(method_index))?)?,
                bytecode_index: Some(bytecode_index),
            });
        }
        Some(scopes)
    }
}
