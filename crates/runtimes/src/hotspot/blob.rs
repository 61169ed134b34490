//! One piece of a JVM's code cache: a compiled method or a stub (`code/codeBlob.hpp`,
//! `code/nmethod.hpp`).

use std::ops::Range;

use super::layout::HOTSPOT_HEADER_BYTES;
use super::scopes::DebugInfo;
use super::structs::Layout;
use super::vm::Vm;

/// How many bytes of a heap's map are followed back from one segment.
const MAX_HOPS: usize = 4096;
/// In a heap's map, a segment that belongs to no block. Any other byte says how far back to look
/// for its block's start.
const FREE: u8 = 0xff;

pub(super) struct Blob {
    /// That of its header.
    address: u64,
    pub(super) code: Range<u64>,
    /// The size of its frame, with the return address; 0 if it states none.
    pub(super) frame_bytes: i32,
    /// The address of its name, which all blobs of its kind share.
    pub(super) name_address: u64,
    pub(super) content: Content,
}

pub(super) enum Content {
    Stub(String),
    /// The code through which compiled methods call a native method.
    Wrapper {
        method: u64,
        compile_id: u32,
    },
    Compiled(Compiled),
}

pub(super) struct Compiled {
    pub(super) method: u64,
    /// Tells it from earlier code for the same method.
    pub(super) compile_id: u32,
    /// Its code after the prologue. Beyond that are its trampolines, and then its handlers.
    pub(super) body: Range<u64>,
    pub(super) handlers: u64,
    /// Where in a frame the return address is kept once the frame has been deoptimised.
    pub(super) original_pc_offset: u32,
    pub(super) debug_info: DebugInfo,
}

/// The first bytes of a `CodeBlob`.
struct Header<'a> {
    layout: &'a Layout,
    address: u64,
    bytes: Vec<u8>,
}

impl<'a> Header<'a> {
    /// `None` unless a blob is at `address`, in a block that is in use.
    fn read(layout: &'a Layout, address: u64) -> Option<Self> {
        let block_header = layout.structs.get("HeapBlock")?.min(64);
        let length = block_header as usize + HOTSPOT_HEADER_BYTES;
        let mut block = layout
            .memory
            .up_to(address.checked_sub(block_header)?, length)?;
        if layout.field::<u8>(&block, "HeapBlock::Header._used")? != 1 {
            return None;
        }
        block.drain(..block.len().min(block_header as usize));
        Some(Self {
            layout,
            address,
            bytes: block,
        })
    }

    fn word(&self, name: &str) -> Option<u64> {
        self.layout.field(&self.bytes, name)
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.layout.field(&self.bytes, name)
    }

    /// `base` plus the 32-bit field `name`.
    fn offset_from(&self, base: u64, name: &str) -> Option<u64> {
        base.checked_add(self.number(name)?.into())
    }

    /// The same from the blob's own address.
    fn offset(&self, name: &str) -> Option<u64> {
        self.offset_from(self.address, name)
    }

    fn compiled(&self, code_start: u64) -> Option<Compiled> {
        let prologue: u16 = self
            .layout
            .field(&self.bytes, "CodeBlob._frame_complete_offset")?;
        Some(Compiled {
            method: self.word("nmethod._method")?,
            compile_id: self.number("nmethod._compile_id")?,
            body: code_start.checked_add(prologue.into())?..self.offset("nmethod._stub_offset")?,
            handlers: self.offset("nmethod._exception_offset")?,
            original_pc_offset: self.number("nmethod._orig_pc_offset")?,
            debug_info: self.debug_info()?,
        })
    }

    /// JDK 23 moved the places and the scopes out of the code cache, and JDK 25 the metadata.
    fn debug_info(&self) -> Option<DebugInfo> {
        let Some(immutable) = self.word("nmethod._immutable_data") else {
            let places = self.offset("nmethod._scopes_pcs_offset")?;
            let scopes = self.word("nmethod._scopes_data_begin");
            return Some(DebugInfo {
                places: places..self.offset("nmethod._dependencies_offset")?,
                scopes: scopes.or_else(|| self.offset("nmethod._scopes_data_offset"))?,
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
        match layout.memory.get::<u8>(heap.map.wrapping_add(segment))? {
            0 => break,
            FREE => return None,
            distance => segment = segment.checked_sub(distance.into())?,
        }
    }
    let block = heap.addresses.start + (segment << heap.segment_bits);
    block.checked_add(layout.structs.get("HeapBlock")?)
}

impl Blob {
    /// The blob that holds the code at `pc`.
    pub(super) fn read(vm: &Vm, pc: u64) -> Option<Self> {
        let header = Header::read(&vm.layout, find_blob(vm, pc)?)?;
        let start = header.word("CodeBlob._code_begin");
        let start = start.or_else(|| header.offset("CodeBlob._code_offset"))?;
        let code = start..header.offset("CodeBlob._size")?;
        if !code.contains(&pc) {
            return None;
        }
        let name_address = header.word("CodeBlob._name")?;
        let name = vm.layout.memory.c_string(name_address)?;
        let content = match name.as_str() {
            "nmethod" => Content::Compiled(header.compiled(start)?),
            "native nmethod" => Content::Wrapper {
                method: header.word("nmethod._method")?,
                compile_id: header.number("nmethod._compile_id")?,
            },
            _ => Content::Stub(name),
        };
        let frame_words = header.number("CodeBlob._frame_size")?.cast_signed();
        Some(Self {
            address: header.address,
            code,
            frame_bytes: frame_words.max(0).checked_mul(8)?,
            name_address,
            content,
        })
    }

    /// Whether the JVM still has it.
    pub(super) fn is_still_there(&self, vm: &Vm) -> bool {
        let Some(header) = Header::read(&vm.layout, self.address) else {
            return false;
        };
        header.word("CodeBlob._name") == Some(self.name_address)
            && header.offset("CodeBlob._size") == Some(self.code.end)
            && self
                .compile_id()
                .is_none_or(|id| header.number("nmethod._compile_id") == Some(id))
    }

    pub(super) fn compile_id(&self) -> Option<u32> {
        match &self.content {
            Content::Stub(_) => None,
            Content::Wrapper { compile_id, .. } => Some(*compile_id),
            Content::Compiled(compiled) => Some(compiled.compile_id),
        }
    }

    /// What the kernel walker looks its lessons up by, with their addresses.
    pub(super) fn identity(&self) -> u64 {
        match &self.content {
            Content::Compiled(compiled) => compiled.compile_id.into(),
            _ => self.code.end - self.address,
        }
    }

    pub(super) fn is_compiled(&self) -> bool {
        matches!(self.content, Content::Compiled(_))
    }
}
