//! Where a running JVM has its code, and how it was started.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_unwind::Register;

use super::interpreter::Interpreter;
use super::layout::{
    CodeRange, Config, Fields, HOTSPOT_HEADER_BYTES, HOTSPOT_HEAPS, HOTSPOT_UNFRAMED_RANGES,
    IS_ARM64,
};
use super::structs::Layout;
use super::unloading::Unloading;

/// A later release is read too, if its tables have all that we need.
pub(super) const NEWEST_RELEASE: u32 = 25;
const MAX_FLAGS: u64 = 4096;
const MAX_FLAG_BYTES: u64 = 256;
const FLAGS: [&str; 6] = [
    "DebugNonSafepoints",
    "UseCompactObjectHeaders",
    "UseCompressedClassPointers",
    "UseCompressedOops",
    "UseZGC",
    "ZGenerational",
];

/// The note for a JVM that we cannot read.
pub(super) fn not_understood(release: &str) -> String {
    format!(
        "{release} is shown without the names of its methods; unspool reads OpenJDK 8 to {NEWEST_RELEASE}"
    )
}

/// A JVM that has made its interpreter.
pub(super) struct Vm {
    pub(super) layout: Layout,
    pub(super) major: u32,
    /// The code cache, which holds all the code that the JVM generates.
    pub(super) code: Range<u64>,
    pub(super) interpreter: Interpreter,
    /// In address order.
    pub(super) heaps: Vec<Heap>,
    /// Where a method returns to that C++ has called.
    pub(super) call_stub_return: u64,
    pub(super) unloading: Unloading,
    /// Those of [`FLAGS`] that it has.
    flags: FxHashMap<&'static str, bool>,
}

/// A part of the code cache. Its map has a byte for each segment.
pub(super) struct Heap {
    pub(super) addresses: Range<u64>,
    pub(super) map: u64,
    pub(super) segment_bits: u32,
}

impl Vm {
    /// Fails until the JVM has come far enough.
    pub(super) fn read(layout: &Layout) -> Option<Self> {
        let major = layout.major()?;
        let interpreter = Interpreter::read(layout, major)?;
        let heaps = read_heaps(layout)?;
        let code = heaps.first()?.addresses.start..heaps.last()?.addresses.end;
        u32::try_from(code.end.checked_sub(code.start)?).ok()?;
        Some(Self {
            layout: layout.clone(),
            major,
            code,
            interpreter,
            heaps,
            call_stub_return: layout.pointer(0, "StubRoutines._call_stub_return_address")?,
            flags: read_flags(layout)?,
            unloading: Unloading::find(layout),
        })
    }

    /// The JVM's own value of one of [`FLAGS`], wherever that was set.
    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        self.flags.get(name).copied()
    }

    /// Whether its compilers record the scope of every instruction, and not only of safepoints.
    pub(super) fn has_all_scopes(&self) -> bool {
        self.flag("DebugNonSafepoints") == Some(true)
    }

    /// `interpreter_frame_bcp_offset`, in bytes. Java 9 added a slot, and on arm64 a second one.
    pub(super) fn bytecode_from_fp(&self) -> i32 {
        match self.major {
            ..=8 => -7 * 8,
            _ if IS_ARM64 => -9 * 8,
            _ => -8 * 8,
        }
    }

    /// The register in which an interpreted method is given its caller's stack pointer.
    pub(super) fn sender_sp(&self) -> Register {
        Register(if IS_ARM64 && self.major >= 20 { 19 } else { 13 })
    }

    /// The form in which the kernel walker knows some code.
    pub(super) fn range(&self, code: &Range<u64>) -> CodeRange {
        CodeRange {
            start: code.start.wrapping_sub(self.code.start) as u32,
            bytes: code.end.wrapping_sub(code.start) as u32,
        }
    }

    /// What the kernel walker is to know from the start. `None` if that does not fit.
    pub(super) fn config(&self) -> Option<Config> {
        if self.interpreter.unframed.len() > HOTSPOT_UNFRAMED_RANGES {
            return None;
        }
        let mut config = Config {
            heap_starts: [u32::MAX; HOTSPOT_HEAPS],
            interpreter: self.range(&self.interpreter.code),
            fields: self.fields()?,
            unloaded_classes: self.unloading.counter.unwrap_or(0),
            call_stub_return: self.call_stub_return.wrapping_sub(self.code.start) as u32,
            segment_bits: self.heaps.first()?.segment_bits as u16,
            block_header_bytes: self.layout.structs.get("HeapBlock")?.try_into().ok()?,
            bytecode_from_fp: self.bytecode_from_fp(),
            ..Config::default()
        };
        for (index, heap) in self.heaps.iter().enumerate() {
            config.maps[index] = heap.map;
            config.heap_starts[index] = self.range(&heap.addresses).start;
        }
        for (index, (_, code)) in self.interpreter.unframed.iter().enumerate() {
            config.unframed[index] = self.range(code);
        }
        Some(config)
    }

    fn fields(&self) -> Option<Fields> {
        let offset = |name| {
            let offset = self.layout.structs.get(name)?;
            (offset < HOTSPOT_HEADER_BYTES as u64 - 8).then_some(offset as u16)
        };
        let code_begin = offset("CodeBlob._code_begin");
        let verified_entry = offset("nmethod._verified_entry_point");
        Some(Fields {
            name: offset("CodeBlob._name")?,
            size: offset("CodeBlob._size")?,
            frame_size: offset("CodeBlob._frame_size")?,
            frame_complete: offset("CodeBlob._frame_complete_offset")?,
            compile_id: offset("nmethod._compile_id")?,
            stubs: offset("nmethod._stub_offset")?,
            original_pc: offset("nmethod._orig_pc_offset")?,
            code_begin: code_begin.or(offset("CodeBlob._code_offset"))?,
            verified_entry: verified_entry.or(offset("nmethod._verified_entry_offset"))?,
            code_begin_is_pointer: code_begin.is_some().into(),
            verified_entry_is_pointer: verified_entry.is_some().into(),
        })
    }

    /// Takes a number in HotSpot's UNSIGNED5 coding (`utilities/unsigned5.hpp`) from the start of
    /// `bytes`.
    pub(super) fn take_number(&self, bytes: &mut &[u8]) -> Option<u32> {
        /// A byte below this is a number's last.
        const FIRST_CONTINUING_BYTE: u32 = 192;

        // From JDK 20 the zero byte is left out of the code.
        let lowest_byte = if self.major >= 20 { 1 } else { 0 };
        let mut sum = 0u32;
        for position in 0..5 {
            let byte = u32::from(*bytes.split_off_first()?);
            sum = sum.wrapping_add(byte.checked_sub(lowest_byte)? << (6 * position));
            if byte < FIRST_CONTINUING_BYTE {
                break;
            }
        }
        Some(sum)
    }
}

fn read_flags(layout: &Layout) -> Option<FxHashMap<&'static str, bool>> {
    let size = layout.structs.get("JVMFlag")?;
    if !(1..MAX_FLAG_BYTES).contains(&size) {
        return None;
    }
    let count = layout.get::<u64>(0, "JVMFlag.numFlags")?.min(MAX_FLAGS);
    let table = layout.pointer(0, "JVMFlag.flags")?;
    let table = layout.memory.up_to(table, (count * size) as usize)?;
    let mut flags = FxHashMap::default();
    for flag in table.chunks_exact(size as usize) {
        let name = layout.field(flag, "JVMFlag._name");
        let name = name.and_then(|name| layout.memory.c_string(name));
        if let Some(known) = FLAGS
            .into_iter()
            .find(|known| Some(*known) == name.as_deref())
        {
            let address = layout.field(flag, "JVMFlag._addr")?;
            flags.insert(known, layout.memory.get::<u8>(address)? != 0);
        }
    }
    Some(flags)
}

fn read_heaps(layout: &Layout) -> Option<Vec<Heap>> {
    if let Some(only) = layout.pointer(0, "CodeCache._heap") {
        return Some(vec![read_heap(layout, only)?]);
    }
    let list = layout.pointer(0, "CodeCache._heaps")?;
    let pointers = layout.pointer(list, "GrowableArray<int>._data")?;
    let count: u32 = layout.get(list, "GrowableArrayBase._len")?;
    let mut heaps = Vec::new();
    for index in 0..u64::from(count).min(HOTSPOT_HEAPS as u64) {
        let pointer = pointers.wrapping_add(8 * index);
        heaps.push(read_heap(layout, layout.memory.pointer(pointer)?)?);
    }
    heaps.sort_by_key(|heap| heap.addresses.start);
    Some(heaps)
}

fn read_heap(layout: &Layout, heap: u64) -> Option<Heap> {
    let space = layout.address(heap, "CodeHeap._memory")?;
    let map = layout.address(heap, "CodeHeap._segmap")?;
    let start = layout.pointer(space, "VirtualSpace._low")?;
    let end = layout.pointer(space, "VirtualSpace._high_boundary")?;
    let segment_bits = layout.get(heap, "CodeHeap._log2_segment_size");
    Some(Heap {
        addresses: start..end,
        map: layout.pointer(map, "VirtualSpace._low")?,
        segment_bits: segment_bits.filter(|&bits| bits < 16)?,
    })
}
