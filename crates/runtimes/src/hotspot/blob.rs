//! One piece of a JVM's code cache: a compiled method or a stub (`code/codeBlob.hpp`,
//! `code/nmethod.hpp`).

use std::ops::Range;

use unspool_unwind::Frame;

use super::vm::{Layout, Vm};
use crate::memory::field;

/// Covers the fields of an `nmethod`.
const HEADER_BYTES: usize = 512;
/// How many bytes of a heap's map are followed back from one segment.
const MAX_HOPS: usize = 4096;
const MAX_PLACES_BYTES: u64 = 4 << 20;
const MAX_INLINING: usize = 128;
/// A scope starts with three numbers, of up to five bytes each.
const SCOPE_BYTES: usize = 15;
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
    /// Tells it from earlier code for the same method.
    compile_id: u32,
    /// Where the method's own code ends, and its trampolines to the interpreter and to handlers
    /// start.
    pub(super) trampolines: u64,
    debug_info: DebugInfo,
}

/// Where a compiled method says which bytecode its instructions come from.
#[derive(PartialEq, Eq)]
struct DebugInfo {
    /// Its `PcDesc`s, each of which gives a place in the code its offset in `scopes`.
    places: Range<u64>,
    scopes: u64,
    /// An array of pointers. A scope names its method by an index into this.
    metadata: u64,
}

/// A method that some code comes from, and where in that method.
pub(super) struct Scope {
    pub(super) method: u64,
    pub(super) bytecode_index: Option<u32>,
}

/// The first bytes of a `CodeBlob`.
struct Header<'a> {
    layout: &'a Layout,
    address: u64,
    bytes: Vec<u8>,
}

impl Header<'_> {
    fn word(&self, name: &str) -> Option<u64> {
        self.layout.field(&self.bytes, name)
    }

    /// `base` plus the 32-bit field `name`.
    fn offset_from(&self, base: u64, name: &str) -> Option<u64> {
        base.checked_add(self.layout.field::<u32>(&self.bytes, name)?.into())
    }

    /// The same from the blob's own address.
    fn offset(&self, name: &str) -> Option<u64> {
        self.offset_from(self.address, name)
    }

    fn compiled(&self) -> Option<Compiled> {
        let method = self.word("nmethod._method");
        Some(Compiled {
            method: method.or(self.word("CompiledMethod._method"))?,
            compile_id: self.layout.field(&self.bytes, "nmethod._compile_id")?,
            trampolines: self.offset("nmethod._stub_offset")?,
            debug_info: self.debug_info()?,
        })
    }

    /// JDK 23 moved the places and the scopes out of the code cache, and JDK 25 the metadata.
    fn debug_info(&self) -> Option<DebugInfo> {
        let Some(immutable) = self.word("nmethod._immutable_data") else {
            let places = self.offset("nmethod._scopes_pcs_offset")?;
            return Some(DebugInfo {
                places: places..self.offset("nmethod._dependencies_offset")?,
                scopes: self.word("CompiledMethod._scopes_data_begin")?,
                metadata: self.offset("nmethod._metadata_offset")?,
            });
        };
        let places = self.offset_from(immutable, "nmethod._scopes_pcs_offset")?;
        let scopes = self.offset_from(immutable, "nmethod._scopes_data_offset")?;
        let metadata = match self.word("CodeBlob._mutable_data") {
            Some(mutable) => self.offset_from(mutable, "CodeBlob._relocation_size")?,
            None => {
                let data = self.offset("CodeBlob._data_offset")?;
                let offset: u16 = self.layout.field(&self.bytes, "nmethod._metadata_offset")?;
                data.checked_add(offset.into())?
            }
        };
        Some(DebugInfo {
            places: places..scopes,
            scopes,
            metadata,
        })
    }
}

/// The address of the blob in whose block of the code cache `pc` is.
fn find_blob(vm: &Vm, pc: u64) -> Option<u64> {
    let layout = &vm.layout;
    let heap = vm.heaps.iter().find(|heap| heap.addresses.contains(&pc))?;
    let mut segment = (pc - heap.addresses.start) >> heap.segment_bits;
    for _ in 0..MAX_HOPS {
        match layout.memory.get::<u8>(heap.map.wrapping_add(segment)) {
            None | Some(0 | FREE) => break,
            Some(distance) => segment = segment.checked_sub(distance.into())?,
        }
    }
    let block = heap.addresses.start + (segment << heap.segment_bits);
    if layout.get::<u8>(block, "HeapBlock::Header._used")? != 1 {
        return None;
    }
    block.checked_add(layout.structs.get("HeapBlock")?)
}

impl Blob {
    /// The blob that holds the code at `pc`.
    pub(super) fn read(vm: &Vm, pc: u64) -> Option<Self> {
        let layout = &vm.layout;
        let address = find_blob(vm, pc)?;
        let header = Header {
            layout,
            address,
            bytes: layout.memory.up_to(address, HEADER_BYTES)?,
        };
        let start = header.word("CodeBlob._code_begin");
        let start = start.or_else(|| header.offset("CodeBlob._code_offset"))?;
        let code = start..header.offset("CodeBlob._size")?;
        if !code.contains(&pc) {
            return None;
        }
        let frame_words: i32 = layout.field(&header.bytes, "CodeBlob._frame_size")?;
        let name = layout.memory.c_string(header.word("CodeBlob._name")?)?;
        let content = if name.ends_with("nmethod") {
            Content::Compiled(header.compiled()?)
        } else {
            Content::Stub(name)
        };
        Some(Self {
            code,
            frame_bytes: 8 * u64::try_from(frame_words).unwrap_or(0),
            content,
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
    /// The methods that `frame` is in, innermost first. The code starts at `start`.
    pub(super) fn scopes(&self, vm: &Vm, start: u64, frame: Frame) -> Option<Vec<Scope>> {
        let memory = &vm.layout.memory;
        let mut next = self.innermost_scope(vm, start, frame)?;
        let mut scopes = Vec::new();
        while next != 0 && scopes.len() < MAX_INLINING {
            let address = self.debug_info.scopes.checked_add(next.into())?;
            let bytes = memory.up_to(address, SCOPE_BYTES)?;
            let mut rest = &bytes[..];
            next = vm.take_number(&mut rest)?;
            // Methods count from 1. Bytecodes count from -1, which is a method's entry.
            let method_index = vm.take_number(&mut rest)?.checked_sub(1)?;
            let bytecode_index = vm.take_number(&mut rest)?.saturating_sub(1);
            let metadata = self.debug_info.metadata;
            scopes.push(Scope {
                method: memory.pointer(metadata.checked_add(8 * u64::from(method_index))?)?,
                bytecode_index: Some(bytecode_index),
            });
        }
        (scopes.last()?.method == self.method).then_some(scopes)
    }

    /// The offset of the innermost scope of `frame`. A return address has a place of its own. An
    /// interrupted instruction belongs to the next place, if the JVM keeps them all.
    fn innermost_scope(&self, vm: &Vm, start: u64, frame: Frame) -> Option<u32> {
        if frame.is_interrupted() && !vm.has_all_scopes {
            return None;
        }
        let layout = &vm.layout;
        let places = &self.debug_info.places;
        let length = places.end.checked_sub(places.start)?.min(MAX_PLACES_BYTES);
        let places = layout.memory.up_to(places.start, length as usize)?;
        let size = layout.structs.get("PcDesc").filter(|&size| size > 0)?;
        let offset_field = layout.structs.get("PcDesc._pc_offset")?;
        let wanted = (frame.pc().0 - start).cast_signed();
        for place in places.chunks_exact(size as usize) {
            let offset = i64::from(field::<i32>(place, offset_field)?);
            let is_match = if frame.is_interrupted() {
                offset > wanted
            } else {
                offset == wanted
            };
            if is_match {
                return layout.field(place, "PcDesc._scope_decode_offset");
            }
        }
        None
    }
}
