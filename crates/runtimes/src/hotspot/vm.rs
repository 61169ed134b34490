//! A running JVM, once it has made its interpreter.

use std::ops::Range;

use bytemuck::Pod;

use super::structs::Structs;
use unspool_linux::process_memory::{ProcessMemory, field};

const MAX_FLAGS: u64 = 4096;
const MAX_HEAPS: u32 = 16;

pub(super) struct Vm {
    pub(super) memory: ProcessMemory,
    pub(super) structs: Structs,
    pub(super) major: u32,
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
    pub(super) fn new(memory: ProcessMemory, structs: Structs) -> Self {
        Self {
            memory,
            structs,
            major: 0,
            code: 0..0,
            interpreter: 0..0,
            heaps: Vec::new(),
            call_stub_return: 0,
            keeps_frame_pointers: false,
            has_all_scopes: false,
        }
    }

    /// The field `name` of the structure at `base`, which is 0 for a static one.
    pub(super) fn get<T: Pod>(&self, base: u64, name: &str) -> Option<T> {
        self.memory.get(base.wrapping_add(self.structs.get(name)?))
    }

    pub(super) fn pointer(&self, base: u64, name: &str) -> Option<u64> {
        self.get(base, name).filter(|&word| word != 0)
    }

    /// The field `name` of a structure that has been read.
    pub(super) fn field<T: Pod>(&self, bytes: &[u8], name: &str) -> Option<T> {
        field(bytes, self.structs.get(name)?)
    }

    pub(super) fn is_ready(&self) -> bool {
        !self.interpreter.is_empty()
    }

    /// Whether it has come as far as making its interpreter, long after filling in its tables.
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

    /// Fails until the JVM has come far enough.
    pub(super) fn survey(&mut self) -> Option<()> {
        let queue = self.pointer(0, "AbstractInterpreter._code")?;
        let start = self.pointer(queue, "StubQueue._stub_buffer")?;
        let interpreter =
            start..start.checked_add(self.get::<u32>(queue, "StubQueue._buffer_limit")?.into())?;
        self.major = self.get(0, "Abstract_VM_Version._vm_major_version")?;
        self.code =
            self.pointer(0, "CodeCache._low_bound")?..self.pointer(0, "CodeCache._high_bound")?;

        let list = self.pointer(0, "CodeCache._heaps")?;
        let (heaps, count) = (
            self.pointer(list, "GrowableArray<int>._data")?,
            self.get::<u32>(list, "GrowableArrayBase._len")?,
        );
        let heap = |index: u32| {
            let heap = self
                .memory
                .pointer(heaps.wrapping_add(8 * u64::from(index)))?;
            let [space, map] = ["CodeHeap._memory", "CodeHeap._segmap"]
                .map(|part| Some(heap.wrapping_add(self.structs.get(part)?)));
            Some(Heap {
                addresses: self.pointer(space?, "VirtualSpace._low")?
                    ..self.pointer(space?, "VirtualSpace._high_boundary")?,
                map: self.pointer(map?, "VirtualSpace._low")?,
                segment_bits: self
                    .get(heap, "CodeHeap._log2_segment_size")
                    .filter(|&bits| bits < 16)?,
            })
        };
        self.heaps = (0..count.min(MAX_HEAPS)).map(heap).collect::<Option<_>>()?;
        [self.keeps_frame_pointers, self.has_all_scopes] =
            self.flags(["PreserveFramePointer", "DebugNonSafepoints"])?;
        self.call_stub_return = self
            .pointer(0, "StubRoutines._call_stub_return_address")
            .unwrap_or(0);
        self.interpreter = interpreter;
        Some(())
    }

    /// The JVM's own values, wherever they were set.
    fn flags<const N: usize>(&self, names: [&str; N]) -> Option<[bool; N]> {
        let size = self
            .structs
            .get("JVMFlag")
            .filter(|size| (1..256).contains(size))?;
        let count = self.get::<u64>(0, "JVMFlag.numFlags")?.min(MAX_FLAGS);
        let table = self
            .memory
            .up_to(self.pointer(0, "JVMFlag.flags")?, (count * size) as usize)?;
        let mut values = [false; N];
        for flag in table.chunks_exact(size as usize) {
            let name = self
                .field(flag, "JVMFlag._name")
                .and_then(|name| self.memory.c_string(name));
            if let Some(index) = names
                .iter()
                .position(|wanted| Some(*wanted) == name.as_deref())
            {
                values[index] = self.memory.get::<u8>(self.field(flag, "JVMFlag._addr")?)? != 0;
            }
        }
        Some(values)
    }

    /// Takes a number in HotSpot's UNSIGNED5 coding (`utilities/unsigned5.hpp`) from the start of
    /// `bytes`.
    pub(super) fn take_number(&self, bytes: &mut &[u8]) -> Option<u32> {
        // From JDK 20 the zero byte is left out of the code.
        let (excluded, mut sum) = (u32::from(self.major >= 20), 0u32);
        for position in 0..5 {
            let byte = u32::from(*bytes.split_off_first()?);
            sum = sum.wrapping_add(byte.checked_sub(excluded)? << (6 * position));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }
}
