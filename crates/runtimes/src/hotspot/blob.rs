//! One piece of a JVM's code cache: a compiled method or a stub (`code/codeBlob.hpp`,
//! `code/nmethod.hpp`).

use std::ops::Range;

use super::vm::Vm;
use unspool_linux::process_memory::field;

/// Covers the fields of an `nmethod`.
const HEADER_BYTES: usize = 512;
const MAX_HOPS: usize = 4096;
const MAX_PLACES_BYTES: u64 = 4 << 20;
const MAX_INLINING: usize = 128;
/// In a heap's map, a segment that belongs to no block. Any other byte says how far back to look
/// for its block's start.
const FREE: u8 = 0xff;

/// Equal blobs are the same code.
#[derive(PartialEq, Eq)]
pub(super) struct Blob {
    pub(super) code: Range<u64>,
    /// The size of its frame, with the return address; 0 if it states none.
    pub(super) frame_bytes: u64,
    pub(super) content: Content,
}

#[derive(PartialEq, Eq)]
pub(super) enum Content {
    Stub(String),
    Compiled(Compiled),
}

#[derive(PartialEq, Eq)]
pub(super) struct Compiled {
    pub(super) method: u64,
    number: u32,
    /// Where the method's own code ends, and its trampolines to the interpreter and to handlers
    /// start.
    pub(super) trampolines: u64,
    /// Its `PcDesc`s, which lead into its scopes, which have indices into its metadata.
    places: Range<u64>,
    scopes: u64,
    metadata: u64,
}

impl Blob {
    /// The blob that holds the code at `pc`.
    pub(super) fn read(vm: &Vm, pc: u64) -> Option<Self> {
        let heap = vm.heaps.iter().find(|heap| heap.addresses.contains(&pc))?;
        let back = |&segment: &u64| match vm.memory.get::<u8>(heap.map.wrapping_add(segment))? {
            0 | FREE => None,
            distance => segment.checked_sub(distance.into()),
        };
        let first =
            std::iter::successors(Some((pc - heap.addresses.start) >> heap.segment_bits), back)
                .take(MAX_HOPS)
                .last()?;
        let block = heap.addresses.start + (first << heap.segment_bits);
        vm.get::<u8>(block, "HeapBlock::Header._used")
            .filter(|&used| used == 1)?;

        let address = block.checked_add(vm.structs.get("HeapBlock")?)?;
        let header = vm.memory.up_to(address, HEADER_BYTES)?;
        let word = |name| vm.field::<u64>(&header, name);
        let offset = |base: u64, name| base.checked_add(vm.field::<u32>(&header, name)?.into());
        let start =
            word("CodeBlob._code_begin").or_else(|| offset(address, "CodeBlob._code_offset"))?;
        let code =
            Some(start..offset(address, "CodeBlob._size")?).filter(|code| code.contains(&pc))?;
        let name = vm.memory.c_string(word("CodeBlob._name")?)?;
        let frame_bytes =
            8 * u64::try_from(vm.field::<i32>(&header, "CodeBlob._frame_size")?).unwrap_or(0);
        if !name.ends_with("nmethod") {
            return Some(Self {
                code,
                frame_bytes,
                content: Content::Stub(name),
            });
        }

        let (places, scopes, metadata) = match word("nmethod._immutable_data") {
            None => (
                offset(address, "nmethod._scopes_pcs_offset")?
                    ..offset(address, "nmethod._dependencies_offset")?,
                word("CompiledMethod._scopes_data_begin")?,
                offset(address, "nmethod._metadata_offset")?,
            ),
            // JDK 23 moved the first two out of the code cache, and 25 the third.
            Some(data) => {
                let scopes = offset(data, "nmethod._scopes_data_offset")?;
                let metadata = match word("CodeBlob._mutable_data") {
                    Some(data) => offset(data, "CodeBlob._relocation_size")?,
                    None => offset(address, "CodeBlob._data_offset")?.checked_add(
                        vm.field::<u16>(&header, "nmethod._metadata_offset")?.into(),
                    )?,
                };
                (
                    offset(data, "nmethod._scopes_pcs_offset")?..scopes,
                    scopes,
                    metadata,
                )
            }
        };
        let method = word("nmethod._method").or(word("CompiledMethod._method"))?;
        let number = vm.field(&header, "nmethod._compile_id")?;
        let trampolines = offset(address, "nmethod._stub_offset")?;
        let compiled = Compiled {
            method,
            number,
            trampolines,
            places,
            scopes,
            metadata,
        };
        Some(Self {
            code,
            frame_bytes,
            content: Content::Compiled(compiled),
        })
    }

    /// `None` for a compiled method.
    pub(super) fn stub_name(&self) -> Option<&str> {
        match &self.content {
            Content::Stub(name) => Some(name),
            Content::Compiled(_) => None,
        }
    }

    pub(super) fn is_interpreter(&self) -> bool {
        self.stub_name() == Some("Interpreter")
    }
}

impl Compiled {
    /// The methods at `offset` in the code, innermost first, each with its bytecode's index. A
    /// return address has a record of its own. An interrupted instruction belongs to the next one,
    /// if the JVM keeps them all.
    pub(super) fn scopes(
        &self,
        vm: &Vm,
        offset: u64,
        is_interrupted: bool,
    ) -> Option<Vec<(u64, Option<u32>)>> {
        if is_interrupted && !vm.has_all_scopes {
            return None;
        }
        let length = self
            .places
            .end
            .checked_sub(self.places.start)?
            .min(MAX_PLACES_BYTES);
        let places = vm.memory.up_to(self.places.start, length as usize)?;
        let size = vm.structs.get("PcDesc").filter(|&size| size > 0)?;
        let [own, scope] =
            ["PcDesc._pc_offset", "PcDesc._scope_decode_offset"].map(|name| vm.structs.get(name));
        let fits = |at: i32| {
            if is_interrupted {
                i64::from(at) > offset as i64
            } else {
                i64::from(at) == offset as i64
            }
        };
        let place = places
            .chunks_exact(size as usize)
            .find(|place| own.and_then(|own| field(place, own)).is_some_and(fits))?;

        let (mut next, mut scopes) = (field::<u32>(place, scope?)?, Vec::new());
        while next != 0 && scopes.len() < MAX_INLINING {
            let bytes = vm.memory.up_to(self.scopes.checked_add(next.into())?, 15)?;
            let mut rest = &bytes[..];
            let [caller, method, index] = [(); 3].map(|()| vm.take_number(&mut rest));
            let method = vm.memory.pointer(
                self.metadata
                    .checked_add(8 * u64::from(method?.checked_sub(1)?))?,
            )?;
            // The index counts from -1, which is a method's entry.
            scopes.push((method, Some(index?.saturating_sub(1))));
            next = caller?;
        }
        (scopes.last()?.0 == self.method).then_some(scopes)
    }
}
