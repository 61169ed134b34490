//! Where a running JVM has its code, and how it was started.

use std::ops::Range;
use std::rc::Rc;

use bytemuck::Pod;

use super::structs::Structs;
use crate::memory::{TargetMemory, field};

/// A later release is read too, if its tables have all that we need.
pub(super) const NEWEST_RELEASE: u32 = 25;
const MAX_FLAGS: u64 = 4096;
const MAX_FLAG_BYTES: u64 = 256;
const MAX_HEAPS: u32 = 16;

/// The note for a JVM that we cannot read.
pub(super) fn not_understood(release: &str) -> String {
    format!(
        "{release} is shown without the names of its methods; unspool reads OpenJDK 17 to {NEWEST_RELEASE}"
    )
}

/// A JVM's memory, with the means to find a field in it by its name.
#[derive(Clone)]
pub(super) struct Layout {
    pub(super) memory: Rc<dyn TargetMemory>,
    pub(super) structs: Rc<Structs>,
}

impl Layout {
    /// The address of the field `name` in the structure at `base`, which is 0 for a static one.
    pub(super) fn address(&self, base: u64, name: &str) -> Option<u64> {
        Some(base.wrapping_add(self.structs.get(name)?))
    }

    /// The value of such a field.
    pub(super) fn get<T: Pod>(&self, base: u64, name: &str) -> Option<T> {
        self.memory.get(self.address(base, name)?)
    }

    /// The value of such a field, unless it is null.
    pub(super) fn pointer(&self, base: u64, name: &str) -> Option<u64> {
        self.memory.pointer(self.address(base, name)?)
    }

    /// The field `name` of a structure that has been read.
    pub(super) fn field<T: Pod>(&self, bytes: &[u8], name: &str) -> Option<T> {
        field(bytes, self.structs.get(name)?)
    }

    /// Whether the JVM has begun to make its interpreter, long after filling in its tables.
    pub(super) fn has_started(&self) -> bool {
        self.pointer(0, "AbstractInterpreter._code").is_some()
    }

    /// Its release in words, for a JVM whose structures need not be understood.
    pub(super) fn release(&self) -> String {
        // Up to Java 8, which had one code heap, HotSpot's numbers were its own.
        if self.structs.get("CodeCache._heap").is_some() {
            return "Java 8 or older".into();
        }
        match self.get::<u32>(0, "Abstract_VM_Version._vm_major_version") {
            Some(major) => format!("Java {major}"),
            None => "this JVM".into(),
        }
    }
}

/// A JVM that has made its interpreter.
pub(super) struct Vm {
    pub(super) layout: Layout,
    pub(super) major: u32,
    /// The code cache, which holds all the code that the JVM generates.
    pub(super) code: Range<u64>,
    pub(super) interpreter: Range<u64>,
    pub(super) heaps: Vec<Heap>,
    /// Where a method returns to that C++ has called; 0 if that is not known.
    pub(super) call_stub_return: u64,
    pub(super) keeps_frame_pointers: bool,
    /// Its compilers record the scope of every instruction, and not only of calls.
    pub(super) has_all_scopes: bool,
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
        let queue = layout.pointer(0, "AbstractInterpreter._code")?;
        let interpreter_start = layout.pointer(queue, "StubQueue._stub_buffer")?;
        let interpreter_bytes: u32 = layout.get(queue, "StubQueue._buffer_limit")?;
        if interpreter_bytes == 0 {
            return None;
        }
        let code_start = layout.pointer(0, "CodeCache._low_bound")?;
        let code_end = layout.pointer(0, "CodeCache._high_bound")?;
        let call_stub_return = layout.pointer(0, "StubRoutines._call_stub_return_address");
        let mut vm = Self {
            layout: layout.clone(),
            major: layout.get(0, "Abstract_VM_Version._vm_major_version")?,
            code: code_start..code_end,
            interpreter: interpreter_start
                ..interpreter_start.checked_add(interpreter_bytes.into())?,
            heaps: read_heaps(layout)?,
            call_stub_return: call_stub_return.unwrap_or(0),
            keeps_frame_pointers: false,
            has_all_scopes: false,
        };
        vm.read_flags()?;
        Some(vm)
    }

    /// Takes the JVM's own values of the flags that matter to us, wherever they were set.
    fn read_flags(&mut self) -> Option<()> {
        let layout = &self.layout;
        let size = layout.structs.get("JVMFlag")?;
        if !(1..MAX_FLAG_BYTES).contains(&size) {
            return None;
        }
        let count = layout.get::<u64>(0, "JVMFlag.numFlags")?.min(MAX_FLAGS);
        let table = layout.pointer(0, "JVMFlag.flags")?;
        let table = layout.memory.up_to(table, (count * size) as usize)?;
        for flag in table.chunks_exact(size as usize) {
            let name = layout.field(flag, "JVMFlag._name");
            let name = name.and_then(|name| layout.memory.c_string(name));
            let value = match name.as_deref() {
                Some("PreserveFramePointer") => &mut self.keeps_frame_pointers,
                Some("DebugNonSafepoints") => &mut self.has_all_scopes,
                _ => continue,
            };
            let address = layout.field(flag, "JVMFlag._addr")?;
            *value = layout.memory.get::<u8>(address)? != 0;
        }
        Some(())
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

fn read_heaps(layout: &Layout) -> Option<Vec<Heap>> {
    let list = layout.pointer(0, "CodeCache._heaps")?;
    let pointers = layout.pointer(list, "GrowableArray<int>._data")?;
    let count: u32 = layout.get(list, "GrowableArrayBase._len")?;
    let mut heaps = Vec::new();
    for index in 0..count.min(MAX_HEAPS) {
        let pointer = pointers.wrapping_add(8 * u64::from(index));
        heaps.push(read_heap(layout, layout.memory.pointer(pointer)?)?);
    }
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
